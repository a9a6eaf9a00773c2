"""The lines that a bill's invoice shows. They always add up to the bill."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from billonce.model.lines import UNNAMED_LINE, Line
from billonce.model.money import format_money
from billonce.model.period import Period
from billonce.model.record import Bill

# Stripe's limit for one invoice.
MAX_LINES = 250
_MAX_DESCRIPTION_LENGTH = 500
# An operator's reason is never shown to the customer.
_ADJUSTMENTS = {
    "carry": "Carried over from {}",
    "drift": "Correction of usage in {}",
    "refund": "Refunded for {}",
    "manual": "Adjustment for {}",
}


@dataclass(frozen=True)
class InvoiceLine:
    description: str
    amount_cents: int
    period: Period


def build_adjustment_line(kind: str, period: Period, amount_cents: int) -> InvoiceLine:
    return InvoiceLine(_ADJUSTMENTS[kind].format(period), amount_cents, period)


def build_invoice_lines(
    bill: Bill, usage: Sequence[Line], adjustments: Sequence[InvoiceLine], *, taxed: bool
) -> list[InvoiceLine]:
    assert bill.amount_cents and bill.currency
    usage_cents = bill.amount_cents - sum(line.amount_cents for line in adjustments)
    if sum(line.amount_cents for line in usage) != usage_cents:
        # The bill has no lines, or an operator stated another amount.
        usage = [Line(UNNAMED_LINE, usage_cents)]
    lines = [_build_usage_line(line, bill.period) for line in usage]
    lines = _merge_smallest_lines(lines, max(MAX_LINES - len(adjustments), 1), bill.period)
    lines = _merge_smallest_lines([*lines, *adjustments], MAX_LINES, bill.period)
    return _apply_credit_lines(lines, bill.currency) if taxed else lines


def _build_usage_line(line: Line, period: Period) -> InvoiceLine:
    # Stripe refuses a quantity beside an amount, and a unit price would be rounded.
    quantity = (
        "" if line.quantity is None else f", quantity {_strip_trailing_zeros(f'{line.quantity:f}')}"
    )
    suffix = f"{quantity} ({period})"
    description = line.description[: _MAX_DESCRIPTION_LENGTH - len(suffix)] + suffix
    return InvoiceLine(description, line.amount_cents, period)


def _strip_trailing_zeros(number: str) -> str:
    return number.rstrip("0").removesuffix(".") if "." in number else number


def _merge_smallest_lines(
    lines: list[InvoiceLine], max_count: int, period: Period
) -> list[InvoiceLine]:
    """Merge the smallest lines into one to fit `max_count`. The rest keep their order."""
    if len(lines) <= max_count:
        return lines
    by_size = sorted(range(len(lines)), key=lambda index: -abs(lines[index].amount_cents))
    kept, smallest = sorted(by_size[: max_count - 1]), by_size[max_count - 1 :]
    rest = sum(lines[index].amount_cents for index in smallest)
    other = InvoiceLine(f"{len(smallest):,} other items ({period})", rest, period)
    return [*(lines[index] for index in kept), other]


def _apply_credit_lines(lines: list[InvoiceLine], currency: str) -> list[InvoiceLine]:
    """Stripe Tax refuses a negative line, so credits are taken off the largest lines."""
    credits = [line for line in lines if line.amount_cents < 0]
    charges = [line for line in lines if line.amount_cents >= 0]
    remaining_cents = -sum(line.amount_cents for line in credits)
    names = "; ".join(line.description for line in credits)
    for index in sorted(range(len(charges)), key=lambda index: -charges[index].amount_cents):
        if not remaining_cents:
            break
        line = charges[index]
        applied_cents = min(remaining_cents, line.amount_cents)
        remaining_cents -= applied_cents
        note = f", less a credit of {format_money(applied_cents, currency)}: {names}"
        charges[index] = replace(
            line,
            description=(line.description + note)[:_MAX_DESCRIPTION_LENGTH],
            amount_cents=line.amount_cents - applied_cents,
        )
    return charges
