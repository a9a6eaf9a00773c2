"""All that can hold a run back before, and during, its payments."""

import os
import threading

import pytest

from billonce.billing.context import Trigger
from billonce.model.errors import BadInput
from billonce.model.result import Cause


@pytest.mark.parametrize("failure", ["unavailable", "errors", "partial"])
def test_the_gate_fails_closed(environment, failure):
    environment.add_approved_usage(2)
    environment.montecarlo.failure = failure
    assert environment.run_billing().cause is Cause.GATE_UNAVAILABLE
    assert environment.stripe.requests == []


def test_a_gate_that_is_not_set_up_opens_no_period(environment):
    environment.add_approved_usage(2)
    del environment.env["MCD_DEFAULT_API_ID"]
    with pytest.raises(BadInput, match="MCD_DEFAULT_API_ID"):
        environment.run_billing()
    environment.env["BILLONCE_GATE"] = "none"
    assert environment.run_sweep() == []
    assert environment.run_billing().status == "complete"


def test_an_alert_that_has_blocked_never_ages_out(environment):
    environment.add_approved_usage(2)
    alert = environment.montecarlo.open_alert()
    assert alert in environment.run_billing().reason
    environment.clock.advance(days=400)
    assert environment.run_billing().cause is Cause.INCIDENT


def test_a_waiver_passes_one_alert_until_it_ends(environment):
    environment.add_approved_usage({"a": 4900})
    stale, fresh = environment.montecarlo.open_alert(), environment.montecarlo.open_alert()
    environment.run_command("waive", alert_id=stale, until="2026-12-02", reason="Fixed in October.")
    reason = environment.run_billing().reason
    assert fresh in reason
    assert stale not in reason
    environment.montecarlo.resolve_alert(fresh)
    assert environment.run_billing().status == "complete"
    environment.clock.advance(days=2)
    assert environment.run_billing().cause is Cause.INCIDENT


def test_an_export_from_before_the_resolution_is_refused(environment, tmp_path):
    export = tmp_path / "usage.csv"
    export.write_text(
        "customer_id,stripe_customer_id,billing_period,amount_cents\na,cus_a,2026-11,90"
    )
    os.utime(export, (environment.clock().timestamp(),) * 2)
    environment.env["BILLONCE_USAGE"] = str(export)
    environment.approve_budget(90)
    alert = environment.montecarlo.open_alert()
    environment.run_billing()
    environment.clock.advance(hours=1)
    environment.montecarlo.resolve_alert(alert)
    assert environment.run_billing().cause is Cause.STALE_EXPORT

    os.utime(export, (environment.clock().timestamp() + 60,) * 2)
    environment.run_sweep()
    assert environment.get_paid_amounts() == {"a": 90}


def test_billing_waits_until_the_source_is_loaded(environment):
    owed = environment.add_approved_usage(2)
    environment.execute_sql(
        "CREATE TABLE loads AS SELECT timestamptz '2026-11-29 00:00Z' AS through"
    )
    environment.env["BILLONCE_READINESS_QUERY"] = "SELECT through FROM loads"
    assert environment.run_billing().cause is Cause.NOT_READY
    environment.execute_sql("UPDATE loads SET through = '2026-12-01 00:00Z'")
    environment.run_sweep()
    assert environment.get_paid_amounts() == owed


def test_a_slow_breaker_is_awaited_across_runs_and_a_breach_halts(environment):
    owed = environment.add_approved_usage(2)
    environment.env |= {"BILLONCE_CIRCUIT_BREAKERS": "fan_out", "BILLONCE_GATE_SECONDS": "0.01"}
    environment.montecarlo.add_breaker("fan_out", breaches=3, seconds=600)
    assert environment.run_billing().cause is Cause.BREAKER_PENDING
    environment.montecarlo.add_breaker("fan_out")
    environment.clock.advance(minutes=15)
    assert environment.run_sweep()[0].cause is Cause.BREAKER_FAILED
    assert environment.stripe.requests == []
    environment.run_sweep()
    assert environment.get_paid_amounts() == owed


def test_a_breaker_that_hangs_fails_closed(environment):
    environment.add_approved_usage(2)
    environment.env |= {"BILLONCE_CIRCUIT_BREAKERS": "fan_out", "BILLONCE_GATE_SECONDS": "0.01"}
    environment.montecarlo.add_breaker("fan_out", seconds=86_400)
    environment.run_billing()
    environment.clock.advance(hours=2)
    assert environment.run_billing().cause is Cause.BREAKER_FAILED


def test_a_pause_lets_no_further_attempt_begin(environment):
    owed = environment.add_approved_usage(20)
    environment.env["BILLONCE_WORKERS"] = "1"

    def pause_on_confirm(request):
        if (request.operation, request.customer) == ("intent.confirm", "cus_c0004"):
            environment.run_command("pause", reason="The prices look wrong.")

    environment.stripe.before_request = pause_on_confirm
    result = environment.run_billing()
    assert (result.cause, result.totals.counts["paid"]) == (Cause.PAUSED, 5)
    assert "The prices look wrong." in environment.run_sweep()[0].reason
    environment.run_command("resume", reason="They were right.")
    environment.run_sweep()
    assert environment.get_paid_amounts() == owed


def test_an_interrupted_run_records_what_is_in_flight(environment):
    environment.add_approved_usage(60)
    interrupt = threading.Event()
    environment.stripe.before_request = lambda r: (
        r.operation == "intent.confirm" and interrupt.set()
    )
    result = environment.run_billing(interrupt=interrupt)
    assert result.cause is Cause.INTERRUPTED
    assert 0 < result.totals.counts["paid"] == len(environment.get_paid_amounts()) < 60
    assert "confirming" not in result.totals.counts
    assert (
        environment.execute_sql("SELECT * FROM billonce_vault.keys WHERE revoked_at IS NULL") == []
    )


def test_a_run_with_no_time_left_starts_nothing_and_a_continuation_goes_on(environment):
    owed = environment.add_approved_usage(3)
    assert environment.run_billing(seconds=0).cause is Cause.OUT_OF_TIME
    assert environment.get_paid_amounts() == {}
    assert environment.run_billing(trigger=Trigger.CONTINUATION).status == "complete"
    assert environment.get_paid_amounts() == owed
