"""A pipeline job: a run spread over processes, which share its key, rate and gate."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from pydantic import SecretStr

from billonce.billing.gate import Gate
from billonce.ledger.jobs import Jobs, JobStatus
from billonce.ledger.ledger import Ledger
from billonce.model.alerts import DataMonitor
from billonce.model.period import Period
from billonce.model.result import Cause, RunStoppedError
from billonce.model.rules import Invoicing
from billonce.model.vault import Budget

_POLL_SECONDS = 0.1
# Backoff for all workers after any of them receives a 429.
_BACK_OFF_SECONDS = 0.5


@dataclass(frozen=True)
class Job:
    """A worker's complete input. It is also the worker's `KeySource`."""

    id: UUID
    period: Period
    vault_key: SecretStr
    expires_at: datetime
    budgets: Mapping[str, Budget]
    allow_live: bool
    # The settings that the plan used. `None` in a job file from an earlier version.
    invoicing: Invoicing | None = None

    def get_secret(self) -> SecretStr:
        return self.vault_key

    def renew_key(self, expired: SecretStr) -> None:
        raise RunStoppedError(Cause.KEY_EXPIRED, "The job's vault key has expired.")


class SharedPace:
    def __init__(self, jobs: Jobs, per_second: float) -> None:
        self._jobs = jobs
        self._slot_seconds = 1 / per_second

    def wait(self) -> None:
        time.sleep(self._jobs.reserve_rate_slot(self._slot_seconds))

    def slow_down(self) -> None:
        self._jobs.delay_rate_slots(_BACK_OFF_SECONDS)


class JobGate(Gate):
    """One worker queries for all, since a query per customer would exhaust the daily quota.

    An incident closes it for the rest of the job, even once resolved: the plan may contain bad
    data.
    """

    def __init__(
        self, ledger: Ledger, monitor: DataMonitor | None, job: Job, interval_seconds: float
    ) -> None:
        # With an interval of 0, the base class queries the monitor on every call.
        super().__init__(ledger, monitor, job.period, 0)
        self._job = job
        self._shared_interval = interval_seconds

    def require_alive(self) -> JobStatus:
        """Raise `RunStoppedError` if the job has ended permanently."""
        status = self._ledger.jobs.get_status(self._job.id)
        if status is None:
            raise RunStoppedError(
                Cause.LOCK_LOST,
                "The database has restarted or been restored since this job caught up with Stripe.",
            )
        if status.stop and status.stop.cause is not Cause.GATE_UNAVAILABLE:
            raise status.stop
        return status

    def require_clear(self) -> None:
        jobs, interval = self._ledger.jobs, self._shared_interval
        while True:
            status = self.require_alive()
            if status.asked_seconds_ago >= interval and jobs.claim_gate_check(
                self._job.id, interval
            ):
                self._refresh_shared_gate()
                return
            if status.stop:
                raise status.stop
            if status.cleared_seconds_ago < 2 * interval:
                return
            time.sleep(_POLL_SECONDS)

    def _refresh_shared_gate(self) -> None:
        try:
            super().require_clear()
        except RunStoppedError as stop:
            self._ledger.jobs.stop_job(self._job.id, stop)
            raise
        self._ledger.jobs.mark_gate_clear(self._job.id)
        # Every worker reads the totals, and no other process compacts them during a job.
        self._ledger.records.compact_totals(self._job.period)
