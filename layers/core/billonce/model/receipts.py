"""State transitions for recording or reversing a payment received outside Stripe."""

from dataclasses import replace
from datetime import datetime

from billonce.model.invoice_transitions import mark_invoiced
from billonce.model.record import BillingRecord, State
from billonce.model.terms import EXTERNAL, is_net
from billonce.model.transitions import change_state

_UNDONE = "A receipt was undone. It is charged again only if an operator retries it."


def get_already_reported_cents(record: BillingRecord, cents: int) -> int:
    """Return the part of `cents` that the invoice already shows, for example after a restore.

    Treating two reports as one wire leaves a receivable open. Treating one wire as two would drop
    it.
    """
    return max(min(cents, record.outside_cents_at_stripe - record.received_cents), 0)


def apply_receipt(
    record: BillingRecord,
    cents: int,
    at: datetime,
    reference: str,
    *,
    open_cents: int,
    now: datetime,
) -> BillingRecord:
    """The record has no collection, or an invoice that is issued, or it is paid."""
    total = record.received_cents + cents
    received = replace(
        record, received_cents=total, received_at=at, received_reference=reference, needs_plan=False
    )
    if record.state is State.PAID:
        # What was written off is recovered last.
        recovered = max(cents - get_already_reported_cents(record, cents) - max(open_cents, 0), 0)
        return replace(received, written_off_cents=record.written_off_cents - recovered)
    if record.invoice_id and (total or is_net(record.terms)):
        return mark_invoiced(received, now)
    if total >= (record.amount_cents or 0):
        return change_state(received, State.RECEIVED)
    if record.state is State.VOID:
        return received
    if total or record.terms == EXTERNAL:
        return change_state(received, State.EXTERNAL, "paid_in_part" if total else None)
    return change_state(received, State.FAILED, "receipt_undone", _UNDONE)
