"""Releasing a held bill."""

from dataclasses import dataclass

from billonce.admin.arguments import Cents, Name, PeriodText, Reason
from billonce.admin.context import AdminContext
from billonce.admin.lookup import build_conflict_error, require_record
from billonce.ledger.command_history import has_release
from billonce.ledger.ledger import Ledger
from billonce.model.advice import Advice
from billonce.model.errors import BadInput, Refused
from billonce.model.money import CURRENCIES, format_money, is_chargeable
from billonce.model.period import Period
from billonce.model.record import NEW_ACCOUNT_HOLDS, BillingRecord, Hold, State
from billonce.model.results.actions import ReleaseResult
from billonce.model.suggested_commands import build_command, get_hold_advice


@dataclass(frozen=True)
class _ReleaseRequest:
    reason: str
    stated_cents: int | None = None
    unrelated_charge: str | None = None
    again: bool = False

    @property
    def audit_detail(self) -> str:
        """It includes every argument, so it also identifies a repeated command."""
        amount = "" if self.stated_cents is None else f" (--amount {self.stated_cents})"
        charge = f" ({self.unrelated_charge} is unrelated.)" if self.unrelated_charge else ""
        return f"{self.reason}{amount}{charge}"


def release(
    context: AdminContext,
    *,
    period: PeriodText,
    reason: Reason,
    customer_id: Name | None = None,
    hold: Hold | None = None,
    amount_cents: Cents | None = None,
    unrelated_charge: Name | None = None,
    again: bool = False,
) -> ReleaseResult:
    """Release held bills. A release applies to the current source rows; changed rows are
    re-evaluated.

    Unless `again` is set, a repeated command releases nothing: the bill may have another hold now.
    """
    if (customer_id is None) == (hold is None):
        raise BadInput("Give either --customer, or --hold for all that are held for one reason.")
    ledger = context.ledger
    ledger.periods.require_unclosed(period)
    if customer_id is not None:
        record = require_record(context, period, customer_id)
        request = _ReleaseRequest(reason, amount_cents, unrelated_charge, again)
        released = int(_release_bill(ledger, record, request))
        message = f"Released {customer_id}." if released else _describe_repeat(record)
    elif amount_cents is not None or unrelated_charge is not None:
        raise BadInput("--amount and --unrelated-charge are about one --customer.")
    else:
        released, message = _release_bills_by_hold(
            ledger, period, str(hold), _ReleaseRequest(reason, again=again)
        )
    return ReleaseResult(
        period=str(period),
        released=released,
        message=message,
        next_step=Advice("To bill it now, run ", build_command("run", period), "."),
    )


def _describe_repeat(record: BillingRecord) -> str:
    message = f"{record.customer_id} was already released by this command."
    if record.state is State.HELD:
        return f"{message} It is now held as {record.reason}. To release that hold, add --again."
    return message


def _release_bills_by_hold(
    ledger: Ledger, period: Period, hold: str, request: _ReleaseRequest
) -> tuple[int, str]:
    released_count, held_count, refusal = 0, 0, None
    for record in ledger.records.iter_records(period, State.HELD):
        if record.reason != hold:
            continue
        try:
            if _release_bill(ledger, record, request):
                released_count += 1
            else:
                held_count, refusal = held_count + 1, _describe_repeat(record)
        except Refused as error:
            held_count, refusal = held_count + 1, str(error)
    if not released_count:
        with ledger.database.connection() as connection:
            if request.again or not has_release(connection, period, None, request.audit_detail):
                raise Refused(refusal or f"No record of {period} is held as {hold}.")
    held_message = f" {held_count:,} stay held. {refusal}" if held_count else ""
    return released_count, f"Released {released_count:,} held as {hold}.{held_message}"


def _release_bill(ledger: Ledger, held: BillingRecord, request: _ReleaseRequest) -> bool:
    """Returns False if an earlier command with the same arguments released this bill."""
    record, stated_cents = ledger.records.preview_release(held), request.stated_cents
    charge_id = request.unrelated_charge
    with ledger.database.transaction() as transaction:
        if not request.again and has_release(
            transaction, record.period, record.customer_id, request.audit_detail
        ):
            return False
        if blocker := _find_release_blocker(record, stated_cents, charge_id):
            raise Refused(f"{record.customer_id!r} cannot be released: {blocker}")
        if not ledger.records.release_hold(transaction, record, stated_cents, request.reason):
            raise build_conflict_error(record)
        if record.reason in NEW_ACCOUNT_HOLDS:
            ledger.customers.confirm_separate_account(transaction, record)
        if charge_id and not ledger.records.mark_unrelated(transaction, record, charge_id):
            raise Refused(f"{charge_id!r} is not a charge that holds this bill.")
        cents = record.amount_cents if stated_cents is None else stated_cents
        ledger.controls.audit_bill(transaction, "release", request.audit_detail, record, cents)
    return True


def _find_release_blocker(
    record: BillingRecord, stated_cents: int | None, unrelated_charge: str | None
) -> str | None:
    if record.state is not State.HELD:
        return f"it is {record.state}, and not held."
    if record.reason in (Hold.UNKNOWN_TERMS, Hold.CANNOT_TAX) or (
        record.reason == Hold.PAYER_LIMIT and stated_cents is None
    ):
        return f"{record.detail} {get_hold_advice(record.reason)}"
    if record.reason == Hold.EARLIER_CHARGE and not unrelated_charge:
        return (
            f"{record.detail} If that pays this bill, use `void --paid-elsewhere`."
            " If it does not, name it with --unrelated-charge."
        )
    if record.stripe_customer_id is None or record.currency not in CURRENCIES:
        return f"{record.detail} Mend its Stripe customer or currency in the usage table."
    amount = record.amount_cents if stated_cents is None else stated_cents
    if amount is None:
        return f"{record.detail} Fix the usage table, or state the amount with --amount."
    if not is_chargeable(amount, record.currency):
        amount_text = format_money(amount, record.currency)
        return f"Stripe cannot charge {amount_text}. State another amount with --amount."
    return None
