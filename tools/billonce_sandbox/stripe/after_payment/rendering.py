"""The JSON of a credit note and its lines."""

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.after_payment.objects import CreditLine, CreditNote
from billonce_sandbox.stripe.invoices.rendering import render_tax_totals
from billonce_sandbox.stripe.wire import Json, render_list

_EMBEDDED_LINES = 10


def render_note(account: Account, note: CreditNote) -> Json:
    lines = [render_credit_line(account, line) for line in note.lines[:_EMBEDDED_LINES]]
    has_more = len(note.lines) > len(lines)
    before, after = note.pre_payment_amount, note.post_payment_amount
    return {
        "id": note.id,
        "object": "credit_note",
        "amount": note.total,
        "created": note.created,
        "currency": note.currency,
        "customer": note.customer,
        "discount_amount": sum(line.invoice_discount for line in note.lines),
        "invoice": note.invoice,
        "lines": render_list(f"/v1/credit_notes/{note.id}/lines", lines, has_more),
        "livemode": account.livemode,
        "memo": note.memo,
        "metadata": note.metadata,
        "out_of_band_amount": note.out_of_band_amount,
        "post_payment_amount": after,
        "pre_payment_amount": before,
        "reason": note.reason,
        "refunds": [
            {
                "amount_refunded": amount,
                "payment_record_refund": None,
                "refund": name,
                "type": "refund",
            }
            for name, amount in note.refunds.items()
        ],
        "status": note.status,
        "subtotal": note.subtotal,
        "subtotal_excluding_tax": sum(line.amount - line.own_discount for line in note.lines),
        "total": note.total,
        "total_excluding_tax": note.total - note.tax,
        "total_taxes": render_tax_totals([line.tax for line in note.lines if line.tax]),
        "type": "mixed" if before and after else "pre_payment" if before else "post_payment",
    }


def render_credit_line(account: Account, line: CreditLine) -> Json:
    """As recorded, a custom line has no `invoice_line_item` at all."""
    return {
        "id": line.id,
        "object": "credit_note_line_item",
        "amount": line.gross,
        "description": line.description,
        "discount_amount": line.own_discount + line.invoice_discount,
        "livemode": account.livemode,
        "taxes": render_tax_totals([line.tax] if line.tax else []),
        "type": "invoice_line_item" if line.invoice_line else "custom_line_item",
        **({"invoice_line_item": line.invoice_line} if line.invoice_line else {}),
    }
