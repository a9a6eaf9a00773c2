"""Monte Carlo's circuit breakers, run before a period's first payment."""

from collections.abc import Sequence
from datetime import timedelta

from billonce.billing.cancellation import StopSignal
from billonce.ledger.ledger import Ledger
from billonce.ledger.periods import OpenedPeriod
from billonce.model.alerts import BreakerState, DataMonitor
from billonce.model.errors import GateUnavailable
from billonce.model.result import Cause, RunStoppedError

# An older rule run has hung, or its result applies to stale data.
_RULE_RUN_TIMEOUT = timedelta(hours=1)
# If a rule is still running after these polls, the next run resumes from the period's `rule_runs`.
_MAX_POLLS = 5


def require_breakers_pass(
    ledger: Ledger,
    monitor: DataMonitor,
    opened: OpenedPeriod,
    stop_signal: StopSignal,
    poll_seconds: float,
) -> bool:
    """Raises `RunStoppedError` unless they pass. Returns whether there were any to run."""
    try:
        rule_runs = _resume_or_start_rule_runs(ledger, monitor, opened)
        if not rule_runs:
            return False
        state = _poll_breaker_state(monitor, rule_runs, stop_signal, poll_seconds)
    except GateUnavailable as error:
        raise RunStoppedError(Cause.GATE_UNAVAILABLE, str(error)) from error
    if state.outcome == "waiting":
        raise RunStoppedError(
            Cause.BREAKER_PENDING, "Monte Carlo's circuit breakers are still running."
        )
    # A result is valid for one run only, since the data may change before the next.
    ledger.periods.save_rule_runs(opened.period, None)
    if state.outcome != "passed":
        outcome_text = "was breached" if state.outcome == "breached" else "gave no verdict"
        raise RunStoppedError(
            Cause.BREAKER_FAILED, f"A circuit breaker {outcome_text}: {state.detail}"
        )
    return True


def _resume_or_start_rule_runs(
    ledger: Ledger, monitor: DataMonitor, opened: OpenedPeriod
) -> Sequence[str]:
    if opened.rule_runs and opened.breakers_started_at:
        if ledger.clock() - opened.breakers_started_at < _RULE_RUN_TIMEOUT:
            return opened.rule_runs
        ledger.periods.save_rule_runs(opened.period, None)
        if monitor.get_breaker_state(opened.rule_runs).outcome == "waiting":
            raise RunStoppedError(
                Cause.BREAKER_FAILED, "A circuit breaker gave no verdict within an hour."
            )
    rule_runs = monitor.start_breakers()
    if rule_runs:
        ledger.periods.save_rule_runs(opened.period, rule_runs)
    return rule_runs


def _poll_breaker_state(
    monitor: DataMonitor, rule_runs: Sequence[str], stop_signal: StopSignal, poll_seconds: float
) -> BreakerState:
    state = monitor.get_breaker_state(rule_runs)
    for _ in range(_MAX_POLLS - 1):
        if state.outcome != "waiting" or stop_signal.get_remaining_seconds() < 2 * poll_seconds:
            break
        stop_signal.sleep(poll_seconds)
        state = monitor.get_breaker_state(rule_runs)
    return state
