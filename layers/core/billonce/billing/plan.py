"""Reading the source into the ledger."""

from collections.abc import Iterator
from contextlib import contextmanager

from billonce.billing.context import Billing
from billonce.billing.stale_exports import require_fresh_export
from billonce.billing.usage_selection import select_usage
from billonce.db import Connection
from billonce.ledger.planning import PlanFindings
from billonce.model.period import Period
from billonce.model.result import Cause, RunStoppedError


def require_usage_ready(billing: Billing, period: Period) -> None:
    usage = select_usage(billing.ledger, billing.usage, period)
    with billing.ledger.database.transaction() as transaction:
        reason = usage.check_readiness(transaction, period)
    if reason:
        raise RunStoppedError(Cause.NOT_READY, reason)


def plan_period(billing: Billing, period: Period) -> PlanFindings:
    """One transaction, so a source that fails halfway changes no record."""
    ledger = billing.ledger
    usage = select_usage(ledger, billing.usage, period)
    with stage_usage(billing, period) as transaction:
        findings = ledger.planning.apply_plan(
            transaction, period, billing.rules, usage.find_differing_columns
        )
        ledger.periods.save_source(transaction, period, usage.location)
        comparison = ledger.periods.compare_usage(transaction, period)
        ledger.periods.save_usage_comparison(transaction, period, comparison)
    return findings


@contextmanager
def stage_usage(billing: Billing, period: Period) -> Iterator[Connection]:
    """A transaction with the month's usage staged. `RunStoppedError` if it is empty or stale."""
    usage = select_usage(billing.ledger, billing.usage, period)
    require_fresh_export(billing, usage, period)
    with billing.ledger.database.transaction() as transaction:
        staged = usage.stage_rows(transaction, period)
        if not staged.rows:
            raise RunStoppedError(Cause.NO_USAGE, usage.describe_empty(period, staged))
        yield transaction
