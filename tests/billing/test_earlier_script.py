"""Charges that an earlier script made, which only their description ties to a month."""

from contextlib import contextmanager

import pytest

from billonce.model.period import Period
from billonce.model.result import Cause
from billonce_sandbox.stripe import StripeSimulator
from tests.environment import serve_application

DESCRIPTIONS = "BILLONCE_EARLIER_DESCRIPTIONS"


@contextmanager
def with_the_key_of(environment, account):
    right = dict(environment.env)
    with serve_application(account) as url:
        environment.env |= {"STRIPE_API_BASE": url, "STRIPE_SECRET_KEY": account.secret_key}
        yield
    environment.env = right


def test_an_earlier_scripts_charge_is_adopted_if_it_agrees_and_holds_if_not(environment):
    same = environment.stripe.add_charge("cus_same", 4900, description="Billing for 2026-11")
    other = environment.stripe.add_charge("cus_other", 100, description="Usage billing for 2026-11")
    environment.stripe.add_charge("cus_october", 4800, description="Billing for 2026-10")
    environment.stripe.add_charge(
        "cus_failed", 4900, description="Billing for 2026-11", status="failed"
    )
    environment.add_approved_usage(dict.fromkeys(["same", "other", "october", "failed"], 4900))
    assert environment.run_billing().cause is Cause.HOLDS
    assert environment.get_paid_amounts() == {"october": 4900, "failed": 4900}
    assert (environment.read_record("same").state, environment.read_record("same").charge_id) == (
        "paid",
        same,
    )
    assert other in environment.read_record("other").detail


def test_an_earlier_scripts_charge_ends_the_retries_of_a_declined_record(environment):
    method = environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    charge = environment.stripe.add_charge("cus_a", 4900, description="Billing for 2026-11")
    environment.stripe.set_behaviour(method, "ok")
    environment.clock.advance(days=3)
    environment.run_sweep()
    assert [payment.id for payment in environment.stripe.payments()] == [charge]
    assert environment.read_record("a").charge_id == charge


def test_an_earlier_charge_that_was_refunded_is_held_and_not_adopted(environment):
    environment.stripe.refund(
        environment.stripe.add_charge("cus_a", 4900, description="Billing for 2026-11")
    )
    environment.add_approved_usage({"a": 4900})
    assert environment.run_billing().cause is Cause.HOLDS
    assert "refunded" in environment.read_record("a").detail


def test_a_description_that_is_added_later_is_looked_for_from_the_start(environment):
    environment.stripe.add_charge("cus_a", 4900, description="Monthly usage 2026-11")
    environment.clock.advance(hours=1)
    environment.stripe.add_charge("cus_other", 100, description="Something else")
    environment.add_usage({"a": 4900})
    assert environment.run_billing().cause is Cause.HOLDS
    environment.env[DESCRIPTIONS] = "Monthly usage {period}"
    environment.approve_budget(4900)
    assert environment.run_billing().totals.counts == {"paid": 1}
    assert environment.list_payment_amounts("cus_a") == [4900]


def test_a_run_with_another_accounts_key_hides_no_earlier_charge(environment):
    environment.stripe.add_charge("cus_a", 4900, description="Usage billing for 2026-11")
    environment.clock.advance(hours=1)
    environment.add_approved_usage({"a": 4900, "b": 5900})
    other = StripeSimulator(environment.clock, "sk_test_other")
    # Each simulator numbers its objects alike, so only the second id is this account's alone.
    other.add_charge("cus_other", 500)
    other.add_charge("cus_other", 600)
    with with_the_key_of(environment, other):
        assert environment.run_billing().totals.counts == {"failed": 2}
    environment.clock.advance(hours=25)
    assert [result.totals.counts for result in environment.run_sweep()] == [{"paid": 2}]
    assert (
        environment.list_payment_amounts("cus_a"),
        environment.list_payment_amounts("cus_b"),
    ) == (
        [4900],
        [5900],
    )


@pytest.mark.parametrize("is_unrelated", [True, False])
def test_a_charge_that_only_a_dropped_description_names_is_held(environment, is_unrelated):
    environment.env[DESCRIPTIONS] = "{period}"
    environment.add_usage({"a": 4900})
    assert environment.run_billing().status == "needs_approval"
    del environment.env[DESCRIPTIONS]
    environment.clock.advance(hours=1)
    charge = environment.stripe.add_charge("cus_a", 4900, description="Support plan 2026-11")
    environment.approve_budget(4900)
    assert environment.run_billing().cause is Cause.HOLDS
    found = environment.run_command("reconcile", period="2026-11", adopt=True)
    assert "no longer set" in found["differences"][0]["what"]
    assert environment.read_record("a").reason == "earlier_charge"
    if is_unrelated:
        environment.run_command(
            "release", period="2026-11", customer_id="a", unrelated_charge=charge, reason="support"
        )
    else:
        environment.env[DESCRIPTIONS] = "Support plan {period}"
    assert environment.run_billing().totals.counts == {"paid": 1}
    assert environment.list_payment_amounts("cus_a") == ([4900, 4900] if is_unrelated else [4900])
    assert environment.run_command("reconcile", period="2026-11")["is_clean"]


def test_reconcile_looks_for_each_description_that_a_run_had(environment):
    environment.env[DESCRIPTIONS] = "Monthly usage {period}"
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    del environment.env[DESCRIPTIONS]
    environment.stripe.add_charge("cus_a", 4900, description="Monthly usage 2026-11")
    found = environment.run_command("reconcile", period="2026-11")
    assert [difference["kind"] for difference in found["differences"]] == ["duplicate"]
    assert "Refund" not in found["differences"][0]["advice"]


@pytest.mark.parametrize("halt", [Cause.INCIDENT, Cause.BUSY])
def test_the_sweep_looks_for_the_description_of_a_run_that_halted(environment, halt):
    environment.stripe.add_charge("cus_a", 4900, description="Monthly usage 2026-11")
    environment.add_approved_usage({"a": 4900, "b": 5900})
    environment.env[DESCRIPTIONS] = "Monthly usage {period}"
    if halt is Cause.INCIDENT:
        alert = environment.montecarlo.open_alert()
        assert environment.run_billing().cause is halt
        environment.montecarlo.resolve_alert(alert)
    else:
        with environment.open_app() as app, app.ledger.try_lock(Period(2026, 11)):
            assert environment.run_billing().cause is halt
    del environment.env[DESCRIPTIONS]
    assert [result.cause for result in environment.run_sweep()] == [Cause.HOLDS]
    assert (
        environment.list_payment_amounts("cus_a"),
        environment.list_payment_amounts("cus_b"),
    ) == (
        [4900],
        [5900],
    )


def test_a_charge_that_was_seen_under_a_dropped_description_pays_for_no_later_usage(environment):
    environment.stripe.add_charge("cus_a", 4900, description="Support plan 2026-11")
    environment.env[DESCRIPTIONS] = "{period}"
    environment.add_approved_usage({"b": 100})
    environment.run_billing()
    del environment.env[DESCRIPTIONS]
    environment.add_usage({"a": 4900})
    environment.approve_budget(5000)
    assert environment.run_billing().cause is Cause.HOLDS
    assert environment.read_record("a").reason == "earlier_charge"


def test_a_run_warns_of_what_was_adopted_under_a_dropped_description(environment):
    charge = environment.stripe.add_charge("cus_a", 4900, description="Support plan 2026-11")
    environment.env[DESCRIPTIONS] = "{period}"
    environment.add_approved_usage({"a": 4900, "b": 100})
    assert not environment.run_billing().warnings
    del environment.env[DESCRIPTIONS]
    [warning] = environment.run_billing().warnings
    assert warning.startswith("1 customer has been counted as paid") and charge in warning
    assert environment.list_payment_amounts("cus_a") == [4900]


def test_the_warning_counts_every_charge_in_doubt_and_names_five(environment):
    owed = dict.fromkeys("abcdefg", 4900)
    charges = sorted(
        environment.stripe.add_charge(f"cus_{name}", 4900, description="Support plan 2026-11")
        for name in owed
    )
    environment.env[DESCRIPTIONS] = "{period}"
    environment.add_approved_usage(owed)
    environment.run_billing()
    del environment.env[DESCRIPTIONS]
    [warning] = environment.run_billing().warnings
    assert warning.startswith("7 customers have been counted as paid")
    assert f"such as {', '.join(charges[:5])}. If" in warning


def test_another_accounts_pending_debit_does_not_stop_the_month(environment):
    owed = environment.add_approved_usage(2)
    other = StripeSimulator(environment.clock, "sk_test_other")
    other.add_charge("cus_other", 600, description="Billing for 2026-11", status="pending")
    with with_the_key_of(environment, other):
        environment.run_billing()
    environment.clock.advance(hours=25)
    environment.run_sweep()
    assert environment.get_paid_amounts() == owed


@pytest.mark.parametrize("is_refunded", [True, False])
def test_a_charge_that_held_its_customer_is_adopted_only_if_it_still_stands(
    environment, is_refunded
):
    charge = environment.stripe.add_charge("cus_a", 4900, description="Billing for 2026-11")
    environment.add_approved_usage({"a": 5000})
    assert environment.run_billing().cause is Cause.HOLDS
    if is_refunded:
        environment.stripe.refund(charge)
    environment.restate_usage("a", 4900)
    assert environment.run_billing().totals.counts == {"held" if is_refunded else "paid": 1}
    assert environment.get_paid_amounts() == {}


def test_reconcile_does_not_call_a_charge_the_duplicate_of_one_in_doubt(environment):
    environment.stripe.add_charge("cus_a", 1000, description="Support plan 2026-11")
    environment.clock.advance(minutes=5)
    real = environment.stripe.add_charge("cus_a", 4800, description="Billing for 2026-11")
    environment.env[DESCRIPTIONS] = "{period}"
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    del environment.env[DESCRIPTIONS]
    found = environment.run_command("reconcile", period="2026-11")["differences"]
    assert [entry["charge_id"] for entry in found if entry["kind"] == "orphan"] == [real]
