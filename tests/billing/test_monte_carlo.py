"""Whole runs: when the circuit breakers are run, and alerts that hide a breach."""

import pytest

from billonce.model.result import Cause


@pytest.fixture
def starts(environment):
    """Turns a breaker on. Counts the times that it was started."""
    environment.env |= {"BILLONCE_CIRCUIT_BREAKERS": "fan_out", "BILLONCE_GATE_SECONDS": "0.01"}
    environment.montecarlo.add_breaker("fan_out")
    return lambda: environment.montecarlo.requests.count("StartBreaker")


def test_breakers_wait_for_the_approval_and_then_judge_the_month(environment, starts):
    environment.add_usage({"a": 4900})
    environment.montecarlo.add_breaker("fan_out", breaches=1)
    causes = [environment.run_billing().cause]
    for _ in range(3):
        environment.clock.advance(hours=3)
        causes += [result.cause for result in environment.run_sweep()]
    assert (set(causes), starts()) == ({Cause.NEEDS_APPROVAL}, 0)

    environment.approve_budget(4900)
    assert environment.run_sweep()[0].cause is Cause.BREAKER_FAILED
    assert environment.get_paid_amounts() == {}
    environment.montecarlo.add_breaker("fan_out")
    environment.run_sweep()
    assert (environment.get_paid_amounts(), starts()) == ({"a": 4900}, 2)


def test_breakers_wait_while_every_bill_is_held(environment, starts):
    environment.add_usage({"a": None})
    assert environment.run_billing().cause is environment.run_billing().cause is Cause.HOLDS
    assert starts() == 0


def test_breakers_wait_for_the_usage(environment, starts):
    environment.add_usage({"a": 4900}, "2026-10")
    assert environment.run_billing().cause is Cause.NO_USAGE
    assert starts() == 0


def test_what_is_billed_was_read_after_the_breakers_passed(environment, starts, monkeypatch):
    environment.add_approved_usage({"a": 4900})
    environment.restate_usage("a", 5000)
    answer = environment.montecarlo._execute_query

    def restate_before_breaker_starts(query, variables):
        if "StartBreaker" in query:
            environment.restate_usage("a", 4900)
        return answer(query, variables)

    monkeypatch.setattr(environment.montecarlo, "_execute_query", restate_before_breaker_starts)
    assert environment.run_billing().status == "complete"
    assert (environment.get_paid_amounts(), starts()) == ({"a": 4900}, 1)


def test_a_hold_that_is_released_during_a_run_still_meets_the_breakers(environment, starts):
    environment.add_usage({"a": None})
    environment.approve_budget(4900)
    environment.montecarlo.add_breaker("fan_out", breaches=1)

    def release_during_catch_up(progress):
        if progress.step == "catching up":
            environment.run_action(
                "release", customer_id="a", amount_cents=4900, reason="Agreed by phone."
            )

    assert (
        environment.run_billing(on_progress=release_during_catch_up).cause is Cause.BREAKER_FAILED
    )
    assert environment.get_paid_amounts() == {}


def test_a_breach_that_joins_a_resolved_alert_stops_payments(environment):
    owed = environment.add_approved_usage(2)
    alert = environment.montecarlo.record_breach()
    assert environment.run_billing().cause is Cause.INCIDENT
    environment.clock.advance(hours=1)
    environment.montecarlo.resolve_alert(alert)
    environment.clock.advance(minutes=5)
    assert environment.montecarlo.record_breach() == alert
    (result,) = environment.run_sweep()
    assert (result.cause, environment.get_paid_amounts()) == (Cause.INCIDENT, {})
    assert "set its status again" in result.reason

    environment.clock.advance(minutes=5)
    environment.montecarlo.resolve_alert(alert)
    environment.run_sweep()
    assert environment.get_paid_amounts() == owed


def test_a_refused_window_is_named_and_a_shorter_lookback_bills(environment):
    owed = environment.add_approved_usage(2)
    environment.montecarlo.set_max_lookback(days=61)
    result = environment.run_billing()
    assert result.cause is Cause.GATE_UNAVAILABLE
    assert "180 days old" in result.reason
    environment.env["BILLONCE_ALERT_LOOKBACK_DAYS"] = "58"
    environment.run_sweep()
    assert environment.get_paid_amounts() == owed
