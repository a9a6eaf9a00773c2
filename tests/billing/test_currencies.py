import pytest

from billonce.model.errors import BadInput
from billonce.model.money import CURRENCIES, get_currency


def add_usage_in_currencies(environment, amounts):
    """One customer for each currency, named after it."""
    for code, cents in amounts.items():
        environment.add_usage({code: cents}, currency=code)
    environment.run_command("approve", period="2026-11", expected_totals=amounts)


def list_payments(environment):
    return sorted((payment.currency, payment.amount) for payment in environment.stripe.payments())


def test_usage_in_every_currency_is_paid(environment):
    # Stripe's API names these three among its currencies, though its docs do not.
    environment.stripe.minimums.update(btn=1, ghs=1, svc=1)
    amounts = dict.fromkeys(["zar", "ils", "cny", "idr", *CURRENCIES], 4_900_000)
    add_usage_in_currencies(environment, amounts)
    assert environment.run_billing().status == "complete"
    assert list_payments(environment) == sorted(amounts.items())


def test_more_than_eight_digits_are_paid_once(environment):
    amounts = {"idr": 999_999_999_999, "cop": 9_999_999_999, "inr": 999_999_999}
    add_usage_in_currencies(environment, amounts)
    for _ in range(2):
        assert environment.run_billing().status == "complete"
    assert list_payments(environment) == sorted(amounts.items())
    assert (
        dict(environment.execute_sql("SELECT currency, reserved_cents FROM billonce_vault.totals"))
        == amounts
    )


@pytest.mark.parametrize(("code", "cents"), [("idr", 10**12), ("usd", 10**8), ("isk", 10_050)])
def test_an_amount_that_no_method_takes_is_held(environment, code, cents):
    environment.add_usage({"odd": cents}, currency=code)
    environment.add_approved_usage({"sound": 500_000}, currency=code)
    environment.run_billing()
    assert environment.read_record("odd").reason == "invalid_amount"
    assert environment.get_paid_amounts() == {"sound": 500_000}


def test_an_amount_that_the_customers_method_cannot_take_fails_that_customer_alone(environment):
    environment.stripe.add_customer("cus_amex", kind="amex")
    environment.add_approved_usage({"amex": 10**9, "visa": 10**9}, currency="idr")
    environment.run_billing()
    assert environment.read_record("amex").state == "failed"
    assert environment.get_paid_amounts() == {"visa": 10**9}


def test_stripe_decides_what_is_too_small_where_it_publishes_no_minimum(environment):
    environment.stripe.minimums["cny"] = 300
    environment.add_approved_usage({"small": 299, "enough": 300}, currency="cny")
    for _ in range(2):
        assert environment.run_billing().status == "complete"
    assert environment.read_record("small").state == "carried"
    assert len(environment.list_requests("intent.create", "small")) == 1
    assert environment.get_paid_amounts() == {"enough": 300}


def test_the_jump_rule_spares_a_small_bill_in_a_currency_of_large_numbers(environment):
    # About $1 and $100, then ten times that.
    environment.add_approved_usage({"small": 1_600_000, "large": 160_000_000}, "2026-10", "idr")
    environment.run_billing("2026-10")
    environment.add_usage({"large": 1_600_000_000}, currency="idr")
    environment.add_approved_usage({"small": 16_000_000}, currency="idr")
    environment.run_billing()
    assert environment.read_record("large").reason == "jump"
    assert environment.get_paid_amounts() == {"small": 16_000_000}


def test_an_unknown_currency_gets_a_short_message():
    with pytest.raises(BadInput, match="'xyz' is not a known currency") as caught:
        get_currency("xyz")
    assert len(str(caught.value)) < 120
