"""Debits and credits that are applied to the bill of a later period."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Literal

from psycopg2.extras import Json

from billonce.db import Connection
from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.model.holds import DRIFT_OBSTACLES
from billonce.model.invoice_lines import InvoiceLine, build_adjustment_line
from billonce.model.period import Period
from billonce.model.record import Bill

_sql = load_ledger_queries("adjustments")


@dataclass(frozen=True)
class Adjustment:
    customer_id: str
    stripe_customer_id: str
    currency: str
    amount_cents: int


@dataclass(frozen=True)
class Drift:
    """A customer whose usage differs from what was billed and adjusted so far."""

    customer_id: str
    stripe_customer_id: str
    currency: str
    billed_cents: int
    usage_cents: int
    # Why no adjustment can be computed. If it is set, the other fields may be `None`.
    obstacle: str | None
    obstacle_kind: str | None = None


class Adjustments(Repository):
    def get_first_unbilled_period(self, within: Connection, period: Period) -> Period:
        """Return the period after `period` and all billed ones, so that none is reopened."""
        latest = self._run_query(_sql.get_latest_billed_period, within)
        return max(period, Period.parse(latest) if latest else period).next

    def list_invoice_lines(self, bill: Bill) -> list[InvoiceLine]:
        """Return the adjustments applied to `bill`, one line per kind and period."""
        rows = self._run_query(
            _sql.list_bill_adjustments,
            period=bill.period,
            customer_id=bill.customer_id,
            currency=bill.currency,
        )
        return [
            build_adjustment_line(kind, Period.parse(month), cents) for kind, month, cents in rows
        ]

    def add_adjustment(
        self,
        within: Connection,
        adjustment: Adjustment,
        *,
        kind: Literal["manual", "drift"],
        period: Period,
        target: Period,
        reason: str,
    ) -> None:
        self._run_query(
            _sql.add_adjustment,
            within,
            **vars(adjustment),
            kind=kind,
            period=period,
            after_period=target.previous,
            reason=reason,
        )

    def list_unadjusted_drift(
        self, within: Connection, period: Period, *, closed: bool, repaid: Collection[str] = ()
    ) -> list[Drift]:
        """Requires the temporary table `proposal` in the transaction `within`.

        `repaid` customers are offered no credit, nor are those with a refund in the ledger.
        """
        rows = self._run_query(
            _sql.list_unadjusted_drift, within, **_build_drift_parameters(period, closed, repaid)
        )
        return [Drift(*(getattr(row, field.name) for field in fields(Drift))) for row in rows]


def create_unadjusted_table(
    within: Connection, period: Period, *, closed: bool, repaid: Collection[str]
) -> None:
    """Store the drift in `unadjusted`, so that `reconcile` reports what `adjust` would fix."""
    statement = f"CREATE TEMP TABLE unadjusted ON COMMIT DROP AS {_sql.list_unadjusted_drift.sql}"
    within.cursor().execute(statement, _build_drift_parameters(period, closed, repaid))


def _build_drift_parameters(
    period: Period, closed: bool, repaid: Collection[str]
) -> dict[str, object]:
    messages = Json(DRIFT_OBSTACLES)
    return {"period": period, "closed": closed, "repaid": list(repaid), "sentences": messages}
