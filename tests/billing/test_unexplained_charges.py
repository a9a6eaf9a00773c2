"""Untagged charges that match no configured description."""

from datetime import UTC, datetime

import pytest

from billonce.model.result import Cause
from tests.environment import PERIOD


def add_backdated_charge(environment, created_at, *arguments, **options):
    offset_seconds = (environment.clock() - created_at).total_seconds()
    environment.clock.advance(seconds=-offset_seconds)
    environment.stripe.add_charge(*arguments, **options)
    environment.clock.advance(seconds=offset_seconds)


def list_differences(environment):
    result = environment.run_command("reconcile", period=PERIOD)
    return [(each["kind"], each["charge_id"]) for each in result["differences"]]


def test_preview_and_run_hold_only_bills_with_an_unexplained_charge(environment):
    stripe = environment.stripe
    stripe.add_charge("cus_equal", 4900, description="Usage, last month")
    stripe.add_charge("cus_named", 100, description="Nov '26 overage")
    stripe.add_invoice_charge("cus_invoice", 4900)
    add_backdated_charge(
        environment,
        datetime(2026, 10, 20, tzinfo=UTC),
        "cus_advance",
        900,
        description="For 11/2026",
    )
    add_backdated_charge(environment, datetime(2026, 11, 20, tzinfo=UTC), "cus_midmonth", 4900)
    stripe.add_subscription_charge("cus_subscriber", 4900, description="Pro, November 2026")
    stripe.add_charge("cus_euro", 4900, "eur")
    for amount in range(1000, 1010):
        stripe.add_invoice_charge("cus_shopper", amount)
    held, paid = (
        ["advance", "equal", "invoice", "named"],
        ["midmonth", "subscriber", "euro", "shopper"],
    )
    environment.add_approved_usage(dict.fromkeys(held + paid, 4900))

    preview = environment.run_command("plan", period=PERIOD, adoptions=True)
    assert [hold["customer_id"] for hold in preview["holds"]] == held
    assert environment.run_billing().cause is Cause.HOLDS
    environment.run_billing()

    assert environment.get_paid_amounts() == dict.fromkeys(paid, 4900)
    assert {environment.read_record(name).reason for name in held} == {"earlier_charge"}
    # Two charges are looked up by the preview, and again by the first run only.
    assert len(environment.list_requests("invoice_payment.list")) == 4


def test_charge_does_not_hold_a_sibling_and_can_be_released(environment):
    charge_id = environment.stripe.add_charge("cus_a", 4900)
    environment.add_approved_usage({"a": 4900, "b": 700})
    environment.execute_sql("UPDATE usage_events_daily SET stripe_customer_id = 'cus_a'")
    environment.run_billing()
    assert environment.get_paid_amounts() == {"b": 700}
    environment.run_action("release", customer_id="a", unrelated_charge=charge_id)
    environment.run_billing()
    assert environment.get_paid_amounts() == {"a": 4900, "b": 700}
    assert list_differences(environment) == [("unrelated", charge_id)]


def test_bill_that_appears_after_the_cursor_passed_the_charge_is_held(environment):
    environment.stripe.add_charge("cus_a", 4900)
    environment.clock.advance(hours=1)
    environment.stripe.add_charge("cus_other", 100)
    environment.add_approved_usage({"b": 700})
    environment.run_billing()
    environment.add_usage({"a": 4900})
    environment.approve_budget(5600)
    assert environment.run_billing().cause is Cause.HOLDS
    assert environment.list_payment_amounts("cus_a") == [4900]


def test_charge_between_a_decline_and_its_retry_holds_the_bill(environment):
    method = environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    environment.stripe.add_charge("cus_a", 4900, description="Taken by phone")
    environment.stripe.set_behaviour(method, "ok")
    environment.clock.advance(days=3)
    environment.run_sweep()
    assert (environment.read_record("a").reason, environment.list_payment_amounts("cus_a")) == (
        "earlier_charge",
        [4900],
    )


def test_charge_on_the_former_payer_holds_the_bill(environment):
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    environment.clock.advance(days=32)
    charge_id = environment.stripe.add_charge("cus_a", 5000)
    environment.add_approved_usage({"a": 5000}, period="2026-12")
    environment.execute_sql(
        "UPDATE usage_events_daily SET stripe_customer_id = 'cus_new' WHERE amount_cents = 5000"
    )
    environment.run_billing("2026-12")
    assert charge_id in environment.read_record("a", "2026-12").detail
    assert environment.list_payment_amounts("cus_new") == []


def test_charge_of_a_billonce_invoice_holds_no_other_bill(environment):
    environment.env["BILLONCE_COLLECTION"] = "invoice"
    environment.clock.advance(days=32)
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    environment.add_approved_usage({"a": 4900}, period="2026-12")
    environment.run_billing("2026-12")
    assert environment.list_payment_amounts("cus_a") == [4900, 4900]
    assert list_differences(environment) == []


def test_key_that_cannot_read_invoices_holds_until_it_can(environment):
    environment.stripe.add_subscription_charge("cus_a", 4900)
    environment.add_approved_usage({"a": 4900, "b": 700})
    permissions = dict.fromkeys(["customers", "charges", "payment_methods"], "read")
    environment.env["STRIPE_SECRET_KEY"] = environment.stripe.add_restricted_key(
        permissions | {"payment_intents": "write"}
    )
    assert environment.run_billing().cause is Cause.HOLDS
    assert environment.get_paid_amounts() == {"b": 700}
    environment.env["STRIPE_SECRET_KEY"] = environment.stripe.secret_key
    environment.run_billing()
    assert environment.get_paid_amounts() == {"a": 4900, "b": 700}
    assert list_differences(environment) == []


@pytest.mark.parametrize("is_subscription", [True, False])
def test_reconcile_reports_a_later_equal_charge_unless_it_is_recurring(
    environment, is_subscription
):
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    if is_subscription:
        environment.stripe.add_subscription_charge("cus_a", 4900)
    else:
        charge_id = environment.stripe.add_invoice_charge("cus_a", 4900)
        assert list_differences(environment) == [("duplicate", charge_id)]
        environment.run_action("accept", kind="duplicate")
    assert environment.run_command("reconcile", period=PERIOD)["is_clean"]


@pytest.mark.parametrize("description", ["Billing for 2026-10", "Taken by phone"])
def test_charge_that_paid_another_month_holds_nothing(environment, description):
    environment.stripe.add_charge("cus_a", 4900, description=description)
    environment.add_approved_usage({"a": 4900}, period="2026-10")
    if environment.run_billing("2026-10").cause is Cause.HOLDS:
        environment.run_action("void", period="2026-10", customer_id="a", paid_elsewhere=True)
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    assert environment.get_paid_amounts() == {"a": 4900}
    assert list_differences(environment) == []
