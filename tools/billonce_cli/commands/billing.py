"""Approving a month and billing it."""

from typing import Annotated

from typer import Option

from billonce.model.errors import BadInput, Refused
from billonce.model.formatting import format_amounts
from billonce.model.results.actions import ApproveResult
from billonce.model.results.plan import PlanResult
from billonce_cli.amounts import parse_totals
from billonce_cli.client import Client, open_client
from billonce_cli.confirmation import require_confirmation, show_preview
from billonce_cli.explain.plan_view import show_plan
from billonce_cli.options import (
    JsonOption,
    LiveOption,
    NeedlessYes,
    NoteOption,
    PeriodOption,
    RegionOption,
    StackOption,
    UsageOption,
    YesOption,
    resolve_period,
)
from billonce_cli.output import UNFINISHED, emit_result
from billonce_cli.run_view import get_exit_status, show_run, show_sweep


def approve(
    period: PeriodOption = None,
    expected_total: Annotated[
        list[str] | None,
        Option(
            metavar="[CURRENCY=]CENTS",
            help="The total you expect, in the smallest unit: 4900 is $49.00, and eur=4900"
            " is €49.00. Once for each currency. Without it, the plan is shown first.",
        ),
    ] = None,
    reason: NoteOption = None,
    usage: UsageOption = None,
    yes: YesOption = False,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set a month's budget. Nobody is charged."""
    period = resolve_period(period)
    totals = parse_totals(expected_total or ())
    with open_client(stack, region, usage) as client:
        totals = totals or _confirm_plan_totals(client, period, yes=yes, as_json=as_json)
        result = client.run_command(
            ApproveResult, "approve", period=period, expected_totals=totals, reason=reason
        )
    emit_result(result, as_json)


def _confirm_plan_totals(
    client: Client, period: str, *, yes: bool, as_json: bool
) -> dict[str, int]:
    """Return the totals that were displayed, even if the source changes during the prompt."""
    plan = client.run_command(PlanResult, "plan", period=period)
    totals = plan.to_approve
    show_preview(plan, as_json, show_plan)
    if not totals:
        raise Refused(
            f"{period} has no total to approve. Load its usage, or give --expected-total CENTS."
        )
    require_confirmation(f"Approve {format_amounts(totals)} for {period}?", yes=yes)
    return totals


def run(
    period: PeriodOption = None,
    usage: UsageOption = None,
    live: LiveOption = False,
    yes: NeedlessYes = False,
    dry_run: Annotated[bool, Option("--dry-run", hidden=True)] = False,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Bill a month. Safe to repeat, and to stop with Ctrl-C."""
    if dry_run:
        raise BadInput("There is no --dry-run. To see what a run would bill, use `billonce plan`.")
    period = resolve_period(period)
    with open_client(stack, region, usage) as client:
        result = client.run(period, live=live)
    emit_result(result, as_json, show_run, exit_status=get_exit_status(result))


def sweep(
    live: LiveOption = False,
    yes: NeedlessYes = False,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record what has changed in Stripe, make the retries that are due, and send notices."""
    with open_client(stack, region) as client:
        result = client.run_sweep(live=live)
    is_unfinished = result.poll_failure or result.overdue or any(map(get_exit_status, result.runs))
    emit_result(result, as_json, show_sweep, exit_status=UNFINISHED if is_unfinished else 0)
