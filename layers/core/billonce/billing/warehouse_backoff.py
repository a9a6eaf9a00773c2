"""Backoff for the sweep's queries to a metered warehouse while a period is blocked."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from billonce.billing.context import Billing
from billonce.billing.usage_selection import select_usage
from billonce.ledger.periods import OpenedPeriod
from billonce.model.record import State
from billonce.model.result import Cause, RunStoppedError
from billonce.model.totals import Totals
from billonce.model.vault import Budget

# Measured from `opened_at`. A late load is most likely to finish early in the wait.
_INITIAL_QUERY_DELAYS = (timedelta(hours=1), timedelta(hours=2))
_QUERY_INTERVAL = timedelta(hours=4)
# The ledger does not show when one of these causes is resolved.
_EXTERNAL_CAUSES = (
    Cause.NOT_READY,
    Cause.NO_USAGE,
    Cause.STALE_EXPORT,
    Cause.BREAKER_FAILED,
    Cause.SPEND_CAP,
    Cause.ERROR,
)


def should_skip_warehouse_query(
    billing: Billing, opened: OpenedPeriod, budgets: Mapping[str, Budget]
) -> bool:
    """Whether the sweep ends with the last run's result. If that run halted, raises its error.

    No payment starts from a stale plan: a sweep that continues reads the usage first.
    """
    usage = select_usage(billing.ledger, billing.usage, opened.period)
    if not usage.is_metered or _is_query_due(opened, billing.ledger.clock()):
        return False
    records, period = billing.ledger.records, opened.period
    totals = records.get_totals(period)
    if opened.cause in (Cause.HOLDS, Cause.UNKNOWN_OUTCOMES):
        can_pay = totals.count(State.PLANNED, State.PREPARED) or records.count_due(period)
        return bool(totals.count(State.HELD, State.CONFIRMING)) and not can_pay
    if opened.cause is Cause.SPEND_CAP and _has_remaining_budget(totals, budgets):
        return False
    # Any approval changes the objections, even one of totals that the ledger has yet to see.
    comparison = billing.ledger.periods.get_usage_comparison(period)
    is_unapproved = " ".join(totals.list_approval_reasons(budgets, comparison)) == opened.reason
    if opened.cause and opened.reason and (is_unapproved or opened.cause in _EXTERNAL_CAUSES):
        raise RunStoppedError(opened.cause, opened.reason)
    return False


def _has_remaining_budget(totals: Totals, budgets: Mapping[str, Budget]) -> bool:
    return all(
        currency in budgets
        and budgets[currency].limit_cents - budgets[currency].reserved_cents >= cents
        for currency, cents in totals.sum_by_currency(State.PLANNED).items()
    )


def _is_query_due(opened: OpenedPeriod, now: datetime) -> bool:
    def count_scheduled_queries(timestamp: datetime) -> int:
        age = timestamp - opened.opened_at
        return sum(age >= wait for wait in _INITIAL_QUERY_DELAYS) + age // _QUERY_INTERVAL

    return opened.last_run_at is None or count_scheduled_queries(now) != count_scheduled_queries(
        opened.last_run_at
    )
