"""The schedule, a manual event, the sweep and the queue."""

import json
from datetime import timedelta

import pytest

from billonce.billing.invocation import MAX_HOPS, compute_work_seconds
from billonce.model.errors import BadInput
from billonce_sandbox.stripe import Fault
from tests.stack.conftest import load_sample_event

CONTINUATION = {"trigger": "continuation", "period": "2026-11", "hops": 1}


def list_runs(environment):
    return environment.execute_sql("SELECT trigger, actor FROM billonce.runs ORDER BY id")


def read_metric_values(capsys, name):
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines() if "_aws" in line]
    return [value for line in lines for value in line.get(name, [])]


def test_a_schedule_that_fires_a_month_late_or_twice_bills_its_own_month_once(environment, billing):
    owed = environment.add_approved_usage(3)
    environment.add_approved_usage(3, period="2026-12")
    environment.clock.advance(days=35)
    for _ in range(2):
        result = billing.schedule()
        assert (result["period"], result["status"]) == ("2026-11", "complete")
    assert environment.get_paid_amounts() == owed
    assert environment.get_paid_amounts("2026-12") == {}


def test_a_schedule_goes_by_utc_and_skips_a_month_before_the_first(environment, billing):
    environment.add_approved_usage(1)
    reply = billing({"trigger": "schedule", "scheduled_time": "2026-12-01T00:30:00+01:00"})
    assert reply["period"] == "2026-10"
    assert "before the first period" in reply["skipped"]
    assert environment.stripe.requests == []


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({}, "'period'"),
        ([], "JSON object"),
        ({"period": "November"}, "YYYY-MM"),
        ({"period": "2026-12"}, "has not ended"),
        ({"period": "2026-11", "customer": "c0000"}, "'customer'"),
        ({"period": "2026-11", "customer_id": ""}, "'customer_id'"),
        ({"period": "2026-11", "live": "false"}, "'live'"),
        ({"period": "2026-11", "customer_id": "c0000"}, "has not been opened"),
    ],
)
def test_a_bad_manual_event_is_refused_with_its_cause(environment, billing, event, cause):
    environment.add_approved_usage(1)
    error = billing(event)["error"]
    assert error["exit_status"] == 2
    assert cause in error["message"]
    assert environment.execute_sql("SELECT 1 FROM billonce.periods") == []


def test_a_schedule_with_no_usable_time_fails_loudly(billing):
    with pytest.raises(BadInput, match="scheduled_time"):
        billing({"trigger": "schedule", "scheduled_time": "<aws.scheduler.scheduled-time>"})


def test_a_live_key_is_refused_when_the_event_says_so_and_the_sweep_does_not_take_over(
    environment, billing, monkeypatch
):
    environment.add_approved_usage(1)
    monkeypatch.setenv("STRIPE_SECRET_KEY", "rk_live_neverSent")
    assert "--live" in billing({"period": "2026-11", "live": False})["error"]["message"]
    assert billing.run_sweep()["runs"] == []
    assert environment.stripe.requests == []


def test_a_retry_collects_from_its_customer_alone(environment, billing):
    environment.add_approved_usage(3)
    environment.run_billing(customer_ids=[])
    billing({"period": "2026-11", "customer_id": "c0001", "actor": "arn:ana"})
    assert environment.get_paid_amounts() == {"c0001": 4900}
    assert list_runs(environment)[-1] == ("retry", "arn:ana")


def test_a_run_out_of_time_is_continued_for_whoever_began_it(environment, billing, aws):
    owed = environment.add_approved_usage(3)
    result = billing({"period": "2026-11", "actor": "arn:ana", "live": False}, seconds=0)
    assert result["cause"] == "out_of_time"
    assert (messages := aws.receive_queued()) == [
        CONTINUATION | {"actor": "arn:ana", "live": False}
    ]
    assert aws.receive_notices() == {}

    assert billing.deliver(*messages, *messages) == []
    assert environment.get_paid_amounts() == owed
    assert list_runs(environment) == [("manual", "arn:ana"), ("continuation", "arn:ana")]
    assert aws.count_queued() == 0


def test_a_chain_ends_itself_and_the_sweep_goes_on(environment, billing, aws):
    owed = environment.add_approved_usage(2)
    billing.schedule(seconds=0)
    hops = []
    while messages := aws.receive_queued():
        hops += [message["hops"] for message in messages]
        billing.deliver(*messages, seconds=0)
    assert hops == list(range(1, MAX_HOPS + 1))
    assert [result["status"] for result in billing.run_sweep()["runs"]] == ["complete"]
    assert environment.get_paid_amounts() == owed


@pytest.mark.parametrize(("remaining", "working"), [(900, 780), (300, 200), (9, 6)])
def test_a_run_leaves_a_margin_that_suits_the_timeout(remaining, working):
    assert compute_work_seconds(remaining) == working


def test_a_sweep_short_of_time_hands_later_periods_to_the_queue(environment, billing, aws):
    environment.clock.advance(days=31)
    for period in ("2026-11", "2026-12"):
        environment.add_approved_usage(1, period=period)
        environment.run_billing(period, seconds=0)
    assert len(billing.run_sweep(seconds=0)["runs"]) == 1
    assert sorted(message["period"] for message in aws.receive_queued()) == ["2026-11", "2026-12"]


def test_only_the_bad_messages_of_a_batch_fail(environment, billing):
    owed = environment.add_approved_usage(2)
    environment.run_billing(seconds=0)
    assert billing.deliver("text", CONTINUATION, CONTINUATION | {"period": "soon"}) == [0, 2]
    assert environment.get_paid_amounts() == owed


def test_neither_the_queue_nor_the_sweep_opens_a_period(environment, billing):
    environment.add_approved_usage(1)
    billing(load_sample_event("continuation"))
    billing.deliver({"trigger": "webhook", "as_of": environment.clock().isoformat()})
    billing.run_sweep()
    assert environment.execute_sql("SELECT 1 FROM billonce.periods") == []


def test_an_idle_sweep_calls_no_outside_service(environment, billing, capsys):
    environment.add_approved_usage(2)
    billing(load_sample_event("manual"))
    calls = len(environment.stripe.requests), len(environment.montecarlo.requests)
    keys = environment.execute_sql("SELECT id FROM billonce_vault.keys")
    assert billing.run_sweep() == {"runs": [], "overdue": []}
    assert (len(environment.stripe.requests), len(environment.montecarlo.requests)) == calls
    assert environment.execute_sql("SELECT id FROM billonce_vault.keys") == keys
    assert read_metric_values(capsys, "Sweeps") == [1]


def test_one_broken_period_does_not_keep_the_sweep_from_the_next(
    environment, billing, tmp_path, monkeypatch
):
    environment.clock.advance(days=31)
    for period in ("2026-11", "2026-12"):
        environment.approve_budget(700, period)
        environment.run_billing(period, seconds=0)
    (tmp_path / "2026-11.csv").write_text("wrong,columns\n1,2\n")
    (tmp_path / "2026-12.csv").write_text(
        "customer_id,stripe_customer_id,billing_period,amount_cents\nc1,cus_c1,2026-12,700\n"
    )
    monkeypatch.setenv("BILLONCE_USAGE", f"{tmp_path}/{{period}}.csv")
    with pytest.raises(BadInput):
        billing.run_sweep()
    assert environment.get_paid_amounts("2026-12") == {"c1": 700}


def test_the_sweep_measures_the_oldest_unknown_outcome_and_settles_it(environment, billing, capsys):
    owed = environment.add_approved_usage(1)
    environment.stripe.inject_fault(Fault("lost_reply", times=None))
    environment.stripe.inject_fault(Fault("unavailable", operation="intent.retrieve", times=None))
    assert environment.run_billing().totals.counts == {"confirming": 1}
    environment.stripe.clear_faults()
    environment.clock.advance(hours=2)
    billing.run_sweep()
    billing.run_sweep()
    assert read_metric_values(capsys, "OldestUnknownOutcome") == [
        timedelta(hours=2).total_seconds(),
        0,
    ]
    assert environment.get_paid_amounts() == owed
