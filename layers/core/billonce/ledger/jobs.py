"""State shared by a pipeline job's workers: the gate result and the rate limit."""

from collections.abc import Mapping
from dataclasses import dataclass
from uuid import UUID, uuid4

from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.model.period import Period
from billonce.model.result import Cause, RunStoppedError

_sql = load_ledger_queries("jobs")


@dataclass(frozen=True)
class JobStatus:
    stop: RunStoppedError | None
    asked_seconds_ago: float
    cleared_seconds_ago: float


class Jobs(Repository):
    def get_database_incarnation(self) -> str:
        return str(self._run_query(_sql.get_database_incarnation))

    def create_job(self, period: Period, incarnation: str) -> UUID:
        job_id = uuid4()
        self._run_query(_sql.create_job, job_id=str(job_id), period=period, incarnation=incarnation)
        return job_id

    def get_status(self, job_id: UUID) -> JobStatus | None:
        """`None` if this is not the database that the job was prepared on."""
        row = self._run_query(_sql.get_status, job_id=str(job_id))
        if row is None:
            return None
        stop = RunStoppedError(Cause(row.cause), row.reason) if row.cause else None
        return JobStatus(stop, row.asked_seconds_ago, row.cleared_seconds_ago)

    def claim_gate_check(self, job_id: UUID, interval_seconds: float) -> bool:
        """True for one worker in each interval."""
        return bool(
            self._run_query(_sql.claim_gate_check, job_id=str(job_id), seconds=interval_seconds)
        )

    def mark_gate_clear(self, job_id: UUID) -> None:
        self._run_query(_sql.mark_gate_clear, job_id=str(job_id))

    def stop_job(self, job_id: UUID, stop: RunStoppedError) -> None:
        self._run_query(
            _sql.stop_job, job_id=str(job_id), cause=stop.cause.value, reason=stop.reason
        )

    def reserve_rate_slot(self, seconds: float) -> float:
        """Reserve the next rate-limit slot, `seconds` long. Return the delay until it starts."""
        return max(0.0, float(self._run_query(_sql.reserve_rate_slot, seconds=seconds)))

    def delay_rate_slots(self, seconds: float) -> None:
        self._run_query(_sql.delay_rate_slots, seconds=seconds)

    def get_manifest_totals(self, period: Period) -> dict[str, int]:
        """Return the totals that a manifest last approved for `period`, by currency."""
        rows = self._run_query(_sql.get_manifest_totals, period=period)
        return {row.currency: row.amount_cents for row in rows}

    def save_manifest_totals(self, period: Period, totals: Mapping[str, int]) -> None:
        for currency, cents in totals.items():
            self._run_query(
                _sql.save_manifest_total,
                period=period,
                currency=currency.lower(),
                amount_cents=cents,
            )
