"""Reversals of a payment: a refund, a dispute, or the return of a bank debit."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

# In the metadata of a refund or credit note that billonce made.
REFUND_TAG = "billonce_refund_id"
FAILED_REFUND = ("failed", "canceled")
# An inquiry, whose status starts with `warning_`, takes no money. Nor does a dispute that was won.
_FUNDS_RETAINED_STATUSES = ("won", "prevented")
_DECIDED = (*_FUNDS_RETAINED_STATUSES, "lost", "warning_closed")


@dataclass(frozen=True)
class Reversal:
    id: str
    # `refund`, `dispute` or `return`.
    kind: str
    # Stripe's `status` value.
    status: str
    amount_cents: int
    created_at: datetime
    # Of a refund that billonce made: its id, and its amount before tax.
    refund_id: str | None = None
    before_tax_cents: int | None = None

    @property
    def taken_cents(self) -> int:
        """The amount withdrawn from the account in the current `status`."""
        is_inquiry = self.status.startswith("warning_")
        return (
            0
            if is_inquiry or self.status in (*FAILED_REFUND, *_FUNDS_RETAINED_STATUSES)
            else self.amount_cents
        )

    @property
    def is_undecided(self) -> bool:
        return self.kind != "refund" and self.status not in _DECIDED


@dataclass(frozen=True)
class Refund:
    """A refund that an operator requested."""

    id: str
    # `sending` until Stripe shows it (`made`) or refuses it (`unmade`, as is one that fails later).
    state: str
    # Before tax, and with it.
    amount_cents: int
    total_cents: int
    # The parts that repay a waiting credit, and usage that was restated downwards.
    credit_cents: int
    drift_cents: int
    # What is sent to Stripe. A refund that was found there after a restore has none.
    call: dict[str, Any] | None
    requested_at: datetime
