"""The reconciliation of a month: when it is first complete, and then daily until it is closed."""

import logging
from datetime import datetime, timedelta

from billonce.billing.context import Billing
from billonce.billing.notices import Notifier
from billonce.billing.reconcile import reconcile
from billonce.ledger.ledger import Ledger
from billonce.ledger.periods import OpenedPeriod
from billonce.model.errors import BillonceError, NeedsMoreTime
from billonce.model.period import Period

logger = logging.getLogger(__name__)

# Each sweep makes one attempt, which covers a short outage. After `MAX_ATTEMPTS` failures, send
# `not_reconciled` and retry daily.
MAX_ATTEMPTS = 3
# One hour less than a day, which leaves time for the next sweep and its retries.
CHECK_INTERVAL = timedelta(hours=23)
# A check lists every charge since its month began, 100 to a read. Listing this many months of
# charges a day makes under 100 reads for each payment, of the 500 that Stripe allows.
MAX_MONTHS_LISTED = 300


def is_reconciliation_due(ledger: Ledger, period: Period) -> bool:
    opened, now = ledger.periods.get(period), ledger.clock()
    if opened is None or not _needs_checks(opened, now):
        return False
    check = ledger.notices.get_completion_check(period)
    if check.began_at is None or (opened.completed_at and check.began_at < opened.completed_at):
        return True
    is_due = 0 < check.attempts < MAX_ATTEMPTS or now >= check.began_at + CHECK_INTERVAL
    return is_due and not _is_past_read_limit(ledger, period)


def reconcile_and_notify(billing: Billing, period: Period, notifier: Notifier) -> None:
    """Reconcile `period` if due, and send any unsent notice for the last result.

    Raises `NeedsMoreTime` if another invocation must resume the reconciliation.
    """
    ledger = billing.ledger
    with ledger.try_task_lock(period, "reconciliation") as lock:
        if lock is None:
            return
        if is_reconciliation_due(ledger, period):
            _run_reconciliation(billing, period)
        check = ledger.notices.get_completion_check(period)
        if check.attempts >= MAX_ATTEMPTS:
            notifier.send_not_reconciled_notice(period, check.failure)
        if check.is_clean is False:
            notifier.send_difference_notice(period, check.summary or "", check.differences)
        elif check.is_clean:
            notifier.send_reconciled_notice(period, check.summary or "")
        if _is_past_read_limit(ledger, period):
            notifier.send_not_checked_notice(period)


def _run_reconciliation(billing: Billing, period: Period) -> None:
    notices = billing.ledger.notices
    notices.begin_check(period)
    try:
        findings = reconcile(billing, period)
    except NeedsMoreTime:
        notices.pause_check(period)
        raise
    except BillonceError as failure:
        logger.warning("%s could not be reconciled: %s", period, failure)
        notices.end_check(period, None, str(failure))
    else:
        notices.end_check(period, findings.is_clean, findings.summary)


def _needs_checks(opened: OpenedPeriod, now: datetime) -> bool:
    """Completion is not required, since one hold can delay it for weeks."""
    began = opened.collecting_since
    is_billed = opened.completed_at or (began and now >= began + CHECK_INTERVAL)
    return bool(is_billed) and not opened.closed_at


def _is_past_read_limit(ledger: Ledger, period: Period) -> bool:
    """Newer periods have priority within the read limit, so the oldest are skipped."""
    now = ledger.clock()
    checked = [each.period for each in ledger.periods.list_periods() if _needs_checks(each, now)]
    listed = sum(_count_listed_months(each, now) for each in checked if each >= period)
    return period in checked and listed > MAX_MONTHS_LISTED


def _count_listed_months(period: Period, now: datetime) -> int:
    current = Period.from_datetime(now)
    return 12 * (current.year - period.year) + current.month - period.month + 1
