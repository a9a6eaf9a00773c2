"""How a run ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from billonce.model.advice import Advice
from billonce.model.period import Period
from billonce.model.record import AWAITED
from billonce.model.results.runs import RunSummary, build_currency_totals
from billonce.model.suggested_commands import REASON, build_command
from billonce.model.totals import Totals


class Status(StrEnum):
    COMPLETE = "complete"
    INCOMPLETE = "incomplete"
    HALTED = "halted"
    NEEDS_APPROVAL = "needs_approval"
    BUSY = "busy"


class Cause(StrEnum):
    """Why a run is not complete, as a machine-readable code."""

    BUSY = "busy"
    NEEDS_APPROVAL = "needs_approval"
    HOLDS = "holds"
    UNKNOWN_OUTCOMES = "unknown_outcomes"
    UNFINISHED = "unfinished"
    OUT_OF_TIME = "out_of_time"
    INTERRUPTED = "interrupted"
    LOCK_LOST = "lock_lost"
    PAUSED = "paused"
    LEDGER_HALTED = "ledger_halted"
    CLOSED_IN_VAULT = "closed_in_vault"
    INCIDENT = "incident"
    GATE_UNAVAILABLE = "gate_unavailable"
    BREAKER_PENDING = "breaker_pending"
    BREAKER_FAILED = "breaker_failed"
    NOT_READY = "not_ready"
    NO_USAGE = "no_usage"
    STALE_EXPORT = "stale_export"
    SPEND_CAP = "spend_cap"
    VAULT_UNAVAILABLE = "vault_unavailable"
    KEY_EXPIRED = "key_expired"
    KEY_REJECTED = "key_rejected"
    STRIPE_UNAVAILABLE = "stripe_unavailable"
    STRIPE_REFUSED = "stripe_refused"
    ERROR = "error"


_INCOMPLETE = (
    Cause.HOLDS,
    Cause.UNKNOWN_OUTCOMES,
    Cause.UNFINISHED,
    Cause.OUT_OF_TIME,
    Cause.INTERRUPTED,
    Cause.LOCK_LOST,
)
# Any other cause halts the run.
_STATUSES = {
    Cause.BUSY: Status.BUSY,
    Cause.NEEDS_APPROVAL: Status.NEEDS_APPROVAL,
    **dict.fromkeys(_INCOMPLETE, Status.INCOMPLETE),
}


def _build_next_steps(period: Period) -> dict[Cause, Advice]:
    run = Advice("run ", build_command("run", period), ".")
    status = build_command("status", period)
    doctor = Advice("Find the fault with ", build_command("doctor"), ", then ", run)
    resume_advice = Advice("To go on, ", run)
    return {
        Cause.BUSY: Advice("Follow it with ", status, "."),
        Cause.NEEDS_APPROVAL: Advice(
            Advice("Review ", build_command("plan", period), "."),
            Advice(" If it is right, run ", build_command("approve", period), "."),
        ),
        Cause.HOLDS: Advice("See each hold and its remedy with ", status, "."),
        Cause.UNKNOWN_OUTCOMES: Advice("To settle them, ", run),
        Cause.UNFINISHED: Advice("See why with ", status, ", then ", run),
        Cause.OUT_OF_TIME: resume_advice,
        Cause.INTERRUPTED: resume_advice,
        Cause.LOCK_LOST: resume_advice,
        Cause.PAUSED: Advice("To go on, run ", build_command("resume", None, *REASON), "."),
        Cause.LEDGER_HALTED: Advice(
            "For the command that resumes, run ", build_command("status"), "."
        ),
        Cause.CLOSED_IN_VAULT: Advice("Repeat ", build_command("close", period, *REASON), "."),
        Cause.INCIDENT: Advice(
            Advice("Fix the data and resolve the alert in Monte Carlo, then ", run),
            " If it is stale, run ",
            build_command("waive", None, "ALERT", "--until", "DATE", *REASON),
            ".",
        ),
        Cause.GATE_UNAVAILABLE: doctor,
        Cause.BREAKER_PENDING: Advice("In a few minutes, ", run),
        Cause.BREAKER_FAILED: Advice("Fix the data or the rule, then ", run),
        Cause.NOT_READY: Advice("When the usage is loaded, ", run),
        Cause.NO_USAGE: Advice("Load the month's usage, then ", run),
        Cause.STALE_EXPORT: Advice("Export the usage again, then ", run),
        Cause.SPEND_CAP: Advice(
            Advice("See what used the budget with ", build_command("reconcile", period), "."),
            " To raise it, run ",
            build_command("approve", period, "--expected-total", "CENTS"),
            ".",
        ),
        Cause.VAULT_UNAVAILABLE: doctor,
        Cause.KEY_EXPIRED: Advice("For a new key, ", run),
        Cause.KEY_REJECTED: doctor,
        Cause.STRIPE_UNAVAILABLE: doctor,
        Cause.STRIPE_REFUSED: Advice("Fix what Stripe names, then ", run),
        Cause.ERROR: doctor,
    }


class RunStoppedError(Exception):
    """Stops a run from starting new work. In-flight payments are still recorded."""

    def __init__(self, cause: Cause, reason: str) -> None:
        super().__init__(reason)
        self.cause = cause
        self.reason = reason


def get_run_status(cause: Cause | None) -> Status:
    return _STATUSES.get(cause, Status.HALTED) if cause else Status.COMPLETE


def get_next_step(cause: Cause | None, period: Period) -> Advice | None:
    return _build_next_steps(period)[cause] if cause else None


@dataclass(frozen=True)
class RunResult:
    period: Period
    totals: Totals
    cause: Cause | None = None
    reason: str | None = None
    warnings: Sequence[str] = ()
    # The period had never been complete before this run.
    newly_complete: bool = False

    @property
    def status(self) -> Status:
        return get_run_status(self.cause)

    @property
    def next_step(self) -> Advice | None:
        return get_next_step(self.cause, self.period)

    def as_result(self) -> RunSummary:
        summary = RunSummary(
            period=str(self.period),
            status=self.status.value,
            reason=self.reason,
            counts=self.totals.counts,
            totals=build_currency_totals(self.totals),
            cause=self.cause.value if self.cause else None,
            next_step=self.next_step,
            warnings=list(self.warnings),
        )
        awaited = {
            state.value: sums for state in AWAITED if (sums := self.totals.sum_by_currency(state))
        }
        return summary.model_copy(update=awaited)

    def as_dict(self) -> dict[str, Any]:
        return self.as_result().as_dict()
