"""Commands that act on a customer's bill: `release`, `rename`, `void` and `retry`."""

from typing import Annotated

from rich.console import Console
from typer import Argument, Option

from billonce.model.advice import Advice
from billonce.model.errors import BillonceError
from billonce.model.record import RETRYABLE, Hold
from billonce.model.result import Status
from billonce.model.results.actions import ReleaseResult, RenameResult, RetryResult, VoidResult
from billonce.model.results.base import Result
from billonce.model.results.runs import RunSummary
from billonce.model.results.story import CustomerStatus
from billonce_cli.amounts import parse_cents
from billonce_cli.client import open_client
from billonce_cli.options import (
    CustomerOption,
    JsonOption,
    LiveOption,
    NeedlessYes,
    NoteOption,
    ReasonOption,
    RegionOption,
    RequiredCustomerOption,
    RequiredPeriodOption,
    StackOption,
    UsageOption,
)
from billonce_cli.output import emit_result, print_line
from billonce_cli.run_view import get_exit_status, show_run

_STILL_DUE_MESSAGE = "The customer stays due, so the next run will try."


class RetriedCustomer(Result):
    customer_id: str
    tried: bool
    state: str
    reason: str | None
    detail: str | None


class RetryOutcome(RunSummary):
    customer: RetriedCustomer


def release(
    period: RequiredPeriodOption,
    reason: ReasonOption,
    customer: CustomerOption = None,
    hold: Annotated[
        Hold | None,
        Option(metavar="REASON", help=f"All that are held for this reason: {', '.join(Hold)}."),
    ] = None,
    amount: Annotated[
        str | None,
        Option(metavar="CENTS", help="Bill this, in the smallest unit, in place of the usage."),
    ] = None,
    unrelated_charge: Annotated[
        str | None,
        Option(metavar="ID", help="The earlier charge that does not pay for this bill."),
    ] = None,
    again: Annotated[
        bool, Option("--again", help="Release a bill that the same command has released before.")
    ] = False,
    yes: NeedlessYes = False,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let the next run bill a held customer."""
    arguments = {
        "period": period,
        "reason": reason,
        "customer_id": customer,
        "hold": hold,
        "amount_cents": None if amount is None else parse_cents(amount, "--amount"),
        "unrelated_charge": unrelated_charge,
        "again": again,
    }
    with open_client(stack, region) as client:
        emit_result(client.run_command(ReleaseResult, "release", **arguments), as_json)


def rename(
    old_id: Annotated[str, Argument(metavar="OLD", help="The id that the ledger has billed.")],
    new_id: Annotated[str, Argument(metavar="NEW", help="The id that new bills will have.")],
    reason: ReasonOption,
    undo: Annotated[bool, Option("--undo", help="Make OLD a customer of its own again.")] = False,
    yes: NeedlessYes = False,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say that two ids are one customer. The usage table may then have either id, or both."""
    with open_client(stack, region) as client:
        arguments = {"old_id": old_id, "new_id": new_id, "reason": reason, "undo": undo}
        emit_result(client.run_command(RenameResult, "rename", **arguments), as_json)


def void(
    period: RequiredPeriodOption,
    customer: RequiredCustomerOption,
    reason: ReasonOption,
    paid_elsewhere: Annotated[
        bool,
        Option("--paid-elsewhere", help="It was paid another way. This also corrects a write-off."),
    ] = False,
    yes: NeedlessYes = False,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write off what is open of a customer's bill. It is never charged afterwards."""
    arguments = {
        "period": period,
        "customer_id": customer,
        "reason": reason,
        "paid_elsewhere": paid_elsewhere,
    }
    with open_client(stack, region) as client:
        emit_result(client.run_command(VoidResult, "void", **arguments), as_json)


def retry(
    customer: RequiredCustomerOption,
    period: Annotated[
        str | None,
        Option(metavar="YYYY-MM", help="The month.", show_default="the oldest that is unpaid"),
    ] = None,
    reason: NoteOption = None,
    again: Annotated[
        bool, Option("--again", help="Make another attempt within 24 hours of the same command.")
    ] = False,
    usage: UsageOption = None,
    live: LiveOption = False,
    yes: NeedlessYes = False,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Try a declined or failed payment again, now. A --reason overrules a hard decline."""
    with open_client(stack, region, usage) as client:
        arguments = {"customer_id": customer, "period": period, "reason": reason}
        due = client.run_command(RetryResult, "retry", **arguments, again=again)
        try:
            result = client.run(due.period, live=live, customer_id=customer)
        except BillonceError as error:
            error.args = (Advice(Advice.from_error(error), " ", _STILL_DUE_MESSAGE),)
            raise
        history = client.run_command(CustomerStatus, "status", customer=customer, period=due.period)
    record = history.records[0]
    stopped = result.status not in (Status.COMPLETE, Status.INCOMPLETE)
    untried = stopped and record.state in RETRYABLE
    tried = RetriedCustomer(
        customer_id=customer,
        tried=not untried,
        state=record.state,
        reason=record.reason,
        detail=due.message if due.repeated and record.state in RETRYABLE else record.detail,
    )
    outcome = RetryOutcome.read(result.as_dict() | {"customer": tried})
    emit_result(outcome, as_json, _show_retry, exit_status=get_exit_status(result))


def _show_retry(console: Console, result: RetryOutcome) -> None:
    customer = result.customer
    reason_suffix = f" ({customer.reason})" if customer.reason else ""
    style = "bold green" if customer.state == "paid" else "bold yellow"
    label = f"{customer.customer_id} is {customer.state}{reason_suffix}."
    detail = customer.detail or ""
    if not customer.tried:
        label = f"{customer.customer_id} was not tried."
        detail = _STILL_DUE_MESSAGE
    print_line(console, detail, label=label, style=style)
    show_run(console, result)
