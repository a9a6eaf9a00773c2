"""A draft's amounts, in Stripe's order: lines, discounts, tax, the customer's balance."""

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.invoices import tax
from billonce_sandbox.stripe.invoices.objects import Coupon, Invoice, Line


def recalculate_totals(account: Account, invoice: Invoice) -> None:
    """Recompute a draft's amounts from its lines, its customer and the tax settings."""
    if invoice.status != "draft":
        return
    customer = account.get_customer(invoice.customer)
    invoice.customer_email, invoice.customer_name = customer.email, customer.name
    invoice.customer_address = customer.address
    invoice.tax_status = tax.get_tax_status(account.tax, invoice)
    for line in invoice.lines:
        line.own_discount = _calculate_discount(line.coupon, line.amount)
    _allocate_discount(invoice)
    invoice.subtotal = sum(map(_get_line_subtotal, invoice.lines))
    invoice.tax = invoice.total = 0
    for line in invoice.lines:
        amount = _get_line_subtotal(line) - line.invoice_discount
        line.tax = tax.calculate_tax(account.tax, invoice, amount)
        invoice.total += amount
        if line.tax:
            invoice.tax += line.tax.amount
            invoice.total += line.tax.amount if line.tax.behavior == "exclusive" else 0
    invoice.starting_balance = customer.balances.get(invoice.currency, 0)
    invoice.amount_due = max(0, invoice.total + invoice.starting_balance)


def _get_line_subtotal(line: Line) -> int:
    return line.amount - line.own_discount


def _calculate_discount(coupon: Coupon | None, amount: int) -> int:
    if coupon is None or amount <= 0:
        return 0
    if coupon.percent_off is not None:
        return tax.round_half_up(amount * coupon.percent_off / 100)
    return min(amount, coupon.amount_off or 0)


def _allocate_discount(invoice: Invoice) -> None:
    """Allocate the discount pro rata. The last line gets the rounding remainder."""
    lines = [line for line in invoice.lines if line.discountable and line.amount > 0]
    base = sum(map(_get_line_subtotal, lines))
    unallocated = _calculate_discount(invoice.coupon, base)
    for line in lines:
        line.invoice_discount = unallocated * _get_line_subtotal(line) // base if base else 0
        unallocated -= line.invoice_discount
        base -= _get_line_subtotal(line)
