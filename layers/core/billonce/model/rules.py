"""The choices that an operator has about how billing behaves."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from billonce.model.errors import Refused
from billonce.model.period import Period
from billonce.model.terms import CHARGE, needs_invoice

# A ratio between two bills that no partial month explains: one day is 1/31 of a month.
EXTREME_FACTOR = 50


@dataclass(frozen=True)
class JumpRule:
    """Hold usage of `factor` times the last accepted bill or more, if it is above a floor."""

    factor: int
    # In multiples of about USD 0.50, so that one figure suits every currency.
    floor_minimums: int


@dataclass(frozen=True)
class Invoicing:
    # For a customer whose row names no terms.
    default_terms: str = CHARGE
    # Net terms for a bill that cannot be charged. With none, it fails.
    fallback: str | None = None
    taxed: bool = False
    has_terms_column: bool = False

    @property
    def may_make_invoices(self) -> bool:
        return needs_invoice(self.default_terms) or bool(self.fallback) or self.has_terms_column


@dataclass(frozen=True)
class Rules:
    first_period: Period | None
    namespace: str
    rate: float
    workers: int
    gate_seconds: float
    # Each counts from the attempt before it.
    retry_waits: Sequence[timedelta]
    jump: JumpRule
    earlier_descriptions: Sequence[str]
    invoicing: Invoicing = Invoicing()

    def is_before_first(self, period: Period) -> bool:
        return self.first_period is not None and period < self.first_period

    def require_billable(self, period: Period, now: datetime) -> None:
        if not period.has_ended(now):
            raise Refused(
                f"{period} has not ended. It can be billed from {period.end:%Y-%m-%d %H:%M} UTC."
            )
        if self.is_before_first(period):
            raise Refused(
                f"{period} is before the first period, {self.first_period} (BILLONCE_FIRST_PERIOD)."
            )
