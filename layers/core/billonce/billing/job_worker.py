"""Collecting from one customer at a time, for a job whose period is already planned."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

from billonce.billing.cancellation import StopSignal, require_collection_allowed
from billonce.billing.dependencies import CollectionDependencies
from billonce.billing.job import Job, JobGate, SharedPace
from billonce.billing.refusals import HALT_AFTER, Refusal, has_accepted_attempts
from billonce.ledger.ledger import Ledger
from billonce.ledger.lock import LAPSE_SECONDS, HeldLock
from billonce.model.alerts import DataMonitor
from billonce.model.record import RETRYABLE, BillingRecord, State
from billonce.model.result import Cause, RunStoppedError
from billonce.model.rules import Rules
from billonce.services.stripe.failures import (
    StripeFailure,
    build_stop_if_fatal,
    build_unavailable_stop,
)
from billonce.services.stripe.gateway import Gateway, StripeConnection
from billonce.services.stripe.mode import ModeGuard

# A worker cannot recover from these, so the first occurrence stops the job for all workers.
_FATAL_CAUSES = (Cause.KEY_EXPIRED, Cause.KEY_REJECTED, Cause.SPEND_CAP)
# Long enough for the lock of an unresponsive holder to expire.
_LOCK_WAIT_SECONDS = LAPSE_SECONDS + 30
_LOCK_POLL_SECONDS = 0.25
# A whole-period run takes no customer's lock, so an attempt in flight may be its own.
_CONCURRENT_ATTEMPT_WAIT_SECONDS = 1
_MAX_ROUNDS = 3


class JobWorker:
    def __init__(
        self,
        ledger: Ledger,
        stripe: StripeConnection,
        monitor: DataMonitor | None,
        rules: Rules,
        job: Job,
    ) -> None:
        self._ledger = ledger
        self._job = job
        self._gate = JobGate(ledger, monitor, job, rules.gate_seconds)
        self._pace = SharedPace(ledger.jobs, rules.rate)
        self._mode = ModeGuard(ledger.periods.is_stripe_live(), allow_live=job.allow_live)
        gateway = Gateway(stripe, job, self._pace, self._mode)
        self._parts = CollectionDependencies(ledger, rules, job.period, gateway, self._gate)

    def bill_customer(self, customer_id: str) -> None:
        """Collect the amount due from `customer_id`, if any.

        Raises `RunStoppedError` if it stays unfinished.
        """
        try:
            self._bill_under_lock(customer_id)
        except (RunStoppedError, StripeFailure) as error:
            stop = (
                error
                if isinstance(error, RunStoppedError)
                else build_stop_if_fatal(error) or build_unavailable_stop(error)
            )
            if stop.cause in _FATAL_CAUSES:
                self._ledger.jobs.stop_job(self._job.id, stop)
            if stop.cause is Cause.SPEND_CAP:
                self._ledger.periods.reset_intent_cursor(self._job.period)
            raise stop from None

    def _bill_under_lock(self, customer_id: str) -> None:
        if not self._find_due_record(customer_id):
            return
        self._gate.require_alive()
        with self._lock_customer(customer_id) as lock:
            for round_number in range(_MAX_ROUNDS):
                record = self._find_due_record(customer_id)
                if record and (round_number or record.state is State.CONFIRMING):
                    time.sleep(_CONCURRENT_ATTEMPT_WAIT_SECONDS)
                    record = self._find_due_record(customer_id)
                if record is None:
                    return
                self._process_record(record, lock)
        if self._find_due_record(customer_id):
            raise RunStoppedError(Cause.UNKNOWN_OUTCOMES, "The payment has no outcome yet.")

    def _find_due_record(self, customer_id: str) -> BillingRecord | None:
        record = self._ledger.records.get(self._job.period, customer_id)
        if record is None or record.needs_plan:
            return None
        if record.state in RETRYABLE:
            return record if record.due_at and record.due_at <= self._ledger.clock() else None
        return record if record.state in (State.PLANNED, State.PREPARED, State.CONFIRMING) else None

    def _process_record(self, record: BillingRecord, lock: HeldLock) -> None:
        require_collection_allowed(self._ledger)
        self._pace.wait()
        if record.may_be_paid and record.state in (State.PREPARED, State.CONFIRMING):
            settled = self._parts.settler.settle_attempt(record)
            if settled is None or settled.state not in (State.PLANNED, State.PREPARED):
                return
            record = settled
        # Read after the record, so a later plan is either checked here or fails the record's
        # compare-and-set.
        totals = self._parts.require_approved_totals(self._job.budgets)
        self._gate.require_clear()
        namespace = self._ledger.periods.require_unclosed(record.period).namespace
        attempts = self._parts.build_attempt_runner(
            namespace, totals, StopSignal(lock, Event(), None)
        )
        attempts.collect_bill(record)
        for refusal in attempts.refusals.list_pending():
            if not (refusal.failure.blames_customer or has_accepted_attempts(totals)):
                self._raise_refusal(refusal)
        attempts.fail_refused_bills(attempts.refusals.list_pending())
        if self._mode.seen is not None:
            self._ledger.periods.save_stripe_mode(record.period, live=self._mode.seen)

    def _raise_refusal(self, refusal: Refusal) -> None:
        """A worker sees one customer, so only the ledger shows whether others were refused too."""
        prepared = self._ledger.records.iter_records(self._job.period, State.PREPARED)
        if sum(record.errors > 0 for record in prepared) >= HALT_AFTER:
            self._ledger.jobs.stop_job(self._job.id, refusal.as_stop())
        raise refusal.as_stop()

    @contextmanager
    def _lock_customer(self, customer_id: str) -> Iterator[HeldLock]:
        """Blocks, since a pipeline retries immediately and each retry would find the lock held."""
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while time.monotonic() < deadline:
            with self._ledger.try_lock(self._job.period, customer_id) as lock:
                if lock:
                    yield lock
                    return
            time.sleep(_LOCK_POLL_SECONDS)
        raise RunStoppedError(Cause.BUSY, "Another worker has this customer.")
