"""Renders invoices, lines, items and payments as JSON."""

from collections import Counter

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.invoices import links, totals
from billonce_sandbox.stripe.invoices.objects import Invoice, InvoicePayment, Line, Tax
from billonce_sandbox.stripe.wire import Json, render_list

_EMBEDDED_LINES = 10
_TRANSITIONS = {
    "finalized_at": "open",
    "marked_uncollectible_at": "uncollectible",
    "paid_at": "paid",
    "voided_at": "void",
}


def render_invoice(account: Account, invoice: Invoice) -> Json:
    """`payments` is absent unless it is expanded."""
    totals.recalculate_totals(account, invoice)
    link = links.create_hosted_url(account, invoice)
    taxes = [line.tax for line in invoice.lines if line.tax]
    included = sum(tax.amount for tax in taxes if tax.behavior == "inclusive")
    is_charged = invoice.collection_method == "charge_automatically"
    will_advance = invoice.auto_advance and invoice.status in ("draft", "open")
    return {
        "id": invoice.id,
        "object": "invoice",
        "amount_due": invoice.amount_due,
        "amount_overpaid": invoice.amount_overpaid,
        "amount_paid": invoice.amount_paid,
        "amount_paid_off_stripe": invoice.amount_paid_off_stripe,
        "amount_remaining": invoice.amount_remaining,
        "attempt_count": invoice.attempt_count,
        "attempted": invoice.attempted,
        "auto_advance": invoice.auto_advance,
        "automatic_tax": {
            "disabled_reason": invoice.tax_disabled_reason,
            "enabled": invoice.automatic_tax,
            "liability": {"type": "self"} if invoice.automatic_tax else None,
            "provider": "stripe" if invoice.automatic_tax else None,
            "status": invoice.tax_status,
        },
        "billing_reason": "subscription_cycle" if invoice.subscription_id else "manual",
        "collection_method": invoice.collection_method,
        "created": invoice.created,
        "currency": invoice.currency,
        "customer": invoice.customer,
        "customer_address": invoice.customer_address,
        "customer_email": invoice.customer_email,
        "customer_name": invoice.customer_name,
        "description": invoice.description,
        "discounts": [invoice.coupon.discount_id] if invoice.coupon else [],
        "due_date": invoice.due_date,
        "effective_at": invoice.reached.get("open"),
        "ending_balance": invoice.ending_balance,
        "hosted_invoice_url": link,
        "invoice_pdf": link and f"{link}/pdf",
        "lines": _render_embedded_lines(account, invoice),
        "livemode": account.livemode,
        "metadata": invoice.metadata,
        "next_payment_attempt": invoice.advances_at if is_charged and will_advance else None,
        "number": invoice.number,
        "parent": _render_parent(invoice),
        "post_payment_credit_notes_amount": invoice.credited_after_payment,
        "pre_payment_credit_notes_amount": invoice.credited,
        "starting_balance": invoice.starting_balance,
        "status": invoice.status,
        "status_transitions": {name: invoice.reached.get(to) for name, to in _TRANSITIONS.items()},
        "subtotal": invoice.subtotal,
        "subtotal_excluding_tax": invoice.subtotal - included,
        "total": invoice.total,
        "total_discount_amounts": _render_discount_amounts(invoice, invoice.lines),
        "total_excluding_tax": invoice.total - invoice.tax,
        "total_taxes": render_tax_totals(taxes),
    }


def render_line(account: Account, invoice: Invoice, line: Line) -> Json:
    return {
        **_render_item_fields(account, line),
        "id": line.id,
        "object": "line_item",
        "discount_amounts": _render_discount_amounts(invoice, [line]),
        "invoice": invoice.id,
        "parent": {
            "invoice_item_details": {"invoice_item": line.item_id},
            "type": "invoice_item_details",
        },
        "subtotal": line.amount,
        "taxes": render_tax_totals([line.tax] if line.tax else []),
    }


def render_item(account: Account, line: Line, customer_id: str, invoice_id: str | None) -> Json:
    return {
        **_render_item_fields(account, line),
        "id": line.item_id,
        "object": "invoiceitem",
        "customer": customer_id,
        "date": line.created,
        "invoice": invoice_id,
    }


def _render_parent(invoice: Invoice) -> Json | None:
    if invoice.subscription_id is None:
        return None
    return {
        "type": "subscription_details",
        "quote_details": None,
        "subscription_details": {"metadata": {}, "subscription": invoice.subscription_id},
    }


def render_payment(account: Account, payment: InvoicePayment) -> Json:
    kind = "payment_intent" if payment.intent_id else "payment_record"
    return {
        "id": payment.id,
        "object": "invoice_payment",
        "amount_paid": payment.amount_paid,
        "amount_requested": payment.amount_requested,
        "created": payment.created,
        "currency": payment.currency,
        "invoice": payment.invoice,
        "is_default": payment.intent_id is not None and not payment.is_attached,
        "livemode": account.livemode,
        "payment": {"type": kind, kind: payment.intent_id or payment.record_id},
        "status": payment.status,
        "status_transitions": {
            f"{status}_at": payment.ended_at if payment.status == status else None
            for status in ("canceled", "paid")
        },
    }


def render_payments(account: Account, invoice: Invoice) -> Json:
    payments = map(account.invoice_payments.get, reversed(invoice.payment_ids))
    data = [render_payment(account, payment) for payment in payments]
    return render_list(f"/v1/invoices/{invoice.id}/payments", data, False)


def _render_embedded_lines(account: Account, invoice: Invoice) -> Json:
    """Newest first, as the SDK says. Others report another order, so nothing may rely on it."""
    count = len(invoice.lines)
    data = [render_line(account, invoice, line) for line in invoice.lines[::-1][:_EMBEDDED_LINES]]
    document = render_list(f"/v1/invoices/{invoice.id}/lines", data, count > len(data))
    return {**document, "total_count": count}


def _render_item_fields(account: Account, line: Line) -> Json:
    return {
        "amount": line.amount,
        "currency": line.currency,
        "description": line.description,
        "discountable": line.discountable,
        "discounts": [line.coupon.discount_id] if line.coupon else [],
        "livemode": account.livemode,
        "metadata": line.metadata,
        "period": {"start": line.period[0], "end": line.period[1]},
        "quantity": 1,
        "quantity_decimal": "1",
    }


def _render_discount_amounts(invoice: Invoice, lines: list[Line]) -> list[Json]:
    amounts: Counter[str] = Counter()
    for line in lines:
        if line.coupon:
            amounts[line.coupon.discount_id] += line.own_discount
        if invoice.coupon:
            amounts[invoice.coupon.discount_id] += line.invoice_discount
    return [{"amount": amount, "discount": discount} for discount, amount in amounts.items()]


def render_tax_totals(taxes: list[Tax]) -> list[Json]:
    """All of an invoice's lines have the same rate."""
    if not taxes:
        return []
    return [
        {
            "amount": sum(tax.amount for tax in taxes),
            "tax_behavior": taxes[0].behavior,
            "tax_rate_details": {"tax_rate": f"txr_{taxes[0].country}"},
            "taxability_reason": taxes[0].reason,
            "taxable_amount": sum(tax.taxable_amount for tax in taxes),
            "type": "tax_rate_details",
        }
    ]
