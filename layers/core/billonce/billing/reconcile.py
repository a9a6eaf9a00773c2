"""Compares usage, the ledger and Stripe. It moves no money, and takes no lock.

At the deadline, progress is saved, and the next call with the same `owner` resumes from it.
"""

from collections.abc import Generator
from contextlib import closing
from dataclasses import asdict, replace
from datetime import datetime
from math import isfinite

from billonce.billing.context import Billing
from billonce.billing.stripe_scan import ScanCursor, StripeScan
from billonce.billing.usage_selection import select_usage
from billonce.db import Connection
from billonce.ledger.comparison import Comparison
from billonce.model.errors import NeedsMoreTime
from billonce.model.period import Period
from billonce.model.reconciliation import Reconciliation
from billonce.services.stripe.failures import StripeFailure

# Lists are eventually consistent. More missing objects than this cannot be due to that lag.
_MAX_LOOKUPS = 500
_MAX_RETURNED_DIFFERENCES = 100
# The last step is uninterruptible. With less time remaining, it runs in a new invocation.
COMPARING_SECONDS = 300


def reconcile(
    billing: Billing,
    period: Period,
    *,
    adopt: bool = False,
    reason: str | None = None,
    owner: str = "the daily check",
) -> Reconciliation:
    """The result is also kept in the ledger. `reason` is for the audit of what is adopted.

    Raises `NeedsMoreTime` when `billing.seconds_left` runs out.
    """
    ledger = billing.ledger
    opened = ledger.periods.require(period)
    seconds_to_compare = min(COMPARING_SECONDS, billing.seconds_left() / 2)
    # A change to any of these values invalidates the saved progress.
    basis = {
        "adopt": adopt,
        "own_descriptions": sorted(billing.rules.earlier_descriptions),
        "descriptions": sorted(opened.descriptions),
        "completed_at": str(opened.completed_at and opened.completed_at.timestamp()),
    }
    with ledger.open_comparison() as comparison:
        comparison.create_temp_tables(period)
        # A caller with no deadline ignores saved progress and starts a new scan.
        saved = isfinite(billing.seconds_left()) and comparison.parts.restore_checkpoint(
            period, owner, basis
        )
        position = ScanCursor(**saved) if saved else ScanCursor(ledger.clock().isoformat())
        if not position.is_at_end:
            with billing.open_gateway(period, "reconcile") as gateway:
                reading = StripeScan(billing, gateway, opened, comparison, position)
                try:
                    _advance_until_deadline(
                        billing, reading.run_steps(_MAX_LOOKUPS, adopt=adopt, reason=reason)
                    )
                except StripeFailure as failure:
                    # The cursor's object no longer exists (a deleted draft), so the next call
                    # restarts.
                    if failure.code == "resource_missing":
                        comparison.parts.delete_checkpoint(period, owner)
                    raise
            if not position.is_at_end or billing.seconds_left() < seconds_to_compare:
                comparison.parts.save_checkpoint(period, owner, basis, asdict(position))
                raise NeedsMoreTime(
                    f"The reconciliation of {period} needs more time. What it has read is saved"
                    " for an hour, so run the same command again."
                )
        _compare_and_save(billing, comparison, period, datetime.fromisoformat(position.began_at))
        comparison.parts.delete_checkpoint(period, owner)
    found = ledger.reconciliations.get_latest(period, limit=_MAX_RETURNED_DIFFERENCES)
    assert found is not None
    return replace(found, adopted=position.adopted)


def _advance_until_deadline(billing: Billing, progress: Generator[None]) -> None:
    """Advance `progress` at least once, and then until the deadline."""
    with closing(progress):
        for _ in progress:
            if billing.seconds_left() <= 0:
                return


def _compare_and_save(
    billing: Billing, comparison: Comparison, period: Period, began_at: datetime
) -> None:
    ledger = billing.ledger

    usage = select_usage(ledger, billing.usage, period)

    def build_proposal(transaction: Connection) -> bool:
        if not usage.stage_rows(transaction, period).rows:
            return False
        terms = billing.rules.invoicing.default_terms
        ledger.planning.build_proposal(transaction, period, billing.rules.jump, default_terms=terms)
        return True

    closed = ledger.periods.require(period).closed_at is not None
    comparison.compare_and_save(period, began_at=began_at, closed=closed, propose=build_proposal)
