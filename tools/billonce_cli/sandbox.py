"""The `sandbox` command: local services for `sam local invoke` and for trying the CLI."""

import json
import os
import shlex
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated
from uuid import uuid4

from rich.console import Console
from typer import Option

from billonce.model.errors import BadInput
from billonce.model.money import format_money
from billonce_cli.output import create_console, print_line
from billonce_cli.signals import trap_stop_signals
lazy from billonce_sandbox.local_stack import SAMPLE_USAGE, open_local_stack
lazy from billonce_sandbox.local_stack_variables import PERIOD

# `sam build` clears only the sibling directory, `.aws-sam/build`.
_OUTPUT_DIRECTORY = Path(".aws-sam/sandbox")
_ENV_JSON_PATH = _OUTPUT_DIRECTORY / "env.json"
_ENV_SCRIPT_PATH = _OUTPUT_DIRECTORY / "env.sh"
_QUEUED_EVENT_PATH = _OUTPUT_DIRECTORY / "queued.json"
_EVENTS = {
    "schedule": "BillingFunction",
    "webhook": "BillingFunction",
    "sweep": "BillingFunction",
    "manual": "BillingFunction",
    "continuation": "BillingFunction",
    "admin-status": "AdminFunction",
}
_GATEWAY_COMMAND = "docker network inspect bridge --format '{{(index .IPAM.Config 0).Gateway}}'"


def sandbox(
    bridge: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="For Docker on Linux: also listen on its bridge's gateway."),
    ] = None,
    incident: Annotated[
        bool, Option("--incident", help="Start with an open incident, which Enter resolves.")
    ] = False,
) -> None:
    """Serve a database and simulators, to try the commands or `sam local invoke` on."""

    console = create_console()

    def on_message(body: str) -> None:
        _QUEUED_EVENT_PATH.write_text(json.dumps(_build_sqs_event(body), indent=2))
        print_line(console, f"{body}. To deliver it:", label="Queued:", style="bold")
        print_line(console, f"  {_format_invoke_command('BillingFunction', _QUEUED_EVENT_PATH)}")

    def on_notice(subject: str, text: str) -> None:
        print_line(console, " ".join(f"{subject}. {text}".split()), label="Notice:", style="bold")

    with (
        trap_stop_signals() as stop,
        open_local_stack(bridge=bridge, on_message=on_message, on_notice=on_notice) as stack,
        _write_env_files(stack.env_vars, stack.shell_variables),
    ):
        if incident:
            alert = stack.monte_carlo.open_alert()
            _on_enter(lambda: stack.monte_carlo.resolve_alert(alert), console)
        print_line(
            console, f"{len(SAMPLE_USAGE)} customers have usage for {PERIOD}, and it is approved."
        )
        print_line(console, stack.database_url, label="Postgres:", style="bold")
        _show_commands(console, PERIOD, bridge)
        incident_hint = "An incident is open: press Enter to resolve it. " if incident else ""
        print_line(console, f"{incident_hint}Stop with Ctrl-C.", label="Ready.", style="bold green")
        stop.wait()
    payments = stack.stripe.payments()
    charged_total = format_money(sum(payment.amount for payment in payments), "usd")
    print_line(console, f"The Stripe simulator took {len(payments)} payments, for {charged_total}.")


def _show_commands(console: Console, period: str, bridge: str | None) -> None:
    print_line(console, "\nTo try the commands, in another terminal, in this folder:", style="bold")
    print_line(console, f"  . {_ENV_SCRIPT_PATH} && billonce plan --period {period}")
    docker = "Docker on Linux" if bridge else "Docker Desktop"
    print_line(
        console, f"\nWith {docker}, run these in another terminal, in this folder:", style="bold"
    )
    print_line(console, "  sam build")
    for event, function in _EVENTS.items():
        print_line(
            console, f"  {_format_invoke_command(function, Path('events', f'{event}.json'))}"
        )
    if not bridge:
        print_line(
            console, "\nWith Docker on Linux, the same, after starting again as:", style="bold"
        )
        print_line(console, f'  billonce sandbox --bridge "$({_GATEWAY_COMMAND})"')
    if not Path("template.yaml").exists():
        warning = "This folder has no template.yaml. Start the sandbox in billonce's repository."
        print_line(console, warning, label="\nWarning:", style="bold yellow")
    console.print()


def _format_invoke_command(function: str, event: Path) -> str:
    options = ["--event", str(event), "--env-vars", str(_ENV_JSON_PATH)]
    return shlex.join(["sam", "local", "invoke", function, *options])


@contextmanager
def _write_env_files(env_vars: object, shell: dict[str, str]) -> Iterator[None]:
    exports = [f"export {name}={shlex.quote(value)}\n" for name, value in shell.items()]
    # The other terminal may not have this virtual environment active.
    exports.append(f'export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"\n')
    try:
        _OUTPUT_DIRECTORY.mkdir(mode=0o700, parents=True, exist_ok=True)
        _ENV_JSON_PATH.write_text(json.dumps(env_vars, indent=2))
        _ENV_SCRIPT_PATH.write_text("".join(exports))
    except OSError as error:
        raise BadInput(f"Cannot write {_ENV_JSON_PATH}: {error.strerror}.") from None
    try:
        yield
    finally:
        for path in (_ENV_JSON_PATH, _ENV_SCRIPT_PATH, _QUEUED_EVENT_PATH):
            path.unlink(missing_ok=True)


def _build_sqs_event(body: str) -> dict[str, object]:
    return {"Records": [{"messageId": str(uuid4()), "eventSource": "aws:sqs", "body": body}]}


def _on_enter(resolve: Callable[[], object], console: Console) -> None:
    def wait_for_enter() -> None:
        # Unbuffered, since a thread holding the buffer's lock would break interpreter shutdown.
        if os.read(sys.stdin.fileno(), 1024):
            resolve()
            print_line(console, "The incident is resolved. Send the webhook, or the sweep.")

    threading.Thread(target=wait_for_enter, daemon=True).start()
