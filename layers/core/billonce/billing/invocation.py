"""One invocation: runs that stop before its deadline, and continuations for the remaining work."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from threading import Event
from typing import Protocol

from billonce.billing.billable import settle_without_billing
from billonce.billing.completion import is_reconciliation_due, reconcile_and_notify
from billonce.billing.context import Billing, RunOptions, Trigger
from billonce.billing.notices import Notice, Notifier
from billonce.billing.poll import is_poll_due, poll_stripe
from billonce.billing.run import run
from billonce.db.clock import ClockSkewError
from billonce.model.errors import BillonceError, NeedsMoreTime, Refused
from billonce.model.period import Period
from billonce.model.result import Cause, RunResult

logger = logging.getLogger(__name__)

# Lambda drops a chain at about 16 invocations, and the vault's calls count. A sweep starts the
# next chain.
MAX_HOPS = 10
# Time for a Stripe request that has just started to reach its 80-second timeout and be recorded.
_MARGIN_SECONDS = 120
_DELAY_SECONDS = {Cause.OUT_OF_TIME: 0, Cause.BREAKER_PENDING: 30}
# Approximate time for a run to finish its in-flight payments after its deadline.
WIND_DOWN_SECONDS = 10
# The most that SQS allows.
_MAX_DELAY_SECONDS = 900


@dataclass(frozen=True)
class Task:
    period: Period
    trigger: Trigger
    allow_live: bool = True
    customer_id: str | None = None
    # Invocations before this one in its chain.
    hops: int = 0


class Outbox(Protocol):
    def enqueue_continuation(self, task: Task, delay_seconds: int) -> None: ...
    def notify(self, notice: Notice) -> None: ...
    def report(self, task: Task, result: RunResult) -> None: ...


def compute_work_seconds(remaining: float) -> float:
    """Reserve `_MARGIN_SECONDS` for in-flight requests, or a third of a short timeout."""
    return remaining - min(_MARGIN_SECONDS, remaining / 3)


class Invocation:
    def __init__(
        self,
        billing: Billing,
        outbox: Outbox,
        remaining_seconds: float,
        interrupt: Event | None = None,
    ) -> None:
        self._interrupt = interrupt or Event()
        self._billing = billing
        self._ledger = billing.ledger
        self._outbox = outbox
        self._total_seconds = compute_work_seconds(remaining_seconds)
        self._deadline = time.monotonic() + self._total_seconds
        self._is_first_task = True
        self.notifier = Notifier(billing.ledger, outbox.notify)

    def bill_period(self, task: Task) -> RunResult:
        self._is_first_task = False
        options = RunOptions(
            task.trigger,
            allow_live=task.allow_live,
            seconds=self._get_remaining_seconds(),
            interrupt=self._interrupt,
            customer_ids=[task.customer_id] if task.customer_id else None,
        )
        # Read before the run: the chain may end between a failed lock attempt and a later read.
        opened = self._ledger.periods.get(task.period)
        try:
            with self._record_chain_end(task):
                result = run(self._billing, task.period, options)
        except Refused:
            raise
        except BillonceError:
            self.notifier.send_state_notice(task.period)
            raise
        self._outbox.report(task, result)
        if result.cause in _DELAY_SECONDS:
            self._enqueue_continuation(task, _DELAY_SECONDS[result.cause])
        elif result.cause is not Cause.BUSY:
            self._notify_and_reconcile(task)
        elif opened and opened.chain_ends_at:
            self._enqueue_after_chain_end(task, opened.chain_ends_at)
        return result

    def resume_period(self, task: Task) -> RunResult | None:
        """Bill the period only if it has work. It is never opened from here."""
        if self._billing.rules.is_before_first(task.period):
            self._settle_only(task)
        elif task.period not in self._ledger.periods.list_periods_with_work():
            self._notify_and_reconcile(task)
        elif not self._has_time_to_start():
            self._enqueue_continuation(task)
        else:
            try:
                return self.bill_period(task)
            except ClockSkewError:
                raise
            except Refused as refusal:
                logger.warning("%s was not resumed: %s", task.period, refusal)
        return None

    def poll_and_notify(self, *, always: bool = False) -> str | None:
        """Poll Stripe if due, and send follow-up notices. Returns the poll's error, if any."""
        # Three quarters of the time is reserved for billing. The next sweep resumes the poll.
        reserved_seconds = self._get_remaining_seconds() - self._total_seconds / 4
        failure = None
        if always or is_poll_due(self._ledger):
            failure = poll_stripe(
                self._billing,
                lambda: (
                    self._get_remaining_seconds() > reserved_seconds
                    and not self._interrupt.is_set()
                ),
            )
        self.notifier.send_poll_failure_notice()
        self.notifier.send_follow_up_notices()
        return failure

    def resume_open_periods(self, *, allow_live: bool = True) -> list[RunResult]:
        periods = [
            each.period for each in self._ledger.periods.list_periods() if not each.closed_at
        ]
        # Billing comes first, since an old month's check may outlast the function.
        with_work = self._ledger.periods.list_periods_with_work()
        is_before_first = self._billing.rules.is_before_first
        periods.sort(key=lambda period: is_before_first(period) or period not in with_work)
        return self._resume_periods(periods, Trigger.SWEEP, allow_live=allow_live)

    def resume_after_webhook(self, as_of: datetime) -> list[RunResult]:
        """Skips periods with a run since `as_of`, which has already queried the gate."""
        periods = [
            period
            for period in self._ledger.periods.list_periods_with_work()
            if not self._ledger.notices.has_run_since(period, as_of)
        ]
        return self._resume_periods(periods, Trigger.WEBHOOK)

    def _resume_periods(
        self, periods: list[Period], trigger: Trigger, *, allow_live: bool = True
    ) -> list[RunResult]:
        """The first failure is raised only after all `periods` have been processed."""
        results, failures = [], []
        for period in periods:
            if self._interrupt.is_set():
                break
            try:
                results.append(self.resume_period(Task(period, trigger, allow_live)))
            except BillonceError as failure:
                logger.error("%s failed: %s", period, failure)
                failures.append(failure)
        if failures:
            raise failures[0]
        return [result for result in results if result]

    @contextmanager
    def _record_chain_end(self, task: Task) -> Iterator[None]:
        if task.hops < MAX_HOPS:
            yield
            return
        ends_at = self._ledger.clock() + timedelta(seconds=self._get_remaining_seconds())
        self._ledger.periods.save_chain_deadline(task.period, ends_at)
        yield
        # After a failure `chain_ends_at` stays set. It is ignored once `_MARGIN_SECONDS` old.
        self._ledger.periods.save_chain_deadline(task.period, None)

    def _enqueue_after_chain_end(self, task: Task, ends_at: datetime) -> None:
        """Enqueue a run for `ends_at`.

        The lock holder is at the hop limit and cannot enqueue one.
        """
        seconds = (ends_at - self._ledger.clock()).total_seconds()
        if task.trigger in (Trigger.SWEEP, Trigger.CONTINUATION) and seconds > -_MARGIN_SECONDS:
            delay = max(0, round(seconds)) + WIND_DOWN_SECONDS
            self._enqueue_continuation(task, min(delay, _MAX_DELAY_SECONDS))

    def _notify_and_reconcile(self, task: Task) -> None:
        self.notifier.send_state_notice(task.period)
        self._reconcile_if_due(task)

    def _settle_only(self, task: Task) -> None:
        """For a period before `first_period`: charge nothing, and report the unpaid bills."""
        first = self._billing.rules.first_period
        opened = self._ledger.periods.get(task.period)
        if first is None or opened is None or opened.closed_at:
            return
        try:
            settle_without_billing(
                self._billing, task.period, lambda: self._get_remaining_seconds() > 0
            )
        finally:
            self.notifier.send_before_first_period_notice(opened, first)
        self._reconcile_if_due(task)

    def _reconcile_if_due(self, task: Task) -> None:
        if is_reconciliation_due(self._ledger, task.period):
            if not self._has_time_to_start():
                self._enqueue_continuation(task)
                return
            self._is_first_task = False
        billing = replace(self._billing, seconds_left=self._get_remaining_seconds)
        try:
            reconcile_and_notify(billing, task.period, self.notifier)
        except NeedsMoreTime:
            self._enqueue_continuation(task)

    def _get_remaining_seconds(self) -> float:
        return self._deadline - time.monotonic()

    def _has_time_to_start(self) -> bool:
        """Planning and a reconciliation's last step are uninterruptible, so neither starts late."""
        return self._is_first_task or 2 * self._get_remaining_seconds() >= self._total_seconds

    def _enqueue_continuation(self, task: Task, delay_seconds: int = 0) -> None:
        if task.hops >= MAX_HOPS:
            logger.info("%s is left to the sweep after %d hops.", task.period, task.hops)
            return
        continuation = replace(
            task, trigger=Trigger.CONTINUATION, customer_id=None, hops=task.hops + 1
        )
        self._outbox.enqueue_continuation(continuation, delay_seconds)
