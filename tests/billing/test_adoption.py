"""An earlier script's charge that cannot simply stand for one bill."""

from threading import Event

import pytest

from billonce.model.result import Cause
from tests.environment import PERIOD
from tests.explain.seed_data import add_legacy_charge


def reconcile_and_count_adopted(environment):
    return environment.run_command("reconcile", period=PERIOD, adopt=True)["adopted"]


@pytest.mark.parametrize("cents", [9800, 4900])
def test_a_charge_that_names_two_months_holds_both_and_pays_for_one_at_most(environment, cents):
    environment.stripe.add_charge(
        "cus_a", cents, description="Billing for 2026-10, billing for 2026-11"
    )
    environment.add_approved_usage({"a": 4900, "b": 100}, "2026-10")
    environment.add_approved_usage({"a": 4900, "b": 100})
    environment.run_billing("2026-10")
    assert environment.read_record("a", "2026-10").state == ("paid" if cents == 4900 else "held")
    assert [environment.run_billing().cause, environment.run_billing().cause] == [Cause.HOLDS] * 2
    assert reconcile_and_count_adopted(environment) == 0
    environment.run_action("void", customer_id="a", paid_elsewhere=True)
    assert environment.run_billing().status == "complete"
    assert environment.run_command("reconcile", period=PERIOD)["is_clean"]
    assert environment.list_payment_amounts("cus_a") == [cents]


@pytest.mark.parametrize("voided_cents", [4900, 5000])
def test_a_charge_that_may_have_paid_a_voided_bill_settles_no_other(environment, voided_cents):
    method = environment.stripe.add_customer("cus_z", "insufficient_funds")
    environment.add_approved_usage({"z": voided_cents, "other": 100})
    environment.run_billing()
    environment.run_action("void", customer_id="z", paid_elsewhere=True)
    charge = add_legacy_charge(environment, "z", 4900)
    environment.execute_sql("INSERT INTO usage_events_daily VALUES ('a', 'cus_z', '2026-11', 4900)")
    environment.approve_budget(10000)
    assert [environment.run_billing().cause, environment.run_billing().cause] == [Cause.HOLDS] * 2
    assert reconcile_and_count_adopted(environment) == 0
    assert (environment.read_record("a").reason, environment.list_payment_amounts("cus_z")) == (
        "earlier_charge",
        [4900],
    )
    environment.stripe.set_behaviour(method, "ok")
    environment.run_action("release", customer_id="a", unrelated_charge=charge)
    assert (environment.run_billing().cause, environment.read_record("a").reason) == (
        Cause.HOLDS,
        "rekeyed",
    )
    environment.run_action("release", customer_id="a")
    assert environment.run_billing().status == "complete"
    assert environment.list_payment_amounts("cus_z") == [4900, 4900]


def record_charges_by_reconcile(environment):
    alert = environment.montecarlo.open_alert()
    assert environment.run_billing().cause is Cause.INCIDENT
    reconcile_and_count_adopted(environment)
    environment.montecarlo.resolve_alert(alert)


def record_charges_by_stopped_run(environment):
    stop = Event()
    result = environment.run_billing(
        interrupt=stop, on_progress=lambda progress: progress.step == "catching up" and stop.set()
    )
    assert result.cause is Cause.INTERRUPTED


@pytest.mark.parametrize("note", [record_charges_by_reconcile, record_charges_by_stopped_run])
@pytest.mark.parametrize("is_refunded", [True, False])
def test_a_charge_that_no_plan_has_seen_is_adopted_only_if_it_still_stands(
    environment, note, is_refunded
):
    charge = add_legacy_charge(environment, "a", 4900)
    environment.add_approved_usage({"a": 4900, "b": 100})
    note(environment)
    assert environment.execute_sql("SELECT charge_id FROM billonce.outside_charges") == [(charge,)]
    if is_refunded:
        environment.stripe.refund(charge)
    environment.clock.advance(hours=1)
    environment.run_billing()
    assert environment.read_record("a").state == ("held" if is_refunded else "paid")
    assert environment.get_paid_amounts() == {"b": 100}


def test_a_partly_refunded_charge_holds_its_customer(environment):
    environment.stripe.refund(add_legacy_charge(environment, "a", 4900), 4800)
    environment.add_approved_usage({"a": 4900})
    assert environment.run_billing().cause is Cause.HOLDS
    assert reconcile_and_count_adopted(environment) == 0
    assert "refunded in whole or part" in environment.read_record("a").detail
