"""Scheduling an immediate retry of a declined or failed record. A run for that customer follows."""

from dataclasses import replace
from datetime import timedelta

from billonce.admin.arguments import Name, PeriodText, Reason
from billonce.admin.context import AdminContext
from billonce.admin.lookup import build_conflict_error, require_record
from billonce.db import Connection
from billonce.ledger.command_history import find_retried_period
from billonce.model.errors import Refused
from billonce.model.period import Period
from billonce.model.record import RETRYABLE, BillingRecord, State
from billonce.model.results.actions import RetryResult

# An identical command within this interval is a repeat, and a later one is a new request.
_REPEAT_WINDOW = timedelta(hours=24)


def make_due(
    context: AdminContext,
    *,
    customer_id: Name,
    period: PeriodText | None = None,
    reason: Reason | None = None,
    again: bool = False,
) -> RetryResult:
    """Allow one more attempt. Overriding a hard decline requires `reason`.

    Unless `again` is set, a repeat within `_REPEAT_WINDOW` allows no further attempt. Without
    `period`, a repeat refers to the first command's bill, even if that is now paid.
    """
    ledger, now = context.ledger, context.clock()
    record = (
        require_record(context, period, customer_id)
        if period
        else _find_oldest_retryable(context, customer_id)
    )
    customer_ids = {customer_id, record.customer_id}
    is_closed = ledger.periods.require(record.period).closed_at is not None
    with ledger.database.transaction() as transaction:
        ledger.planning.acquire_plan_lock(transaction)
        since = now - _REPEAT_WINDOW
        if not again and (
            retried_period := find_retried_period(transaction, customer_ids, period, reason, since)
        ):
            return _build_repeat_result(record, retried_period)
        if record.state in RETRYABLE and not is_closed:
            return _schedule_attempt(context, transaction, record, reason)
    if record.state in (State.PAID, State.RECEIVED):
        return RetryResult(
            period=str(record.period),
            customer_id=record.customer_id,
            repeated=False,
            message=f"{record.customer_id} has already paid for {record.period}.",
        )
    ledger.periods.require_unclosed(record.period)
    raise Refused(
        f"{record.customer_id!r} is {record.state} in {record.period}."
        " Only a declined or failed bill can be retried."
    )


def _build_repeat_result(record: BillingRecord, period: Period) -> RetryResult:
    return RetryResult(
        period=str(period),
        customer_id=record.customer_id,
        repeated=True,
        message=f"A retry for {period} was already requested in the last"
        f" {_REPEAT_WINDOW // timedelta(hours=1)} hours. For another attempt, add --again.",
    )


def _schedule_attempt(
    context: AdminContext, transaction: Connection, record: BillingRecord, reason: str | None
) -> RetryResult:
    ledger, now, customer_id = context.ledger, context.clock(), record.customer_id
    due = replace(record, retry_at=now, due_at=now, refused_with=None)
    message = f"{customer_id} is due another try for {record.period}."
    was_hard_declined = bool(record.refused_methods or record.dead_methods)
    overruled = was_hard_declined and reason is not None
    if overruled:
        due = replace(due, refused_methods=[])
        message += " The hard decline is overruled, for later months too."
    elif was_hard_declined:
        message += " A method that had a hard decline is tried only if you give a --reason."
    if ledger.records.save(due, transaction) is None:
        raise build_conflict_error(record)
    if overruled:
        ledger.records.unblock_payment_methods(transaction, record.stripe_customer_id)
    ledger.controls.audit(
        transaction, "retry", reason, period=record.period, customer_id=customer_id
    )
    return RetryResult(
        period=str(record.period),
        customer_id=customer_id,
        overruled=overruled,
        repeated=False,
        message=message,
    )


def _find_oldest_retryable(context: AdminContext, customer_id: str) -> BillingRecord:
    """The oldest record that can be retried or, if there is none, the latest."""
    for opened in context.ledger.periods.list_periods():
        record = context.ledger.records.get(opened.period, customer_id)
        if record and record.state in RETRYABLE and not opened.closed_at:
            return record
    return require_record(context, None, customer_id)
