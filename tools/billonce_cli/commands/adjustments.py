"""Debits and credits on a later month."""

from typing import Annotated

from rich.console import Console
from typer import Option

from billonce.model.errors import BadInput
from billonce.model.formatting import format_amounts, format_count
from billonce.model.money import format_money
from billonce.model.results.actions import AdjustResult, DriftResult
from billonce_cli.amounts import parse_cents
from billonce_cli.client import Client, open_client
from billonce_cli.confirmation import require_confirmation, show_preview
from billonce_cli.options import (
    CustomerOption,
    JsonOption,
    ReasonOption,
    RegionOption,
    StackOption,
    UsageOption,
    YesOption,
    resolve_period,
)
from billonce_cli.output import create_table, emit_result, print_line


def adjust(
    reason: ReasonOption,
    customer: CustomerOption = None,
    amount: Annotated[
        str | None,
        Option(metavar="CENTS", help="In the smallest unit: 500 is a debit, and -500 a credit."),
    ] = None,
    from_drift: Annotated[
        bool, Option("--from-drift", help="One for each customer whose usage was restated.")
    ] = False,
    period: Annotated[
        str | None,
        Option(
            metavar="YYYY-MM",
            help="The month that is corrected.",
            show_default="the customer's latest; for drift, the last that ended",
        ),
    ] = None,
    again: Annotated[
        bool, Option("--again", help="Add it even if one has the same amount and reason.")
    ] = False,
    usage: UsageOption = None,
    yes: YesOption = False,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put a debit or a credit on the next month's bill. Safe to repeat."""
    if [customer is None, amount is None] != [from_drift, from_drift]:
        raise BadInput("Give either --customer and --amount, or --from-drift.")
    if again and from_drift:
        raise BadInput("--again applies to --customer and --amount, and not to --from-drift.")
    cents = None if amount is None else parse_cents(amount, "--amount")
    with open_client(stack, region, usage) as client:
        result = (
            _adjust_from_drift(client, resolve_period(period), reason, yes, as_json)
            if from_drift
            else client.run_command(
                AdjustResult,
                "adjust",
                customer_id=customer,
                amount_cents=cents,
                period=period,
                reason=reason,
                again=again,
            )
        )
    emit_result(result, as_json)


def _adjust_from_drift(
    client: Client, period: str, reason: str, yes: bool, as_json: bool
) -> DriftResult:
    arguments = {"period": period, "reason": reason}
    proposal = client.run_command(DriftResult, "adjust_from_drift", **arguments)
    show_preview(proposal, as_json, _show_proposal)
    if not proposal.count:
        return proposal
    require_confirmation(
        f"Put {format_count(proposal.count, 'adjustment')},"
        f" for a net {format_amounts(proposal.totals)},"
        f" on the bills of {proposal.to_period}?",
        yes=yes,
    )
    return client.run_command(
        DriftResult, "adjust_from_drift", **arguments, fingerprint=proposal.fingerprint
    )


def _show_proposal(console: Console, proposal: DriftResult) -> None:
    adjustments = create_table("Customer", "Kind", "Amount", right=("Amount",))
    for adjustment in proposal.adjustments:
        cents = adjustment.amount_cents
        kind = "debit" if cents > 0 else "credit"
        adjustments.add_row(adjustment.customer_id, kind, format_money(cents, adjustment.currency))
    skipped = create_table("Not adjusted", "Why")
    for drift in proposal.skipped:
        skipped.add_row(drift.customer_id, drift.why)
    for table, count in ((adjustments, proposal.count), (skipped, proposal.skipped_count)):
        if count:
            console.print(table)
            if count > table.row_count:
                print_line(console, f"... and {count - table.row_count:,} more.")
            console.print()
