"""What an operator can do to a period, and what is refused."""

import pytest

from billonce.billing.context import Trigger
from billonce.model.errors import BadInput, Refused
from billonce_sandbox.stripe import Fault
from tests.environment import PERIOD


def test_a_release_at_a_stated_amount_is_billed_and_audited(environment):
    environment.add_approved_usage({"a": 4900, "b": 4900})
    environment.add_usage({"a": 5900})
    environment.run_billing()
    with pytest.raises(Refused, match="--amount"):
        environment.run_action("release", customer_id="a")
    environment.run_action("release", customer_id="a", amount_cents=5000)
    assert environment.run_sweep()[0].status == "complete"
    assert environment.get_paid_amounts() == {"a": 5000, "b": 4900}
    [entry] = environment.execute_sql("SELECT * FROM billonce.audit_log WHERE action = 'release'")
    assert (entry.actor, entry.detail, entry.amount_cents) == (
        "test",
        "Checked. (--amount 5000)",
        5000,
    )


def test_a_release_of_all_jumps_lapses_for_rows_that_change(environment):
    environment.add_approved_usage({"a": 3_000, "b": 3_000, "steady": 900_000}, "2026-10")
    environment.run_billing("2026-10")
    environment.add_usage({"a": 15_000, "b": 15_000, "steady": 900_000})
    environment.run_billing()
    assert environment.run_action("release", hold="jump")["released"] == 2
    environment.restate_usage("b", 60_000)
    environment.run_billing()
    assert environment.get_paid_amounts() == {"a": 15_000, "steady": 900_000}
    assert environment.read_record("b").reason == "jump"


def test_an_earlier_charge_must_be_named_to_be_passed_over(environment):
    charge = environment.stripe.add_charge("cus_a", 100, description="Billing for 2026-11")
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    with pytest.raises(Refused, match="--unrelated-charge"):
        environment.run_action("release", customer_id="a")
    with pytest.raises(Refused, match="not a charge"):
        environment.run_action("release", customer_id="a", unrelated_charge="ch_other")
    assert environment.read_record("a").state == "held"
    environment.run_action("release", customer_id="a", unrelated_charge=charge)
    environment.run_billing()
    assert environment.get_paid_amounts() == {"a": 4900}


def test_a_void_cancels_the_intent_and_ends_the_retries(environment):
    method = environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    assert (
        environment.run_action("void", customer_id="a", paid_elsewhere=True)["reason"]
        == "paid_elsewhere"
    )
    environment.stripe.set_behaviour(method, "ok")
    environment.clock.advance(days=3)
    assert environment.run_billing().totals.counts == {"void": 1}
    assert [intent.status for intent in environment.stripe.list_intents()] == ["canceled"]


def test_a_void_that_finds_a_payment_records_it_instead(environment):
    environment.add_approved_usage({"a": 4900})
    environment.stripe.inject_fault(Fault("stored_500_late_effect"))
    environment.run_billing()
    environment.clock.advance(hours=2)
    with pytest.raises(Refused, match="is paid"):
        environment.run_action("void", customer_id="a")
    assert environment.read_record("a").state == "paid"


def test_drift_is_adjusted_once_and_a_large_credit_carries_on(environment):
    environment.add_approved_usage({"up": 1_000, "down": 9_000}, "2026-09")
    environment.run_billing("2026-09")
    environment.restate_usage("up", 1_500, "2026-09")
    environment.restate_usage("down", 2_000, "2026-09")
    assert environment.adjust_from_drift("2026-09")["totals"] == {"usd": -6_500}
    assert environment.adjust_from_drift("2026-09")["count"] == 0

    for period, total in (("2026-10", 1_500), ("2026-11", 4_000)):
        environment.add_usage({"up": 1_000, "down": 5_000}, period)
        environment.approve_budget(total, period)
        environment.run_billing(period)
    assert environment.get_paid_amounts("2026-10") == {"up": 1_500}
    assert environment.get_paid_amounts("2026-11") == {"up": 1_000, "down": 3_000}


def test_drift_that_changed_after_it_was_shown_is_not_adjusted(environment):
    environment.add_approved_usage({"a": 1_000})
    environment.run_billing()
    environment.restate_usage("a", 1_500)
    shown = environment.run_action("adjust_from_drift")
    environment.restate_usage("a", 150_000)
    with pytest.raises(Refused, match="changed"):
        environment.run_action("adjust_from_drift", fingerprint=shown["fingerprint"])
    assert environment.execute_sql("SELECT * FROM billonce.adjustments") == []


def test_drift_that_was_accepted_is_not_credited_as_well(environment):
    environment.add_approved_usage({"a": 1_000})
    environment.run_billing()
    environment.restate_usage("a", 600)
    environment.stripe.refund(environment.read_record("a").charge_id, 400)
    environment.run_command("reconcile", period=PERIOD)
    environment.run_action("accept", kind="drift")
    result = environment.adjust_from_drift(PERIOD)
    assert (result["count"], result["skipped_count"]) == (0, 1)


def test_a_debit_is_billed_next_month_even_without_usage(environment):
    environment.add_approved_usage({"a": 1_000}, "2026-10")
    environment.run_billing("2026-10")
    adjusted = environment.run_command(
        "adjust", customer_id="a", amount_cents=700, reason="Support hours."
    )
    assert adjusted["to_period"] == "2026-11"
    environment.add_usage({"b": 300})
    environment.approve_budget(1000)
    environment.run_billing()
    assert environment.get_paid_amounts() == {"a": 700, "b": 300}


def test_after_a_close_late_usage_can_only_be_an_adjustment(environment):
    method = environment.stripe.add_customer("cus_declined", "insufficient_funds")
    environment.add_approved_usage({"a": 1_000, "declined": 500}, "2026-10")
    environment.run_billing("2026-10")
    assert environment.run_action("close", period="2026-10")["counts"] == {"paid": 1, "failed": 1}
    environment.stripe.set_behaviour(method, "ok")
    environment.add_usage({"late": 80}, "2026-10")
    environment.clock.advance(days=3)
    assert environment.run_sweep() == []
    assert environment.run_billing("2026-10", trigger=Trigger.SCHEDULE).status == "complete"
    with pytest.raises(Refused, match="closed"):
        environment.run_billing("2026-10")
    assert environment.get_paid_amounts("2026-10") == {"a": 1_000}

    environment.adjust_from_drift("2026-10")
    environment.add_approved_usage({"a": 1_000})
    environment.run_billing()
    assert environment.get_paid_amounts() == {"a": 1_000, "late": 80}


def test_a_close_waits_for_debits_and_decisions(environment):
    environment.stripe.add_customer("cus_debit", "bank_debit")
    environment.add_approved_usage({"debit": 4900, "held": 100})
    environment.add_usage({"held": 200})
    environment.run_billing()
    with pytest.raises(Refused, match="pending"):
        environment.run_action("close", write_off=True)
    environment.clock.advance(days=20)
    with pytest.raises(Refused, match="--write-off"):
        environment.run_action("close")
    assert environment.run_action("close", write_off=True)["counts"] == {"paid": 1, "void": 1}


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        ("void", {"customer_id": "nobody"}, "no record"),
        ("void", {"customer_id": "a"}, "is paid"),
        ("void", {"customer_id": "a", "reason": " "}, "--reason"),
        ("void", {"customer_id": "a", "period": "2026-10"}, "not been opened"),
        ("void", {"customer_id": "a", "period": "November"}, "YYYY-MM"),
        ("release", {"customer_id": "a"}, "not held"),
        ("release", {"hold": "jump"}, "No record"),
        ("release", {}, "either"),
        ("retry", {"customer_id": "nobody"}, "no record"),
        ("adjust", {"customer_id": "nobody", "amount_cents": 5}, "no record"),
        ("adjust", {"customer_id": "a", "amount_cents": 0}, "cannot charge"),
        ("adjust", {"customer_id": "a", "amount_cents": 19.99}, "integer"),
    ],
)
def test_a_refused_action_changes_nothing(environment, command, arguments, message):
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    audited = environment.execute_sql("SELECT * FROM billonce.audit_log")
    with pytest.raises(BadInput, match=message):
        environment.run_action(command, **arguments)
    assert environment.execute_sql("SELECT * FROM billonce.audit_log") == audited


def test_a_row_with_a_malformed_stripe_id_cannot_be_released(environment):
    environment.add_approved_usage({"b": 4900})
    environment.execute_sql("INSERT INTO usage_events_daily VALUES ('a', '#N/A', '2026-11', 100)")
    environment.run_billing()
    with pytest.raises(Refused, match="Mend its Stripe customer"):
        environment.run_action("release", customer_id="a", amount_cents=100)


def test_a_release_lapses_when_another_row_arrives(environment):
    environment.add_approved_usage({"b": 90_000})
    environment.add_usage({"a": 100}, "2026-11-01")
    environment.add_usage({"a": 900}, "2026-11-02")
    environment.run_billing()
    environment.run_action("release", customer_id="a", amount_cents=1_000)
    environment.add_usage({"a": 800}, "2026-11-03")
    environment.run_billing()
    assert environment.read_record("a").state == "held"


def test_a_month_that_was_never_planned_is_not_closed_by_mistake(environment):
    environment.add_approved_usage(3)
    environment.montecarlo.open_alert()
    environment.run_billing()
    with pytest.raises(Refused, match="has not been billed"):
        environment.run_action("close")


def test_an_adjustment_that_a_bill_passed_over_is_listed(environment):
    environment.add_approved_usage({"a": 4900, "b": 90_000}, "2026-10")
    environment.run_billing("2026-10")
    environment.run_action("adjust", period="2026-10", customer_id="a", amount_cents=2_000)
    environment.add_usage({"b": 90_000})
    environment.add_approved_usage({"a": 4900}, currency="eur")
    environment.run_billing()
    environment.run_action("release", customer_id="a")
    environment.run_billing()
    [item] = environment.run_command("status")["waiting"]
    assert item["commands"] == ["billonce status --customer a"]
