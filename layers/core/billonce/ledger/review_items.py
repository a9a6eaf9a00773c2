"""Queries for the records, adjustments and alerts that need operator review."""

from datetime import datetime
from typing import NamedTuple

from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.model.period import Period

_sql = load_ledger_queries("review_items")


class ReviewGroup(NamedTuple):
    state: str
    reason: str
    records: int


class ReviewRecord(NamedTuple):
    customer_id: str
    state: str
    reason: str
    detail: str | None
    stripe_customer_id: str | None
    currency: str | None
    amount_cents: int | None
    # The earlier charge that caused the hold.
    charge_id: str | None
    # A failed bill's invoice, which the customer can still pay.
    invoice_number: str | None = None
    # The id that may be the same customer as a held one.
    other_customer_id: str | None = None


class SkippedAdjustments(NamedTuple):
    adjustments: int
    # The customer of one skipped adjustment, or `None` if there are none.
    customer_id: str | None


class OpenAlert(NamedTuple):
    alert_id: str
    title: str


class ReviewItems(Repository):
    def list_record_groups(self, period: Period) -> list[ReviewGroup]:
        """Held and failed records, counted by reason."""
        return [
            ReviewGroup(*row) for row in self._run_query(_sql.list_record_groups, period=period)
        ]

    def list_records(
        self, period: Period, customer_id: str | None = None, *, offset: int = 0, limit: int = 1
    ) -> list[ReviewRecord]:
        """Return held records, then failed ones. Empty for a closed `period`."""
        params = {"period": period, "customer_id": customer_id, "offset": offset, "limit": limit}
        return [ReviewRecord(*row) for row in self._run_query(_sql.list_records, **params)]

    def count_drifted(self, period: Period) -> int:
        return int(self._run_query(_sql.count_drifted, period=period))

    def get_skipped_adjustments(self) -> SkippedAdjustments:
        """Adjustments and carries that a later month was billed without."""
        return SkippedAdjustments(*self._run_query(_sql.get_skipped_adjustments))

    def list_open_alerts(self, period: Period) -> list[OpenAlert]:
        return [OpenAlert(*row) for row in self._run_query(_sql.list_open_alerts, period=period)]

    def get_next_retry_time(self, period: Period) -> datetime | None:
        retry_at: datetime | None = self._run_query(_sql.get_next_retry_time, period=period)
        return retry_at
