"""A bill that was attempted or released follows only an ordinary change of amount."""

import pytest

from billonce.model.errors import Refused
from billonce.model.result import Cause

OTHER = {"b": 900_000}


def update_usage(environment, customer_id, /, **columns):
    for column, value in columns.items():
        statement = f"UPDATE usage_events_daily SET {column} = %s WHERE customer_id = %s"
        environment.execute_sql(statement, value, customer_id)


def delete_usage(environment, customer_id):
    environment.execute_sql("DELETE FROM usage_events_daily WHERE customer_id = %s", customer_id)


def run_later(environment):
    environment.clock.advance(days=8)
    return environment.run_billing()


def hold_on(environment, customer_id):
    record = environment.read_record(customer_id)
    return record.reason if record.state == "held" else None


@pytest.fixture
def declined(environment):
    """`a` was declined for $490, and its next attempt would succeed."""
    method = environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.add_approved_usage({"a": 49_000} | OTHER)
    environment.run_billing()
    environment.stripe.set_behaviour(method, "ok")


def test_a_declined_bill_whose_row_is_missing_is_held_until_it_returns(environment, declined):
    delete_usage(environment, "a")
    for _ in range(2):
        assert run_later(environment).cause is Cause.HOLDS
    assert (hold_on(environment, "a"), environment.read_record("a").amount_cents) == (
        "usage_missing",
        49_000,
    )
    assert "1 customer held (usage missing)" in str(environment.run_command("status"))
    with pytest.raises(Refused, match="held"):
        environment.run_action("close")
    assert environment.get_paid_amounts() == OTHER
    environment.add_usage({"a": 49_000})
    assert run_later(environment).cause is None
    assert environment.list_payment_amounts("cus_a") == [49_000]


@pytest.mark.parametrize(
    ("action", "arguments", "taken"),
    [("release", {}, [49_000]), ("release", {"amount_cents": 900}, [900]), ("void", {}, [])],
)
def test_a_person_decides_a_bill_whose_row_is_gone(environment, declined, action, arguments, taken):
    delete_usage(environment, "a")
    run_later(environment)
    environment.run_action(action, customer_id="a", **arguments)
    assert run_later(environment).cause is None
    assert environment.list_payment_amounts("cus_a") == taken
    assert environment.adjust_from_drift()["count"] == 0


def test_a_failed_bill_whose_row_is_missing_is_held(environment):
    environment.stripe.add_customer("cus_a", None)
    environment.add_approved_usage({"a": 49_000} | OTHER)
    environment.run_billing()
    delete_usage(environment, "a")
    assert environment.run_billing().cause is Cause.HOLDS
    assert hold_on(environment, "a") == "usage_missing"


def test_a_bill_that_was_never_attempted_follows_the_usage_table(environment):
    environment.add_usage({"a": 49_000, "gone": 100})
    assert environment.run_billing().cause is Cause.NEEDS_APPROVAL
    delete_usage(environment, "gone")
    update_usage(environment, "a", currency="eur", stripe_customer_id="cus_new")
    environment.approve_budget(49_000, currency="eur")
    assert environment.run_billing().cause is None
    assert environment.list_payment_amounts("cus_new") == [49_000]


def test_a_declined_bill_follows_an_ordinary_change(environment, declined):
    environment.restate_usage("a", 52_000)
    assert run_later(environment).cause is None
    assert environment.list_payment_amounts("cus_a") == [52_000]


def test_a_declined_bill_that_jumps_is_held(environment, declined):
    environment.restate_usage("a", 4_900_000)
    environment.approve_budget(5_800_000)
    run_later(environment)
    assert (hold_on(environment, "a"), environment.get_paid_amounts()) == ("jump", OTHER)


NEW_TERMS = [
    ({"currency": "jpy"}, ("cus_a", "jpy")),
    ({"stripe_customer_id": "cus_new"}, ("cus_new", "usd")),
]


def list_payments_after_first(environment):
    return [(p.customer, p.currency, p.amount) for p in environment.stripe.payments()[1:]]


@pytest.mark.parametrize(("columns", "terms"), NEW_TERMS)
def test_a_declined_bill_takes_new_terms_only_when_released(environment, declined, columns, terms):
    update_usage(environment, "a", **columns)
    assert run_later(environment).cause is Cause.HOLDS
    assert (hold_on(environment, "a"), environment.get_paid_amounts()) == ("bill_changed", OTHER)
    environment.run_action("release", customer_id="a")
    environment.approve_budget(949_000 if terms[1] == "usd" else 49_000, currency=terms[1])
    assert run_later(environment).cause is None
    assert list_payments_after_first(environment) == [(*terms, 49_000)]


@pytest.mark.parametrize("columns", [columns for columns, _ in NEW_TERMS])
def test_a_declined_bill_is_collected_once_its_terms_are_back(environment, declined, columns):
    update_usage(environment, "a", **columns)
    run_later(environment)
    update_usage(environment, "a", currency="usd", stripe_customer_id="cus_a")
    assert run_later(environment).cause is None
    assert list_payments_after_first(environment) == [("cus_a", "usd", 49_000)]


def test_new_terms_that_cannot_be_billed_are_not_released(environment, declined):
    update_usage(environment, "a", currency="xyz")
    run_later(environment)
    with pytest.raises(Refused, match="currency"):
        environment.run_action("release", customer_id="a")


@pytest.fixture
def stated(environment):
    """`a` has an unreadable amount in the usage table, and was released at $49."""
    environment.approve_budget(1_400_000)
    environment.add_usage({"a": 490_000.5} | OTHER)
    environment.run_billing()
    environment.run_action("release", customer_id="a", amount_cents=4900)


@pytest.mark.parametrize(("arguments", "cents"), [({}, 490_001), ({"amount_cents": 4901}, 4901)])
def test_an_operators_amount_that_lapses_holds_the_bill(environment, stated, arguments, cents):
    method = environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.run_billing()
    environment.stripe.set_behaviour(method, "ok")
    environment.restate_usage("a", 490_001)
    run_later(environment)
    assert (hold_on(environment, "a"), environment.get_paid_amounts()) == ("amount_lapsed", OTHER)
    environment.run_action("release", customer_id="a", **arguments)
    assert run_later(environment).cause is None
    assert environment.list_payment_amounts("cus_a") == [cents]


def test_no_drift_is_proposed_against_an_operators_amount(environment, stated):
    environment.run_billing()
    environment.restate_usage("a", 4901)
    result = environment.adjust_from_drift()
    assert (result["count"], environment.list_payment_amounts("cus_a")) == (0, [4900])
    assert "An operator set its usage to $49.00" in result["skipped"][0]["why"]


@pytest.mark.parametrize(("arguments", "cents"), [({}, 5000), ({"amount_cents": 2000}, 2000)])
def test_usage_that_moves_in_from_a_paid_id_holds_the_bill(environment, arguments, cents):
    method = environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.add_approved_usage({"a": 2000, "paid": 3000} | OTHER)
    environment.run_billing()
    environment.stripe.set_behaviour(method, "ok")
    delete_usage(environment, "paid")
    environment.restate_usage("a", 5000)
    run_later(environment)
    assert (hold_on(environment, "a"), environment.list_payment_amounts("cus_a")) == (
        "usage_moved",
        [],
    )
    environment.run_action("release", customer_id="a", **arguments)
    assert run_later(environment).cause is None
    assert environment.list_payment_amounts("cus_a") == [cents]


@pytest.mark.parametrize("ids", [("AB12", "ab12"), ("00417", "417"), ("417.0", "417")])
def test_one_bill_under_two_spellings_is_held_until_one_is_removed(environment, ids):
    environment.add_approved_usage(dict.fromkeys(ids, 4900) | OTHER)
    for customer_id in ids:
        update_usage(environment, customer_id, stripe_customer_id="cus_a")
    environment.run_billing()
    assert [hold_on(environment, customer_id) for customer_id in ids] == ["duplicate_id"] * 2
    assert environment.get_paid_amounts() == OTHER
    delete_usage(environment, ids[0])
    assert environment.run_billing().cause is None
    assert environment.list_payment_amounts("cus_a") == [4900]


def test_a_second_spelling_of_a_paid_id_is_billed_only_if_released(environment):
    environment.add_approved_usage({"ab12": 4900} | OTHER)
    environment.run_billing()
    environment.add_usage({"AB12": 4900})
    update_usage(environment, "AB12", stripe_customer_id="cus_ab12")
    assert environment.run_billing().cause is Cause.HOLDS
    assert environment.list_payment_amounts("cus_ab12") == [4900]
    environment.run_action("release", customer_id="AB12")
    environment.run_billing()
    assert environment.list_payment_amounts("cus_ab12") == [4900, 4900]


def test_an_unattempted_bill_that_loses_its_row_after_collection_began_is_held(environment):
    environment.add_approved_usage({"a": 49_000} | OTHER)
    environment.run_billing(customer_ids=["b"])
    delete_usage(environment, "a")
    for _ in range(2):
        assert run_later(environment).cause is Cause.HOLDS
    assert (hold_on(environment, "a"), environment.read_record("a").amount_cents) == (
        "usage_missing",
        49_000,
    )
    environment.add_usage({"a": 49_000})
    assert environment.run_billing().cause is None
    assert environment.list_payment_amounts("cus_a") == [49_000]
