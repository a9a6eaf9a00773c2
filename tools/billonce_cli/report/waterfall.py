"""Layout of the waterfall chart from usage to cash."""

from dataclasses import dataclass

from billonce.model.results.reconcile import Sums
from billonce.model.results.report import BridgeStep
from billonce.model.results.status import Books

_LABELS = {
    "usage": "Usage",
    "adjustments": "From earlier months",
    "tax": "Tax",
    "held": "Held for a decision",
    "carried": "Carried to next month",
    "credited": "Refunded or credited",
    "written_off": "Written off",
    "paid_elsewhere": "Paid elsewhere",
    "not_yet_tried": "Not yet tried",
    "declined": "Declined, to be retried",
    "failed": "Failed",
    "invoiced": "Invoiced, not yet paid",
    "external": "Owed outside Stripe",
    "pending": "Bank debits pending",
    "unknown": "Outcome unknown",
    "reversed": "Disputed or returned",
    "rest": "Rest of bills paid in part",
    "overpaid": "Paid too much",
    "paid": "Collected",
    "outside": "Not by a charge at Stripe",
    "unrecorded": "Other payments at Stripe",
    "not_found": "Not found at Stripe",
    "refunded": "Refunded",
    "disputed": "Disputed",
    "kept": "Cash, before Stripe's fees",
}
_TOTALS = ("usage", "paid", "kept")


@dataclass(frozen=True)
class Bar:
    label: str
    customers: int | None
    amount_cents: int
    is_total: bool
    # Percentages of the chart's width.
    left: float
    width: float


def build_waterfall(
    bridge: list[BridgeStep], sums: Sums | None, books: Books | None = None
) -> list[Bar]:
    """Lay out `bridge`, then the differences between the reconciliation's `sums` and `books`."""
    steps: list[tuple[str, int, int | None]] = [
        (step.step, step.amount_cents, step.customers) for step in bridge
    ]
    if sums:
        ledger_totals = books or Books(collected_cents=sums.paid, charged_cents=sums.paid)
        by_charge = (
            ledger_totals.charged_cents
            - ledger_totals.refunded_cents
            - ledger_totals.disputed_cents
        )
        cash = sums.cash
        at_stripe = {
            "outside": by_charge - ledger_totals.collected_cents,
            "unrecorded": cash.unrecorded,
            "not_found": cash.recorded - ledger_totals.charged_cents,
            "refunded": ledger_totals.refunded_cents - cash.refunded,
            "disputed": ledger_totals.disputed_cents - cash.disputed,
        }
        steps += [(name, cents, None) for name, cents in at_stripe.items() if cents]
        steps.append(("kept", cash.total, None))
    spans, level = [], 0
    for name, cents, _ in steps:
        start = 0 if name in _TOTALS else level
        level = start + cents
        spans.append(sorted((start, level)))
    low = min(start for start, _ in spans)
    scale = 100 / max(1, max(end for _, end in spans) - low)
    return [
        Bar(
            _LABELS[name],
            customers,
            cents,
            name in _TOTALS,
            (start - low) * scale,
            (end - start) * scale,
        )
        for (name, cents, customers), (start, end) in zip(steps, spans, strict=True)
    ]
