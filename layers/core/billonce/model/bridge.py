"""From a month's usage to what was collected, in steps that add up to the cent."""

from collections.abc import Sequence
from dataclasses import dataclass

from billonce.model.money import CURRENCIES
from billonce.model.results.report import BridgeStep

# Where money that was not collected went, by the states of its slices.
_STEPS = {
    "held": ("held",),
    "carried": ("carried",),
    "credited": ("credited",),
    "written_off": ("void",),
    "paid_elsewhere": ("paid_elsewhere",),
    "not_yet_tried": ("planned", "prepared"),
    "declined": ("declined",),
    "failed": ("failed",),
    "invoiced": ("invoiced",),
    "external": ("external",),
    "pending": ("processing",),
    "unknown": ("confirming",),
    "reversed": ("reversed",),
    "rest": ("rest",),
    "overpaid": ("overpaid",),
}


@dataclass(frozen=True)
class Slice:
    """The bills, or the parts of their amounts, that share a currency and a state."""

    currency: str | None
    state: str
    customers: int
    usage_cents: int
    amount_cents: int
    # How many of them have an adjustment, and how many have no known amount.
    adjusted: int
    unpriced: int
    tax_cents: int = 0
    taxed: int = 0
    # Its customers are counted in another slice too.
    is_part: bool = False


def build_bridges(slices: Sequence[Slice]) -> dict[str, list[BridgeStep]]:
    """By currency. The first step is `usage`, and it and the changes after it sum to `paid`,
    which is what has been collected.
    """
    currencies = sorted({each.currency or "" for each in slices} & CURRENCIES.keys())
    return {code: _build_bridge([s for s in slices if s.currency == code]) for code in currencies}


def count_unpriced(slices: Sequence[Slice]) -> int:
    """Records that no bridge can include, as their amount or currency is unknown."""
    wholes = (s for s in slices if not s.is_part)
    return sum(s.unpriced if s.currency in CURRENCIES else s.customers for s in wholes)


def _build_bridge(slices: Sequence[Slice]) -> list[BridgeStep]:
    def build_step(name: str, cents: int, customers: int) -> BridgeStep:
        return BridgeStep(step=name, amount_cents=cents, customers=customers)

    def sum_states(name: str, states: Sequence[str], sign: int) -> BridgeStep:
        chosen = [s for s in slices if s.state in states]
        return build_step(
            name, sign * sum(s.amount_cents for s in chosen), sum(s.customers for s in chosen)
        )

    usage, tax = sum(s.usage_cents for s in slices), sum(s.tax_cents for s in slices)
    adjustments = sum(s.amount_cents for s in slices) - usage - tax
    changes = [
        build_step("adjustments", adjustments, sum(s.adjusted for s in slices)),
        build_step("tax", tax, sum(s.taxed for s in slices)),
        *(sum_states(name, states, -1) for name, states in _STEPS.items()),
    ]
    return [
        build_step("usage", usage, sum(s.customers for s in slices if not s.is_part)),
        *(change for change in changes if change.customers),
        sum_states("paid", ["paid"], 1),
    ]
