"""A bill is compared with the customer's last accepted one, and a rejected month leaves nothing."""

import pytest

from billonce.model.result import Cause

SEPTEMBER, OCTOBER, NOVEMBER = "2026-09", "2026-10", "2026-11"
OTHER = {"b": 9_000_000}


def bill_period(environment, period, amounts):
    environment.add_approved_usage(amounts | OTHER, period)
    return environment.run_billing(period)


@pytest.mark.parametrize("october", ["held", "void", "absent"])
def test_a_jump_is_held_again_in_the_next_month(environment, october):
    bill_period(environment, SEPTEMBER, {"a": 4900})
    bill_period(environment, OCTOBER, {} if october == "absent" else {"a": 490_000})
    if october == "void":
        environment.run_action("void", period=OCTOBER, customer_id="a")
    assert bill_period(environment, NOVEMBER, {"a": 490_000}).cause is Cause.HOLDS
    assert SEPTEMBER in environment.read_record("a").detail
    assert environment.list_payment_amounts("cus_a") == [4900]


def test_a_jump_that_was_released_is_the_new_normal(environment):
    bill_period(environment, SEPTEMBER, {"a": 4900})
    bill_period(environment, OCTOBER, {"a": 490_000})
    environment.run_action("release", period=OCTOBER, customer_id="a")
    environment.run_billing(OCTOBER)
    assert bill_period(environment, NOVEMBER, {"a": 490_000}).cause is None
    assert environment.list_payment_amounts("cus_a") == [4900, 490_000, 490_000]


@pytest.mark.parametrize(("way_out", "currency"), [("fix", "jpy"), ("release", "usd")])
def test_a_yen_customer_whose_row_is_in_dollars_is_held(environment, way_out, currency):
    yen = {"c": 900_000}
    environment.add_approved_usage({"a": 50_000} | yen, OCTOBER, "jpy")
    bill_period(environment, OCTOBER, {})
    environment.add_usage({"a": 50_000}, currency="usd")
    environment.add_approved_usage(yen, currency="jpy")
    assert bill_period(environment, NOVEMBER, {}).cause is Cause.HOLDS
    assert (environment.read_record("a").reason, environment.get_paid_amounts()) == (
        "currency_changed",
        OTHER | yen,
    )
    if way_out == "fix":
        environment.execute_sql(
            "UPDATE usage_events_daily SET currency = 'jpy' WHERE customer_id = 'a'"
        )
    else:
        environment.run_action("release", customer_id="a")
    assert environment.run_billing().cause is None
    currencies = [p.currency for p in environment.stripe.payments() if p.customer == "cus_a"]
    assert currencies == ["jpy", currency]


def set_payers(environment, **payers):
    for customer_id, payer in payers.items():
        environment.execute_sql(
            "UPDATE usage_events_daily SET stripe_customer_id = %s"
            " WHERE customer_id = %s AND billing_period = %s",
            *(payer, customer_id, NOVEMBER),
        )


@pytest.mark.parametrize(("way_out", "from_x"), [("fix", 1000), ("release", 2000)])
def test_swapped_stripe_customers_hold_both_bills(environment, way_out, from_x):
    bill_period(environment, OCTOBER, {"x": 1000, "y": 2000})
    environment.add_approved_usage({"x": 1000, "y": 2000} | OTHER)
    set_payers(environment, x="cus_y", y="cus_x")
    environment.run_billing()
    assert [environment.read_record(name).reason for name in "xy"] == ["payer_taken"] * 2
    assert environment.get_paid_amounts() == OTHER
    if way_out == "fix":
        set_payers(environment, x="cus_x", y="cus_y")
    else:
        environment.run_action("release", hold="payer_taken")
    assert environment.run_billing().cause is None
    assert environment.list_payment_amounts("cus_x") == [1000, from_x]


def test_a_swap_with_a_new_customer_holds_both_bills(environment):
    bill_period(environment, OCTOBER, {"x": 1000})
    environment.add_approved_usage({"x": 1000, "new": 2000} | OTHER)
    set_payers(environment, x="cus_new", new="cus_x")
    environment.run_billing()
    assert environment.get_paid_amounts() == OTHER
    set_payers(environment, x="cus_x", new="cus_new")
    assert environment.run_billing().cause is None
    assert (
        environment.list_payment_amounts("cus_x"),
        environment.list_payment_amounts("cus_new"),
    ) == (
        [1000, 1000],
        [2000],
    )


def test_a_payer_who_was_nobodys_is_billed(environment):
    bill_period(environment, OCTOBER, {"x": 1000})
    environment.add_approved_usage({"x": 1000} | OTHER)
    set_payers(environment, x="cus_new")
    assert environment.run_billing().cause is None
    assert environment.list_payment_amounts("cus_new") == [1000]


def test_a_rejected_months_carries_are_written_off_with_it(environment):
    environment.add_usage({"a": 49} | OTHER, OCTOBER)
    assert environment.run_billing(OCTOBER).cause is Cause.NEEDS_APPROVAL
    closed = environment.run_action("close", period=OCTOBER, write_off=True)
    assert closed["written_off"] == {"count": 2, "totals": {"usd": 9_000_049}}
    assert bill_period(environment, NOVEMBER, {"a": 490_000}).cause is None
    assert environment.list_payment_amounts("cus_a") == [490_000]


@pytest.mark.parametrize("october", [{"a": 10}, {"a": 700}, {"a": 4900}, {}])
@pytest.mark.parametrize("earlier_cents", [30, -700])
def test_what_a_rejected_month_took_from_earlier_ones_still_stands(
    environment, october, earlier_cents
):
    bill_period(environment, SEPTEMBER, {"a": 4900})
    environment.run_action("adjust", period=SEPTEMBER, customer_id="a", amount_cents=earlier_cents)
    environment.add_usage(october | {"b": 900_000, "wrong": 90_000_000}, OCTOBER)
    assert environment.run_billing(OCTOBER).cause is Cause.NEEDS_APPROVAL
    environment.run_action("close", period=OCTOBER, write_off=True)
    bill_period(environment, NOVEMBER, {"a": 4900})
    assert environment.list_payment_amounts("cus_a") == [4900, 4900 + earlier_cents]


def test_an_approved_months_carries_outlast_a_write_off(environment):
    bill_period(environment, OCTOBER, {"a": 49})
    environment.run_action("close", period=OCTOBER, write_off=True)
    bill_period(environment, NOVEMBER, {"a": 4900})
    assert environment.list_payment_amounts("cus_a") == [4949]
