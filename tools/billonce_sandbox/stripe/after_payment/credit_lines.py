"""Credit note lines, with prorated tax and discounts. No recording covers either proration."""

from collections import Counter
from decimal import Decimal

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.after_payment.objects import CreditLine
from billonce_sandbox.stripe.invoices.objects import Invoice, Line
from billonce_sandbox.stripe.invoices.tax import round_half_up
from billonce_sandbox.stripe.wire import Json, build_400_error, build_not_found_error


def build_credit_lines(account: Account, invoice: Invoice, params: Json) -> list[CreditLine]:
    """Assumed: `amount` makes one custom line, and so is refused with automatic tax."""
    custom = {"type": "custom_line_item", "unit_amount": params.get("amount")}
    lines_by_id = {line.id: line for line in invoice.lines}
    credited: Counter[str | None] = Counter()
    for note in account.credit_notes.filter_by("invoice", invoice.id):
        for credit_line in note.lines if note.status != "void" else ():
            credited[credit_line.invoice_line] += credit_line.amount
    lines = []
    for requested in params.get("lines", [custom]):
        if requested["type"] == "custom_line_item":
            if invoice.automatic_tax:
                raise build_400_error(
                    "With automatic tax, a credit note must name the invoice's lines."
                )
            amount = requested["unit_amount"] * requested.get("quantity", 1)
            lines.append(
                CreditLine(account.generate_id("cnli"), amount, requested.get("description"))
            )
            continue
        if (line := lines_by_id.get(requested["invoice_line_item"])) is None:
            raise build_not_found_error("line_item", requested["invoice_line_item"], "lines")
        lines.append(
            _build_partial_credit_line(account, line, credited[line.id], requested["amount"])
        )
        credited[line.id] += requested["amount"]
    return lines


def _build_partial_credit_line(
    account: Account, line: Line, credited_amount: int, amount: int
) -> CreditLine:
    """The SDK says that `amount` is before tax, and makes no exception for an inclusive price."""
    tax = line.tax
    pre_tax_amount = line.amount - (tax.amount if tax and tax.behavior == "inclusive" else 0)
    if credited_amount + amount > pre_tax_amount:
        raise build_400_error(
            f"Cannot credit {amount}: {line.id} has {pre_tax_amount - credited_amount} left.",
            param="lines",
        )

    def prorate_amount(total: int) -> int:
        """Assumed: the partial credits of a line sum exactly to the line's amount."""
        return round_half_up(
            Decimal(total * (credited_amount + amount)) / pre_tax_amount
        ) - round_half_up(Decimal(total * credited_amount) / pre_tax_amount)

    return CreditLine(
        id=account.generate_id("cnli"),
        amount=amount,
        description=line.description,
        invoice_line=line.id,
        own_discount=prorate_amount(line.own_discount),
        invoice_discount=prorate_amount(line.invoice_discount),
        tax=tax
        and tax._replace(
            amount=prorate_amount(tax.amount), taxable_amount=prorate_amount(tax.taxable_amount)
        ),
    )
