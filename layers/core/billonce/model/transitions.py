"""State transitions of a record, driven by Stripe's responses. Each returns a copy."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from billonce.model.payments import Decline, Intent
from billonce.model.record import Bill, BillingRecord, State

# A bank debit takes days, and Stripe allows about 500 reads for each payment.
PENDING_CHECK = timedelta(hours=1)
# How often an unpaid customer is checked for a new payment method.
METHOD_CHECK = timedelta(days=1)
# After this, a charge would surprise the customer, so it takes an operator's `retry`.
METHOD_CHECKS_END = timedelta(days=90)
# For one bill, across payment methods. Stripe advises eight retries at most.
MAX_ATTEMPTS = 9


def change_state(
    record: BillingRecord, state: State, reason: str | None = None, detail: str | None = None
) -> BillingRecord:
    return replace(
        record, state=state, reason=reason, detail=detail, due_at=None, refused_with=None
    )


def is_same_bill(one: Bill, other: Bill) -> bool:
    """Whether neither a plan nor a person has changed it between the two readings."""
    return all(
        getattr(one, name) == getattr(other, name)
        for name in ("state", "amount_cents", "currency", "stripe_customer_id", "needs_plan")
    )


def mark_prepared(record: BillingRecord, intent_id: str) -> BillingRecord:
    return replace(change_state(record, State.PREPARED), intent_id=intent_id)


def mark_confirming(record: BillingRecord, payment_method: str) -> BillingRecord:
    return replace(
        change_state(record, State.CONFIRMING),
        payment_method=payment_method,
        confirms=record.confirms + 1,
    )


def mark_paid(record: BillingRecord, charge_id: str | None) -> BillingRecord:
    return replace(change_state(record, State.PAID), charge_id=charge_id)


def mark_processing(record: BillingRecord, charge_id: str | None, now: datetime) -> BillingRecord:
    return replace(
        change_state(record, State.PROCESSING),
        charge_id=charge_id,
        due_at=now + PENDING_CHECK,
        errors=0,
    )


def is_new_decline(record: BillingRecord, intent: Intent) -> bool:
    """An intent keeps its last error, so a decline is new only if the record has not counted it."""
    if intent.decline is None:
        return False
    if record.state is State.PROCESSING or intent.charge_id != record.declined_charge_id:
        return True
    return not (intent.decline.has_charge or record.declined_without_charge)


def mark_declined(
    record: BillingRecord,
    intent: Intent,
    decline: Decline,
    now: datetime,
    waits: Sequence[timedelta],
) -> BillingRecord:
    method = decline.payment_method or record.payment_method or "unknown"
    count = record.declines.get(method, 0) + 1
    declines = {**record.declines, method: count}
    is_final = decline.is_final(count)
    may_retry = not is_final and count <= len(waits) and sum(declines.values()) < MAX_ATTEMPTS
    counted = replace(
        change_state(record, State.DECLINED, decline.code),
        charge_id=None,
        payment_method=method,
        declines=declines,
        declined_charge_id=intent.charge_id,
        declined_without_charge=not (decline.has_charge and intent.charge_id),
        errors=0,
        refused_methods=[*record.refused_methods, *([method] if is_final else [])],
        retry_at=now + waits[count - 1] if may_retry else None,
    )
    # With no retry to come it is due at once, so that its intent is canceled even after a crash.
    return schedule_next_check(counted, now) if may_retry else replace(counted, due_at=now)


def schedule_next_check(record: BillingRecord, now: datetime) -> BillingRecord:
    """Set `due_at` to `retry_at`, or earlier to check for a new payment method."""
    times = [record.retry_at] if record.retry_at and record.retry_at > now else []
    if now < record.period.end + METHOD_CHECKS_END:
        times.append(now + METHOD_CHECK)
    return replace(record, due_at=min(times, default=None))


def detach_collection(record: BillingRecord) -> BillingRecord:
    """For a collection that Stripe has shown canceled. The caller chooses the next state."""
    return replace(
        record,
        intent_id=None,
        canceled_intent_id=record.intent_id,
        charge_id=None,
        creates=record.creates + 1,
        declined_charge_id=None,
        declined_without_charge=False,
        invoice_id=None,
        canceled_invoice_id=record.invoice_id,
        invoice_number=None,
        invoice_due_at=None,
        tax_cents=0,
        paid_with=None,
        is_replacing=False,
    )


def is_hard_declined(record: BillingRecord, payment_method: str) -> bool:
    return payment_method in record.refused_methods or payment_method in record.dead_methods


def is_method_exhausted(record: BillingRecord, payment_method: str) -> bool:
    return describe_exhausted_method(record, payment_method) is not None


def describe_exhausted_method(record: BillingRecord, payment_method: str) -> str | None:
    """`None` if this method may still be tried."""
    if is_hard_declined(record, payment_method):
        return "This method is not tried again, unless an operator retries it and gives a reason."
    if record.retry_at is not None:
        return None
    if sum(record.declines.values()) >= MAX_ATTEMPTS:
        return f"The bill has had {MAX_ATTEMPTS} attempts, the most for all its methods together."
    return "Its retries are used up." if payment_method in record.declines else None


def should_defer_retry(record: BillingRecord, payment_method: str, now: datetime) -> bool:
    if record.state is State.FAILED and record.refused_with == payment_method:
        return True
    # A record that was planned again is a new bill, which does not wait for the old one's retry.
    if payment_method not in record.declines or record.state in (State.PLANNED, State.PREPARED):
        return False
    return record.retry_at is not None and record.retry_at > now


def apply_intent_status(
    record: BillingRecord,
    intent: Intent,
    now: datetime,
    waits: Sequence[timedelta],
    reported_decline: Decline | None = None,
) -> BillingRecord:
    """Return `record` updated from `intent`. `reported_decline` is from a confirm response.

    An unchanged intent is inconclusive, since a confirm may still take effect.
    """
    if record.state is State.PAID:
        return record
    if intent.status == "succeeded":
        return mark_paid(record, intent.charge_id)
    if intent.status == "processing":
        return mark_processing(record, intent.charge_id, now)
    decline = reported_decline or (intent.decline if is_new_decline(record, intent) else None)
    if decline is None and record.state is State.PROCESSING and intent.can_be_confirmed:
        decline = Decline("payment_failed", None, None)
    if decline:
        record = mark_declined(record, intent, decline, now, waits)
    if intent.status == "canceled":
        return change_state(detach_collection(record), State.PLANNED, "intent_canceled")
    return record
