"""Stripe Tax: a bill is invoiced with its tax, or not at all."""

import pytest

from billonce.model.result import Cause
from tests.invoicing import (
    add_bill,
    approve_and_run,
    get_line_amounts,
    list_differences,
    list_issued_invoices,
    read_bill_balance,
)


@pytest.fixture
def environment(environment):
    environment.env["BILLONCE_AUTOMATIC_TAX"] = "true"
    environment.stripe.set_tax({"DE": 19})
    return environment


def add_german_customer(environment, name, lines=10_000, terms="invoice"):
    add_bill(environment, name, lines, terms)
    environment.stripe.set_address(f"cus_{name}", "DE")


def test_tax_is_added_on_top_of_the_budget(environment):
    add_german_customer(environment, "a")
    environment.env["BILLONCE_HEADROOM_PERCENT"] = "100"
    assert approve_and_run(environment).status == "complete"
    assert (environment.list_payment_amounts("cus_a"), environment.read_record("a").tax_cents) == (
        [11_900],
        1900,
    )
    assert read_bill_balance(environment, "a") == (11_900, 11_900, 0, 0)
    assert list_differences(environment) == []


def test_a_credit_lowers_the_taxed_amount(environment):
    add_german_customer(environment, "a", {"API": 11_000, "Goodwill": -1000})
    approve_and_run(environment)
    assert get_line_amounts(list_issued_invoices(environment, "a")[0]) == {
        "API (2026-11), less a credit of $10.00: Goodwill (2026-11)": 10_000
    }
    assert environment.list_payment_amounts("cus_a") == [11_900]


@pytest.mark.parametrize("checks_address_at_create", [False, True])
def test_an_address_that_cannot_be_taxed_holds_the_bill_until_it_is_complete(
    environment, checks_address_at_create
):
    environment.stripe.set_tax({"DE": 19}, checks_address_at_create=checks_address_at_create)
    add_bill(environment, "a", 10_000)
    add_german_customer(environment, "b")
    assert approve_and_run(environment).cause is Cause.HOLDS
    assert (environment.read_record("a").reason, environment.stripe.list_invoices("cus_a")) == (
        "cannot_tax",
        [],
    )
    assert environment.list_payment_amounts("cus_b") == [11_900]

    environment.stripe.set_address("cus_a", "DE")
    environment.clock.advance(days=1)
    environment.run_sweep()
    assert environment.list_payment_amounts("cus_a") == [11_900]


@pytest.mark.parametrize("terms", ["invoice", "net30"])
@pytest.mark.parametrize(
    "break_tax",
    [
        lambda stripe: stripe.fail_tax(),
        lambda stripe: stripe.drop_tax(),
        lambda stripe: stripe.drop_tax("finalization_requires_location_inputs"),
        lambda stripe: stripe.set_tax({"DE": 19}, "inclusive"),
        lambda stripe: stripe.set_tax(None),
    ],
    ids=["fails", "dropped", "dropped for the address", "inclusive", "not active"],
)
def test_nobody_is_asked_to_pay_without_their_tax(environment, break_tax, terms):
    add_german_customer(environment, "a", terms=terms)
    break_tax(environment.stripe)
    approve_and_run(environment)
    for _ in range(3):
        environment.run_billing()
    assert (list_issued_invoices(environment, "a"), environment.stripe.list_charges()) == ([], [])
    assert not environment.list_requests("invoice.send")
    status = environment.run_command("status", period="2026-11")
    [waiting] = status["waiting_records"]
    assert status["waiting"] and "payment method" not in waiting["advice"]


def test_without_the_setting_stripes_default_adds_no_tax(environment):
    del environment.env["BILLONCE_AUTOMATIC_TAX"]
    environment.stripe.set_tax({"DE": 19}, on_by_default=True)
    add_german_customer(environment, "a")
    approve_and_run(environment)
    assert environment.list_payment_amounts("cus_a") == [10_000]


def test_a_run_warns_that_a_bare_charge_has_no_tax(environment):
    add_german_customer(environment, "a", terms="charge")
    assert any("no tax" in warning for warning in approve_and_run(environment).warnings)
    assert environment.list_payment_amounts("cus_a") == [10_000]
