"""What the sweep does in the weeks after the first pass."""

from billonce.billing.context import Trigger
from billonce.billing.settle import Settler
from billonce.model.period import Period
from billonce_sandbox.stripe import Fault


def run_daily_sweeps(environment, days):
    for _ in range(days):
        environment.clock.advance(days=1)
        environment.run_sweep()


def list_charge_day_offsets(environment):
    charges = environment.stripe.list_charges()
    return [(charge.created - charges[0].created) // 86_400 for charge in charges]


def test_a_soft_decline_is_retried_on_one_intent_after_2_5_and_7_days(environment):
    environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.add_approved_usage({"a": 4900})
    result = environment.run_billing()
    assert (result.status, result.totals.counts) == ("complete", {"declined": 1})
    run_daily_sweeps(environment, 16)
    assert list_charge_day_offsets(environment) == [0, 2, 7, 14]
    assert [intent.status for intent in environment.stripe.list_intents()] == ["canceled"]
    assert (environment.read_record("a").state, environment.read_record("a").reason) == (
        "failed",
        "insufficient_funds",
    )


def test_a_pending_debit_gets_no_new_attempt(environment):
    environment.stripe.debit_days = 14.5
    environment.stripe.add_customer("cus_a", "bank_debit")
    environment.add_approved_usage({"a": 4900})
    assert environment.run_billing().status == "complete"
    asked_monte_carlo = len(environment.montecarlo.requests)
    run_daily_sweeps(environment, 14)
    assert len(environment.montecarlo.requests) == asked_monte_carlo
    assert environment.run_billing().totals.counts == {"processing": 1}
    run_daily_sweeps(environment, 1)
    assert environment.read_record("a").state == "paid"
    assert len(environment.list_requests("intent.confirm")) == 1


def test_attempts_stop_at_the_limit_and_a_stolen_card_is_tried_once(environment):
    environment.stripe.add_customer("cus_debit", "bank_debit_fails")
    environment.stripe.add_customer("cus_stolen", "stolen_card")
    environment.add_approved_usage({"debit": 4900, "stolen": 4900}, "2026-10")
    environment.run_billing("2026-10")
    run_daily_sweeps(environment, 40)
    assert len(environment.list_requests("intent.confirm", "debit")) == 3
    assert environment.read_record("debit", "2026-10").state == "failed"

    environment.add_approved_usage({"stolen": 4900})
    environment.run_billing()
    environment.run_command("retry", customer_id="stolen")
    environment.run_sweep()
    assert len(environment.list_requests("intent.confirm", "stolen")) == 1


def test_a_customer_who_adds_or_replaces_a_method_is_tried_again(environment):
    for name, method in {"none": None, "stolen": "stolen_card", "soft": "do_not_honor"}.items():
        environment.stripe.add_customer(f"cus_{name}", method)
    owed = environment.add_approved_usage({"none": 100, "stolen": 200, "soft": 300})
    environment.run_billing()
    for name in owed:
        environment.stripe.set_method(f"cus_{name}")
    run_daily_sweeps(environment, 1)
    assert environment.get_paid_amounts() == owed


def test_retry_tries_one_customer_now(environment):
    methods = [
        environment.stripe.add_customer(f"cus_{name}", "insufficient_funds") for name in "ab"
    ]
    environment.add_approved_usage({"a": 4900, "b": 4900})
    environment.run_billing()
    for method in methods:
        environment.stripe.set_behaviour(method, "ok")
    assert environment.run_command("retry", customer_id="a")["period"] == "2026-11"
    environment.run_billing(trigger=Trigger.RETRY, customer_ids=["a"])
    assert environment.get_paid_amounts() == {"a": 4900}


def test_no_retry_starts_during_an_incident(environment):
    method = environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    environment.stripe.set_behaviour(method, "ok")
    alert = environment.montecarlo.open_alert()
    run_daily_sweeps(environment, 3)
    assert environment.get_paid_amounts() == {}
    environment.montecarlo.resolve_alert(alert)
    environment.run_sweep()
    assert environment.get_paid_amounts() == {"a": 4900}


def test_news_of_a_decline_that_arrives_after_the_success_changes_nothing(environment):
    method = environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    with (
        environment.open_app() as app,
        app.billing.open_gateway(Period(2026, 11), "late") as gateway,
    ):
        seen = app.ledger.records.get(Period(2026, 11), "a")
        old_news = gateway.retrieve_intent(seen.intent_id)
        environment.stripe.set_behaviour(method, "ok")
        environment.run_command("retry", customer_id="a")
        environment.run_billing()
        settler = Settler(app.ledger, gateway, app.rules.retry_waits)
        assert settler.apply_intent(seen, old_news, old_news.decline).state == "paid"
    run_daily_sweeps(environment, 8)
    assert environment.get_paid_amounts() == {"a": 4900}
    assert len(environment.list_requests("intent.confirm")) == 2


def test_a_decline_whose_reply_is_lost_counts_once(environment):
    environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.add_approved_usage({"a": 4900})
    environment.stripe.inject_fault(Fault("lost_reply", times=4))
    environment.run_billing()
    environment.run_billing()
    assert list(environment.read_record("a").declines.values()) == [1]
    assert len(environment.stripe.list_charges()) == 1


def test_0_is_not_requested_49_is_carried_once_and_50_is_paid(environment):
    environment.add_usage({"zero": 0, "small": 49, "gone": 30, "least": 50}, "2026-09")
    environment.approve_budget(50, "2026-09")
    assert environment.run_billing("2026-09").totals.counts == {"zero": 1, "carried": 2, "paid": 1}
    assert {request.customer for request in environment.stripe.requests} == {None, "cus_least"}

    environment.add_usage({"small": 49}, "2026-10")
    environment.approve_budget(98, "2026-10")
    for _ in range(2):
        assert environment.run_billing("2026-10").totals.counts == {"paid": 1, "carried": 1}
    assert environment.get_paid_amounts("2026-10") == {"small": 98}

    environment.add_usage({"small": 60, "gone": 20})
    environment.approve_budget(110)
    environment.run_billing()
    assert environment.get_paid_amounts() == {"small": 60, "gone": 50}


def test_an_idle_sweep_calls_no_outside_service(environment):
    environment.add_approved_usage(2)
    environment.run_billing()
    calls = len(environment.stripe.requests), len(environment.montecarlo.requests)
    run_daily_sweeps(environment, 2)
    assert (len(environment.stripe.requests), len(environment.montecarlo.requests)) == calls
