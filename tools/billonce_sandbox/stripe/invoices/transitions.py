"""Recording a change of status, on an invoice and on its payments."""

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.invoices.objects import Invoice, InvoicePayment
from billonce_sandbox.stripe.invoices.rendering import render_invoice, render_payment
from billonce_sandbox.stripe.objects import Intent

_EVENTS = {
    "paid": "invoice.paid",
    "uncollectible": "invoice.marked_uncollectible",
    "void": "invoice.voided",
}


def set_status(account: Account, invoice: Invoice, status: str) -> None:
    account.invoices.update_indexed_field(invoice, "status", status)
    invoice.reached[status] = int(account.now)
    if status != "open":
        invoice.auto_advance = False
        account.emit_events(render_invoice(account, invoice), _EVENTS[status])


def emit_payment_failed(account: Account, intent: Intent) -> None:
    if intent.invoice:
        invoice = account.invoices.get(intent.invoice)
        account.emit_events(render_invoice(account, invoice), "invoice.payment_failed")


def add_payment(
    account: Account, invoice: Invoice, intent_id: str | None = None, record_id: str | None = None
) -> InvoicePayment:
    payment = InvoicePayment(
        id=account.generate_id("inpay"),
        created=int(account.now),
        invoice=invoice.id,
        currency=invoice.currency,
        amount_requested=invoice.amount_remaining,
        intent_id=intent_id,
        record_id=record_id,
    )
    invoice.payment_ids.append(payment.id)
    return account.invoice_payments.add(payment)


def get_default_payment(account: Account, invoice: Invoice) -> InvoicePayment:
    return account.invoice_payments.get(invoice.payment_ids[0])


def apply_payment(account: Account, payment: InvoicePayment, amount: int) -> None:
    _set_payment_status(account, payment, "paid")
    payment.amount_paid = amount
    invoice = account.invoices.get(payment.invoice)
    invoice.amount_paid += amount
    account.emit_events(render_payment(account, payment), "invoice_payment.paid")
    if invoice.amount_remaining <= 0:
        set_status(account, invoice, "paid")


def sync_invoice_with_intent(account: Account, intent: Intent) -> None:
    """An intent has succeeded or was canceled. A canceled one leaves its invoice as it is."""
    if intent.invoice is None:
        return
    payment = get_default_payment(account, account.invoices.get(intent.invoice))
    if intent.status == "succeeded":
        apply_payment(account, payment, intent.amount_received)
    else:
        _set_payment_status(account, payment, "canceled")


def _set_payment_status(account: Account, payment: InvoicePayment, status: str) -> None:
    account.invoice_payments.update_indexed_field(payment, "status", status)
    payment.ended_at = int(account.now)
