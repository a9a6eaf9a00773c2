"""The results of the commands that change something."""

from billonce.model.results.base import AdviceText, Result
from billonce.model.results.runs import BudgetFigures, CurrencyTotal


class ApproveResult(Result):
    period: str
    budgets: dict[str, BudgetFigures]
    message: str
    next_step: AdviceText


class ReleaseResult(Result):
    period: str
    released: int
    message: str
    next_step: AdviceText


class RenameResult(Result):
    old_id: str
    new_id: str
    # False if an earlier command had already done this.
    changed: bool
    message: str
    next_step: AdviceText | None = None


class VoidResult(Result):
    period: str
    customer_id: str
    state: str
    reason: str
    # What was written off, or paid elsewhere.
    amount_cents: int | None = None
    currency: str | None = None
    message: str


class RetryResult(Result):
    period: str
    customer_id: str
    overruled: bool = False
    # True if an earlier command had requested this attempt, so nothing was changed.
    repeated: bool
    message: str


class AdjustmentRow(Result):
    customer_id: str
    stripe_customer_id: str
    currency: str
    amount_cents: int


class AdjustResult(AdjustmentRow):
    to_period: str
    # True if an earlier command had added the adjustment, so nothing was changed.
    repeated: bool
    message: str


class SkippedDrift(Result):
    customer_id: str
    why: str


class DriftResult(Result):
    period: str
    to_period: str
    applied: bool
    fingerprint: str
    count: int
    totals: dict[str, int]
    # Both lists may be cut short. The counts are of all.
    adjustments: list[AdjustmentRow]
    skipped_count: int
    skipped: list[SkippedDrift]
    message: str


class PauseResult(Result):
    """Of `pause` and of `resume`."""

    paused: bool
    changed: bool
    message: str
    next_step: AdviceText


class WaiveResult(Result):
    alert_id: str
    until: str
    message: str


class CloseQuestion(Result):
    question: str


class WrittenOff(Result):
    count: int
    totals: dict[str, int]


class CloseResult(Result):
    period: str
    counts: dict[str, int]
    totals: dict[str, CurrencyTotal]
    written_off: WrittenOff
    message: str


class RefundResult(Result):
    period: str
    customer_id: str
    # `proposed`, `made`, or `exists` if the payment already had it.
    outcome: str
    refund_id: str
    currency: str
    # Before tax.
    amount_cents: int
    tax_cents: int
    # The part that repays a waiting credit.
    settles_cents: int
    message: str


class ReceiveResult(Result):
    period: str
    customer_id: str
    state: str
    currency: str
    amount_cents: int
    open_cents: int
    # False if an earlier command had recorded it.
    recorded: bool
    message: str
