"""The `billonce` command."""

import sys

from billonce_cli.signals import trap_stop_signals


def main() -> None:
    # The imports are slow enough that SIGINT can arrive during them.
    with trap_stop_signals() as startup_interrupt:
        from billonce_cli.app import run_command_line
    sys.exit(run_command_line(sys.argv[1:] or ["--help"], startup_interrupt))
