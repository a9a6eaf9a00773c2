"""Our own payments that Stripe has and the ledger lacks, as after a restore."""

import threading

import pytest

from billonce.model.result import Cause
from billonce_sandbox.stripe import Fault
from tests.explain.seed_data import add_tagged_charge


def test_a_restored_backup_finds_the_payments_that_it_lost(environment, lost_in_a_restore):
    owed = environment.add_approved_usage(120)
    with lost_in_a_restore():
        environment.run_billing()
    assert environment.run_billing().totals.counts == {"paid": 120}
    assert environment.get_paid_amounts() == owed
    assert len(environment.list_requests("intent.confirm")) == 120


def test_a_catch_up_that_is_cut_short_goes_on_where_it_stopped(environment, lost_in_a_restore):
    owed = environment.add_approved_usage(120)
    with lost_in_a_restore():
        environment.run_billing()
    interrupt = threading.Event()
    environment.stripe.after_request = lambda request: interrupt.set()
    first = environment.run_billing(interrupt=interrupt)
    assert (first.cause, first.totals.counts["paid"]) == (Cause.INTERRUPTED, 100)
    assert environment.run_billing().totals.counts == {"paid": 120}
    assert environment.get_paid_amounts() == owed


@pytest.mark.parametrize("restated", [4900, 5900])
def test_a_lost_confirm_that_takes_effect_after_a_restore_is_no_second_payment(
    environment, lost_in_a_restore, restated
):
    environment.add_approved_usage({"a": 4900})
    environment.approve_budget(5900)
    with lost_in_a_restore():
        environment.stripe.inject_fault(Fault("stored_500_late_effect", seconds=48 * 3600))
        environment.run_billing()
    environment.restate_usage("a", restated)
    environment.run_billing()
    environment.clock.advance(days=3)
    assert environment.get_paid_amounts() == {"a": restated}


def test_a_lost_payment_is_adopted_at_its_own_amount(environment, lost_in_a_restore):
    environment.add_approved_usage({"a": 4900, "b": 4900})
    with lost_in_a_restore():
        environment.run_billing()
    environment.restate_usage("a", 5000)
    assert "restated" in environment.run_billing().warnings[0]
    record = environment.read_record("a")
    assert (record.state, record.amount_cents, record.drift_cents) == ("paid", 4900, 100)


def test_a_customer_who_was_given_another_id_is_held_even_after_a_restore(
    environment, lost_in_a_restore
):
    environment.add_approved_usage({"old": 4900, "b": 4900})
    with lost_in_a_restore():
        environment.run_billing()
    environment.execute_sql(
        "UPDATE usage_events_daily SET customer_id = 'new' WHERE customer_id = 'old'"
    )
    assert environment.run_billing().cause is Cause.HOLDS
    assert environment.read_record("new").reason == "rekeyed"
    assert environment.get_paid_amounts() == {"old": 4900, "b": 4900}


def test_a_stolen_card_is_not_tried_again_after_a_restore(environment, lost_in_a_restore):
    environment.stripe.add_customer("cus_a", "stolen_card")
    environment.add_approved_usage({"a": 4900})
    with lost_in_a_restore():
        environment.run_billing()
    environment.run_billing()
    assert environment.read_record("a").state == "failed"
    assert len(environment.stripe.list_charges()) == 1


def test_nothing_is_collected_while_stripes_list_cannot_be_read(environment):
    environment.add_approved_usage(2)
    environment.stripe.inject_fault(Fault("unavailable", "charge.list", times=None))
    assert environment.run_billing().cause is Cause.STRIPE_UNAVAILABLE
    assert environment.stripe.list_intents() == []


def test_a_debit_in_a_lost_payment_is_not_billed_again(environment, lost_in_a_restore):
    environment.add_approved_usage({"a": 3_000, "b": 900_000}, "2026-09")
    environment.run_billing("2026-09")
    environment.run_action("adjust", period="2026-09", customer_id="a", amount_cents=2_000)
    environment.add_usage({"a": 20_000, "b": 900_000}, "2026-10")
    environment.run_billing("2026-10")
    with lost_in_a_restore():
        environment.run_action("release", period="2026-10", customer_id="a")
        environment.run_billing("2026-10")
    environment.run_billing("2026-10")
    environment.add_usage({"a": 20_000, "b": 900_000})
    environment.run_billing()
    assert environment.list_payment_amounts("cus_a") == [3_000, 22_000, 20_000]


def test_a_second_tagged_payment_is_kept_in_the_ledger(environment):
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    first, second = (
        environment.read_record("a").charge_id,
        add_tagged_charge(environment, "a", 4900),
    )
    environment.run_billing()
    assert environment.execute_sql("SELECT charge_id FROM billonce.outside_charges") == [(second,)]
    assert environment.read_record("a").charge_id == first
