import json

import pytest

from billonce.model.errors import GateUnavailable
from billonce.services.montecarlo.breakers import evaluate_breaker_jobs
from billonce.services.montecarlo.replies import JobNode


def test_rules_are_named_three_ways_and_pass_when_the_slowest_has(mc, watching, clock):
    by_uuid = mc.add_breaker("volume")
    mc.add_breaker("freshness", seconds=600)
    mc.add_breaker("odd:name")
    mc.add_breaker("fan_out", namespace="billonce")
    mc.add_breaker("fan_out", namespace="other", breaches=1)
    rules = [by_uuid, "freshness", ":odd:name", "billonce:fan_out"]
    jobs = watching(breaker_rules=rules).start_breakers()
    assert len(jobs) == 4
    later_run = watching(breaker_rules=rules)
    assert later_run.get_breaker_state(jobs).outcome == "waiting"
    clock.advance(seconds=600)
    assert later_run.get_breaker_state(jobs).outcome == "passed"


def test_a_breach_waits_for_no_other_rule_and_only_a_new_job_clears_it(mc, watching):
    mc.add_breaker("slow", seconds=600)
    mc.add_breaker("fan_out", breaches=3)
    monitor = watching(breaker_rules=["slow", "fan_out"])
    jobs = monitor.start_breakers()
    mc.add_breaker("slow")
    mc.add_breaker("fan_out")
    state = monitor.get_breaker_state(jobs)
    assert (state.outcome, state.detail) == ("breached", f"job {jobs[1]} found 3 breaches")
    assert monitor.get_breaker_state(monitor.start_breakers()).outcome == "passed"


def test_a_rule_that_fails_gives_its_cause(mc, watching):
    mc.add_breaker("fan_out", error="permission denied")
    monitor = watching(breaker_rules=["fan_out"])
    state = monitor.get_breaker_state(monitor.start_breakers())
    assert state.outcome == "error"
    assert "permission denied" in state.detail


def test_an_unknown_rule_is_named(watching):
    with pytest.raises(GateUnavailable, match=r"breaker typo did not start.*not found"):
        watching(breaker_rules=["typo"]).start_breakers()


def test_no_jobs_pass_only_if_there_are_no_rules(watching):
    assert watching().get_breaker_state(watching().start_breakers()).outcome == "passed"
    assert watching(breaker_rules=["fan_out"]).get_breaker_state([]).outcome == "error"


def build_breach_log(*values):
    return json.dumps([*({"payload": {"breach_count": value}} for value in values), {"stage": 9}])


@pytest.mark.parametrize(
    ("status", "log", "outcome"),
    [
        ("PROCESSING_COMPLETE", build_breach_log(2, 0), "passed"),
        ("PROCESSING_COMPLETE", build_breach_log(0, 2), "breached"),
        ("EXECUTING_COMPLETE", build_breach_log(0), "waiting"),
        ("A_NEW_STATUS", build_breach_log(0), "waiting"),
        ("HAS_ERROR", build_breach_log(0), "error"),
        ("PROCESSING_COMPLETE", '[{"payload": {"breach_count": 0, "error": "x"}}]', "error"),
        *(
            ("PROCESSING_COMPLETE", build_breach_log(odd), "error")
            for odd in (None, False, "0", -1)
        ),
        *(("PROCESSING_COMPLETE", odd, "error") for odd in (None, "{", "7", '[{"payload": 1}]')),
    ],
)
def test_only_a_complete_job_with_a_count_of_zero_passes(status, log, outcome):
    job = JobNode(jobExecutionUuid="a", status=status, log=log)
    assert evaluate_breaker_jobs(["a"], [job]).outcome == outcome
    assert evaluate_breaker_jobs(["a", "not reported yet"], [job]).outcome != "passed"
