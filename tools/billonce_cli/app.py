"""Command registration and top-level error handling."""

import io
import sys
from threading import Event
from typing import Annotated
lazy from importlib.metadata import version

import typer

from billonce_cli.commands import (
    adjustments,
    billing,
    controls,
    demo,
    explain,
    payments,
    records,
    setup,
    vault,
)
from billonce_cli.confirmation import build_interrupt_error
from billonce_cli.failures import report_failure
from billonce_cli.help import PlainCommand, PlainGroup
from billonce_cli.rehearse.command import rehearse
from billonce_cli.sandbox import sandbox

SET_UP = "Set up"
BILL = "Bill"
EXPLAIN = "Explain"
CORRECT = "Correct"
AFTER = "After the payment"
CONTROL = "Control"
VAULT = "Vault"

# The exit status that typer returns after Ctrl-C.
_INTERRUPTED_EXIT_STATUS = 130

app = typer.Typer(
    cls=PlainGroup,
    help="Turn a usage table into Stripe payments, once per customer per month.",
    epilog="Exit status: 0 finished, 1 error, 2 bad call or input, 3 unfinished.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)


def _show_version(requested: bool) -> None:
    if requested:
        print(f"billonce {version('billonce')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


app.command(rich_help_panel=SET_UP)(demo.demo)
app.command(rich_help_panel=SET_UP)(sandbox)
app.command(rich_help_panel=SET_UP)(setup.setup)
app.command(rich_help_panel=SET_UP)(setup.migrate)
app.command(rich_help_panel=SET_UP)(setup.doctor)
app.command(rich_help_panel=SET_UP)(rehearse)

app.command(rich_help_panel=BILL)(explain.plan)
app.command(rich_help_panel=BILL)(billing.approve)
app.command(rich_help_panel=BILL)(billing.run)
app.command(rich_help_panel=BILL)(billing.sweep)

app.command(rich_help_panel=CORRECT)(records.release)
app.command(rich_help_panel=CORRECT)(records.rename)
app.command(rich_help_panel=CORRECT)(records.void)
app.command(rich_help_panel=CORRECT)(records.retry)
app.command(rich_help_panel=CORRECT)(adjustments.adjust)

app.command(rich_help_panel=AFTER)(payments.receive)
app.command(rich_help_panel=AFTER)(payments.refund)

app.command(rich_help_panel=CONTROL)(controls.pause)
app.command(rich_help_panel=CONTROL)(controls.resume)
app.command(rich_help_panel=CONTROL)(controls.waive)
app.command(rich_help_panel=CONTROL)(controls.close)

app.command(rich_help_panel=VAULT)(vault.proxy)
app.command(rich_help_panel=VAULT)(vault.mint)
app.command(rich_help_panel=VAULT)(vault.revoke)

app.command(rich_help_panel=EXPLAIN)(explain.status)
app.command(rich_help_panel=EXPLAIN)(explain.reconcile)
app.command(rich_help_panel=EXPLAIN)(explain.accept)
app.command(rich_help_panel=EXPLAIN)(explain.report)

for registered in app.registered_commands:
    registered.cls = PlainCommand


def run_command_line(arguments: list[str], startup_interrupt: Event) -> int | None:
    """Execute the command line `arguments` and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # An encoding without € or ¥ must not raise an error after a successful run.
        sys.stdout.reconfigure(errors="backslashreplace")
    failure: Exception = build_interrupt_error({})
    try:
        if not startup_interrupt.is_set():
            exit_status: int | None = app(arguments, prog_name="billonce", standalone_mode=False)
            if exit_status != _INTERRUPTED_EXIT_STATUS:
                return exit_status
    except KeyboardInterrupt:
        # Typer handles KeyboardInterrupt only after it has built the commands.
        pass
    except SystemExit as system_exit:
        # Both typer and rich exit silently on a broken pipe.
        if not isinstance(system_exit.__context__, BrokenPipeError):
            raise
        failure = system_exit.__context__
    except Exception as error:
        failure = error
    return report_failure(failure, as_json="--json" in arguments)
