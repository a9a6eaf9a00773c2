"""The `pause`, `resume`, `waive` and `close` commands."""

from typing import Annotated

from typer import Argument, Option

from billonce.model.period import Period
from billonce.model.results.actions import CloseQuestion, CloseResult, PauseResult, WaiveResult
from billonce_cli.client import open_client
from billonce_cli.confirmation import require_confirmation
from billonce_cli.options import (
    JsonOption,
    NeedlessYes,
    ReasonOption,
    RegionOption,
    RequiredPeriodOption,
    StackOption,
    YesOption,
)
from billonce_cli.output import emit_result


def pause(
    reason: ReasonOption,
    yes: NeedlessYes = False,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Stop all billing within seconds, until `resume`."""
    with open_client(stack, region) as client:
        emit_result(client.run_command(PauseResult, "pause", reason=reason), as_json)


def resume(
    reason: ReasonOption,
    yes: NeedlessYes = False,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Lift a pause. Also confirm a restore, or a change of ledger or Stripe account."""
    with open_client(stack, region) as client:
        emit_result(client.run_command(PauseResult, "resume", reason=reason), as_json)


def waive(
    alert: Annotated[str, Argument(metavar="ALERT", help="Its id or URL in Monte Carlo.")],
    until: Annotated[
        str,
        Option(metavar="DATE", help="The end of a day such as 2026-12-05, or a time. In UTC."),
    ],
    reason: ReasonOption,
    yes: NeedlessYes = False,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let billing pass one stale Monte Carlo alert."""
    arguments = {"alert_id": alert, "until": until, "reason": reason}
    with open_client(stack, region) as client:
        emit_result(client.run_command(WaiveResult, "waive", **arguments), as_json)


def close(
    period: RequiredPeriodOption,
    reason: ReasonOption,
    write_off: Annotated[bool, Option("--write-off", help="Void all that is unpaid.")] = False,
    yes: YesOption = False,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """End a month for good. Nothing is charged for it afterwards."""
    arguments = {"period": str(Period.parse(period)), "write_off": write_off}
    with open_client(stack, region) as client:
        require_confirmation(
            client.run_command(CloseQuestion, "close_question", **arguments).question, yes=yes
        )
        emit_result(client.run_command(CloseResult, "close", **arguments, reason=reason), as_json)
