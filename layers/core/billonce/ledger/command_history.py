"""Lookups of earlier operator commands, by which a repeated command is detected.

To exclude a concurrent duplicate, call `Planning.acquire_plan_lock` first in the same transaction.
"""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from billonce.db import Connection
from billonce.ledger.adjustments import Adjustment
from billonce.ledger.repository import load_ledger_queries
from billonce.model.differences import Kind
from billonce.model.period import Period

_sql = load_ledger_queries("command_history")


class StoredAdjustment(NamedTuple):
    adjustment: Adjustment
    from_period: Period
    to_period: Period


def find_adjustment(
    within: Connection,
    customer_ids: Collection[str],
    period: Period,
    amount_cents: int,
    reason: str,
    any_period_since: datetime | None,
) -> StoredAdjustment | None:
    """Return the latest matching manual adjustment for `period`, or after `any_period_since`."""
    row = _sql.find_adjustment(
        within,
        customer_ids=list(customer_ids),
        period=period,
        amount_cents=amount_cents,
        reason=reason,
        any_period_since=any_period_since,
    )
    if row is None:
        return None
    return StoredAdjustment(
        Adjustment(row.customer_id, row.stripe_customer_id, row.currency, amount_cents),
        Period.parse(row.from_period),
        Period.parse(row.to_period) if row.to_period else Period.parse(row.after_period).next,
    )


def find_retried_period(
    within: Connection,
    customer_ids: Collection[str],
    period: Period | None,
    reason: str | None,
    since: datetime,
) -> Period | None:
    """Return the period of the latest matching `retry`. A `period` of `None` matches any."""
    found = _sql.find_retried_period(
        within, customer_ids=list(customer_ids), period=period, reason=reason, since=since
    )
    return Period.parse(found) if found else None


def lock_approvals(within: Connection) -> None:
    """Serialize `approve` commands. Unlike `acquire_plan_lock`, it does not wait for a plan."""
    _sql.lock_approvals(within)


def get_approved_totals(within: Connection, period: Period, reason: str | None) -> dict[str, int]:
    """Return each currency's latest audited total, if it was approved with this `reason`."""
    rows = _sql.get_approved_totals(within, period=period)
    return {row.currency: row.amount_cents for row in rows if row.detail == reason}


def is_id_accepted(within: Connection, period: Period, difference_id: str) -> bool:
    """`difference_id` identifies a difference or a follow-up."""
    return bool(_sql.is_id_accepted(within, period=period, id=difference_id))


def is_kind_accepted(within: Connection, period: Period, kind: Kind, reason: str) -> bool:
    return bool(_sql.is_kind_accepted(within, period=period, kind=kind.value, reason=reason))


def has_release(within: Connection, period: Period, customer_id: str | None, detail: str) -> bool:
    """Whether a `release` has this audit detail. A `customer_id` of `None` matches any."""
    return bool(_sql.has_release(within, period=period, customer_id=customer_id, detail=detail))
