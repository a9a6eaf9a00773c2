"""Voiding the open balance of a bill, in any period."""

from dataclasses import replace
from functools import partial

from billonce.admin.arguments import Name, PeriodText, Reason
from billonce.admin.context import AdminContext
from billonce.admin.lookup import build_conflict_error, refresh_record_from_stripe, require_record
from billonce.billing.settle import Settler
from billonce.ledger.ledger import Ledger
from billonce.model import transitions
from billonce.model.errors import Refused
from billonce.model.money import format_money
from billonce.model.record import AWAITED, IDENTITY_HOLDS, UNPAID, BillingRecord, State
from billonce.model.results.actions import VoidResult
from billonce.model.suggested_commands import get_hold_advice

_VOIDABLE = UNPAID | AWAITED | {State.HELD, State.CONFIRMING}


def void(
    context: AdminContext,
    *,
    period: PeriodText,
    customer_id: Name,
    reason: Reason,
    paid_elsewhere: bool = False,
) -> VoidResult:
    ledger = context.ledger
    ledger.periods.require(period)
    record = require_record(context, period, customer_id)
    kind = "paid_elsewhere" if paid_elsewhere else "written_off"
    if record.state is State.VOID and record.reason == kind:
        return _build_void_result(
            record, f"{customer_id} was already void in {period}", get_voided_cents(record)
        )
    if record.state is State.VOID and paid_elsewhere:
        return _reclassify_as_paid_elsewhere(ledger, record, reason)
    if record.state is State.PAID and ledger.receivables.get_balance(record).open_cents > 0:
        return _write_off_reversed_payment(context, record, reason, paid_elsewhere)
    if record.state is State.PAID and record.written_off_cents and not paid_elsewhere:
        summary = f"What went back to {customer_id} for {period} was already written off"
        return _build_void_result(replace(record, reason=kind), summary, record.written_off_cents)
    require_not_partially_paid(record)
    if record.state not in _VOIDABLE:
        raise Refused(f"{customer_id!r} is {record.state} in {period}, so it cannot be voided.")
    if paid_elsewhere and record.state is State.HELD and record.reason in IDENTITY_HOLDS:
        raise Refused(
            f"{customer_id!r} may be another id's customer, and that id's payment must not count"
            f" twice. {record.detail} {get_hold_advice(str(record.reason))}"
        )
    save = partial(save_void, ledger, "void", reason)
    if record.collection_id is None:
        ended = save(transitions.change_state(record, State.VOID, kind, reason))
    else:
        with context.billing.open_gateway(period, "void") as gateway:
            settler = Settler(ledger, gateway, context.rules.retry_waits)
            ended = settler.end_collection(record, State.VOID, kind, reason, save=save)
    if ended is None:
        raise build_conflict_error(record)
    if ended.state is not State.VOID:
        raise Refused(f"Stripe shows that {customer_id!r} is {ended.state}, so it was not voided.")
    return _build_void_result(
        ended,
        f"Voided {customer_id} in {period} as {kind.replace('_', ' ')}",
        get_voided_cents(ended),
    )


def require_not_partially_paid(record: BillingRecord) -> None:
    if record.invoice_id and record.state is not State.PAID and record.is_paid_in_part:
        raise Refused(
            f"Stripe cannot void invoice {record.invoice_number}, which is paid in part. Give it a"
            " credit note for the rest in Stripe, and the next sweep records that."
        )


def _write_off_reversed_payment(
    context: AdminContext, record: BillingRecord, reason: str, paid_elsewhere: bool
) -> VoidResult:
    """Write off a lost dispute or returned debit. The bill stays `paid`, so it is never charged."""
    ledger = context.ledger
    if paid_elsewhere:
        raise Refused("Record that payment with `billonce receive`, which takes its date.")
    with context.billing.open_gateway(record.period, "void") as gateway:
        record = refresh_record_from_stripe(context, gateway, record)
    cents = ledger.receivables.get_balance(record).open_cents
    if cents <= 0:
        raise build_conflict_error(record)
    if ledger.reversals.is_undecided(record):
        raise Refused(f"The payment of {record.customer_id!r} is still in dispute. Let that end.")
    changed = replace(record, written_off_cents=record.written_off_cents + cents, detail=reason)
    with ledger.database.transaction() as transaction:
        if ledger.records.save(changed, transaction) is None:
            raise build_conflict_error(record)
        ledger.controls.audit_bill(transaction, "void", reason, changed, cents)
    summary = f"Wrote off what went back to {record.customer_id} for {record.period}"
    return _build_void_result(changed, summary, cents).model_copy(update={"reason": "written_off"})


def get_voided_cents(record: BillingRecord) -> int | None:
    return record.amount_cents and record.amount_cents - record.received_cents


def _reclassify_as_paid_elsewhere(ledger: Ledger, record: BillingRecord, reason: str) -> VoidResult:
    """Change the void reason to `paid_elsewhere`. The ledger appends the two movements."""
    corrected = transitions.change_state(record, State.VOID, "paid_elsewhere", reason)
    if save_void(ledger, "void", reason, corrected) is None:
        raise build_conflict_error(record)
    summary = (
        f"Corrected {record.customer_id} in {record.period} from written off to paid elsewhere"
    )
    return _build_void_result(corrected, summary, get_voided_cents(record))


def _build_void_result(record: BillingRecord, summary: str, cents: int | None) -> VoidResult:
    """A held bill may have no amount to void. It then has no movement either."""
    cents = max(cents or 0, 0) if record.currency else 0
    amount_text = format_money(cents, record.currency) if cents and record.currency else None
    return VoidResult(
        period=str(record.period),
        customer_id=record.customer_id,
        state=record.state.value,
        reason=str(record.reason),
        amount_cents=cents,
        currency=record.currency,
        message=f"{summary}: {amount_text}."
        if amount_text
        else f"{summary}. It had no valid amount to record.",
    )


def save_void(
    ledger: Ledger, action: str, reason: str, record: BillingRecord
) -> BillingRecord | None:
    """Commit a void record with its audit row. `None` if it changed since it was read."""
    with ledger.database.transaction() as transaction:
        if saved := ledger.records.save(record, transaction):
            cents = max(get_voided_cents(saved) or 0, 0)
            ledger.controls.audit_bill(transaction, action, reason, saved, cents)
    return saved
