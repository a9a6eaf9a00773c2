"""Months that should have been billed by now."""

from datetime import timedelta

from billonce.ledger.ledger import Ledger
from billonce.model.period import Period

# Limits the notices when `first_period` is years ago, so that the latest month stays visible.
_MAX_MONTHS_CHECKED = 12


def find_overdue_periods(ledger: Ledger, first: Period | None, grace: timedelta) -> list[Period]:
    """Return the periods that were never completed or closed, including unopened ones."""
    opened = {each.period: each for each in ledger.periods.list_periods()}
    period = Period.from_datetime(ledger.clock() - grace).previous
    first = first or min(opened, default=period)
    overdue = []
    for _ in range(_MAX_MONTHS_CHECKED):
        known = opened.get(period)
        if period >= first and not (known and (known.completed_at or known.closed_at)):
            overdue.append(period)
        period = period.previous
    return sorted(overdue)
