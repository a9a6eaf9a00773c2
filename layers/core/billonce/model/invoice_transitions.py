"""State transitions of a record with an invoice. Each function returns a copy."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from billonce.model.invoices import Invoice
from billonce.model.payments import Decline, Intent
from billonce.model.record import RETRYABLE, BillingRecord, State
from billonce.model.terms import is_net
from billonce.model.transitions import (
    apply_intent_status,
    change_state,
    detach_collection,
    mark_processing,
)

# How often an emailed invoice is read, to see whether the customer has paid.
INVOICE_CHECK = timedelta(days=1)
_VOIDED = "Its invoice was voided in Stripe. Retry the bill to issue another, or void it here too."
_UNCOLLECTIBLE = "Its invoice was marked uncollectible in Stripe. The customer can still pay it."


def mark_drafted(record: BillingRecord, invoice_id: str) -> BillingRecord:
    return replace(change_state(record, State.PREPARED), invoice_id=invoice_id)


def mark_finalizing(record: BillingRecord) -> BillingRecord:
    """From here on the customer may be able to pay, so it counts as an attempt."""
    return replace(
        change_state(record, State.CONFIRMING),
        confirms=record.confirms + 1,
        asked_to_pay=record.asked_to_pay or is_net(record.terms),
    )


def mark_invoiced(record: BillingRecord, now: datetime) -> BillingRecord:
    return replace(
        change_state(record, State.INVOICED), charge_id=None, errors=0, due_at=now + INVOICE_CHECK
    )


def apply_invoice_status(
    record: BillingRecord,
    intent: Intent,
    now: datetime,
    waits: Sequence[timedelta],
    reported_decline: Decline | None = None,
) -> BillingRecord:
    """As `apply_intent_status`. A draft, or an invoice with a mismatch, changes nothing."""
    if record.state is State.PAID:
        return record
    if intent.status == "canceled":
        return _apply_void(record)
    invoice = intent.invoice
    assert invoice
    issued = _copy_invoice_fields(record, invoice)
    if intent.status == "succeeded":
        return replace(
            change_state(issued, State.PAID, invoice.paid_reason),
            charge_id=intent.charge_id,
            charged_at=invoice.paid_at,
        )
    if intent.status == "processing":
        return mark_processing(issued, intent.charge_id, now)
    if invoice.status == "draft" or (
        record.invoice_number is None and invoice.find_mismatch(record)
    ):
        return record
    if record.received_cents:
        # The rest is left for the customer to pay.
        return mark_invoiced(issued, now)
    if invoice.status == "uncollectible" and record.state is not State.FAILED:
        return replace(
            change_state(issued, State.FAILED, "uncollectible", _UNCOLLECTIBLE), charge_id=None
        )
    if record.invoice_number is None:
        issued = change_state(issued, State.PREPARED)
    if is_net(record.terms):
        was_sent = record.state in (State.INVOICED, State.PROCESSING)
        return mark_invoiced(issued, now) if was_sent else issued
    if record.state in RETRYABLE:
        # The customer's own tries on the hosted page are not billonce's attempts.
        return replace(issued, declined_charge_id=intent.charge_id)
    return apply_intent_status(issued, intent, now, waits, reported_decline)


def _copy_invoice_fields(record: BillingRecord, invoice: Invoice) -> BillingRecord:
    return replace(
        record,
        invoice_number=invoice.number,
        invoice_due_at=invoice.due_at,
        intent_id=invoice.intent_id,
        tax_cents=invoice.tax_cents,
        paid_with=invoice.paid_with or None,
        asked_to_pay=record.asked_to_pay or is_net(record.terms),
    )


def _apply_void(record: BillingRecord) -> BillingRecord:
    """A void that billonce did not request is a manual decision, so no invoice is reissued."""
    if record.received_cents:
        is_covered = record.received_cents >= (record.amount_cents or 0)
        state = State.RECEIVED if is_covered else State.EXTERNAL
        return change_state(detach_collection(record), state, "invoice_voided")
    if record.invoice_number and not (record.is_replacing or record.needs_plan):
        return change_state(detach_collection(record), State.FAILED, "invoice_voided", _VOIDED)
    return change_state(detach_collection(record), State.PLANNED, "invoice_replaced")
