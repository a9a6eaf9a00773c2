"""The `refund` and `receive` commands: refunds, and payments received outside Stripe."""

from typing import Annotated

from typer import Option

from billonce.model.results.actions import ReceiveResult, RefundResult
from billonce_cli.amounts import parse_cents
from billonce_cli.client import open_client
from billonce_cli.confirmation import require_confirmation
from billonce_cli.options import (
    JsonOption,
    NeedlessYes,
    ReasonOption,
    RegionOption,
    RequiredCustomerOption,
    RequiredPeriodOption,
    StackOption,
    YesOption,
)
from billonce_cli.output import emit_result


def refund(
    period: RequiredPeriodOption,
    customer: RequiredCustomerOption,
    amount: Annotated[
        str, Option(metavar="CENTS", help="In the smallest unit, before tax: 4900 is $49.00.")
    ],
    reason: ReasonOption,
    again: Annotated[
        bool, Option("--again", help="Refund even if the payment has a refund of this amount.")
    ] = False,
    yes: YesOption = False,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give back all or part of a payment, with its tax. Safe to repeat."""
    arguments = {
        "period": period,
        "customer_id": customer,
        "amount_cents": parse_cents(amount, "--amount"),
        "again": again,
    }
    with open_client(stack, region) as client:
        result = client.run_command(RefundResult, "refund_question", **arguments)
        if result.outcome == "proposed":
            require_confirmation(result.message, yes=yes)
            result = client.run_command(
                RefundResult, "refund", **arguments, reason=reason, refund_id=result.refund_id
            )
    emit_result(result, as_json)


def receive(
    period: RequiredPeriodOption,
    customer: RequiredCustomerOption,
    amount: Annotated[
        str,
        Option(metavar="CENTS", help="In the smallest unit, with tax. A negative one undoes it."),
    ],
    date: Annotated[str, Option(metavar="YYYY-MM-DD", help="The day that the money arrived.")],
    reference: Annotated[str, Option(metavar="TEXT", help="The bank's reference for it.")],
    yes: NeedlessYes = False,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record a wire or a cheque. That amount is never charged afterwards. Safe to repeat."""
    arguments = {
        "period": period,
        "customer_id": customer,
        "amount_cents": parse_cents(amount, "--amount"),
        "date": date,
        "reference": reference,
    }
    with open_client(stack, region) as client:
        emit_result(client.run_command(ReceiveResult, "receive", **arguments), as_json)
