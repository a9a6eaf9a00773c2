"""A run and `reconcile --adopt` agree on which bill an earlier script's charge pays."""

import pytest
import stripe

from billonce.model.errors import Refused
from billonce.model.result import Cause
from tests.environment import PERIOD
from tests.explain.seed_data import add_legacy_charge

DESCRIPTIONS = "BILLONCE_EARLIER_DESCRIPTIONS"


def adopt_by_run(environment):
    environment.run_billing()


def adopt_by_reconcile(environment):
    environment.run_command("reconcile", period=PERIOD, adopt=True)


@pytest.mark.parametrize("adopt", [adopt_by_run, adopt_by_reconcile])
@pytest.mark.parametrize(("charged", "next_bill"), [(4900, 1100), (5000, 1000)])
def test_a_charge_of_the_usage_with_or_without_its_adjustment_is_adopted(
    environment, adopt, charged, next_bill
):
    environment.add_approved_usage({"a": 4900}, "2026-10")
    environment.run_billing("2026-10")
    environment.run_command("adjust", customer_id="a", amount_cents=100, reason="A late fee.")
    environment.stripe.set_method("cus_a", "insufficient_funds")
    environment.add_approved_usage({"a": 4900})
    assert environment.run_billing().totals.counts == {"declined": 1}

    charge = add_legacy_charge(environment, "a", charged)
    adopt(environment)
    assert (environment.read_record("a").state, environment.read_record("a").charge_id) == (
        "paid",
        charge,
    )

    environment.stripe.set_method("cus_a")
    environment.clock.advance(days=31)
    environment.add_usage({"a": 1000}, "2026-12")
    environment.approve_budget(next_bill, "2026-12")
    environment.run_billing("2026-12")
    assert environment.list_payment_amounts("cus_a") == [4900, charged, next_bill]


def test_a_charge_that_is_unrelated_to_one_id_still_holds_the_other(environment):
    charge = add_legacy_charge(environment, "z", 7000)
    for name, cents in {"a": 4900, "b": 5900}.items():
        environment.execute_sql(
            "INSERT INTO usage_events_daily VALUES (%s, 'cus_z', %s, %s)", name, PERIOD, cents
        )
    environment.approve_budget(10_800)
    assert environment.run_billing().totals.counts == {"held": 2}
    environment.run_action("release", customer_id="a", unrelated_charge=charge)
    environment.approve_budget(4900)
    assert environment.run_billing().totals.counts == {"paid": 1, "held": 1}
    assert environment.get_paid_amounts() == {"a": 4900}
    assert not environment.run_command("reconcile", period=PERIOD)["is_clean"]

    environment.run_action("release", customer_id="b", unrelated_charge=charge)
    environment.approve_budget(10_800)
    assert environment.run_billing().status == "complete"
    assert environment.run_command("reconcile", period=PERIOD)["is_clean"]


@pytest.mark.parametrize(
    "description", ["Support plan billing for 2026-11", "Billing for 2026-11: support plan"]
)
def test_an_equal_charge_with_other_words_is_held_and_not_adopted(environment, description):
    environment.stripe.add_charge("cus_a", 4900, description=description)
    environment.add_approved_usage({"a": 4900})
    assert environment.run_billing().cause is Cause.HOLDS
    found = environment.run_command("reconcile", period=PERIOD, adopt=True)
    assert found["adopted"] == 0 and "more words" in found["differences"][0]["what"]
    assert (environment.read_record("a").reason, environment.get_paid_amounts()) == (
        "earlier_charge",
        {},
    )


def test_a_wording_may_name_the_month_and_leave_room_for_other_words(environment):
    environment.env[DESCRIPTIONS] = "API usage {period} ({any})"
    environment.stripe.add_charge("cus_a", 4900, description="API usage November 2026 (account a)")
    environment.stripe.add_charge("cus_b", 4800, description="API usage October 2026 (account b)")
    environment.add_approved_usage({"a": 4900, "b": 4900})
    assert environment.run_billing().totals.counts == {"paid": 2}
    assert environment.get_paid_amounts() == {"b": 4900}


def test_a_wording_is_remembered_though_its_run_is_refused(environment):
    environment.stripe.add_charge("cus_a", 4900, description="Monthly usage 2026-11")
    environment.add_approved_usage({"a": 4900})
    environment.env |= {DESCRIPTIONS: "Monthly usage {period}", "BILLONCE_FIRST_PERIOD": "2026-12"}
    with pytest.raises(Refused):
        environment.run_billing()
    del environment.env[DESCRIPTIONS], environment.env["BILLONCE_FIRST_PERIOD"]
    assert environment.run_billing().cause is Cause.HOLDS
    assert environment.get_paid_amounts() == {}


def create_script_intent(environment, method, **more):
    api = stripe.StripeClient(
        environment.stripe.secret_key, base_addresses={"api": environment.env["STRIPE_API_BASE"]}
    )
    terms = {"amount": 4900, "currency": "usd", "customer": "cus_a", "payment_method": method}
    sent = {"description": f"Billing for {PERIOD}", "confirm": True, "off_session": True}
    return api, api.v1.payment_intents.create(terms | sent | more)


@pytest.mark.parametrize("behaviour", ["pending_card", "pending_card_fails"])
def test_a_scripts_pending_card_payment_holds_its_bill_though_it_has_no_charge(
    environment, behaviour
):
    create_script_intent(environment, environment.stripe.add_customer("cus_a", behaviour))
    environment.stripe.set_method("cus_a")
    environment.add_approved_usage({"a": 4900})
    assert environment.run_billing().totals.counts == {"held": 1}
    environment.clock.advance(days=2)
    assert environment.run_billing().totals.counts == {"paid": 1}
    assert environment.list_payment_amounts("cus_a") == [4900]
    assert environment.read_record("a").charge_id == environment.stripe.payments()[0].id


def test_an_authorization_that_the_script_cancels_no_longer_holds_the_bill(environment):
    api, intent = create_script_intent(
        environment, environment.stripe.add_customer("cus_a"), capture_method="manual"
    )
    environment.add_approved_usage({"a": 4900})
    assert environment.run_billing().totals.counts == {"held": 1}
    api.v1.payment_intents.cancel(intent.id)
    assert environment.run_billing().status == "complete"
    assert environment.get_paid_amounts() == {"a": 4900}
