"""Holds, operators' commands and the key's permissions, for bills that have invoices."""

import pytest

from billonce.model.result import Cause
from tests.environment import PERIOD
from tests.invoicing import (
    add_bill,
    approve_and_run,
    approve_usage,
    get_line_amounts,
    list_differences,
    list_issued_invoices,
    read_bill_balance,
    set_terms,
)
from tests.rehearse.conftest import LEAST

DECEMBER = "2026-12"


def list_invoice_statuses(environment):
    return [invoice.status for invoice in environment.stripe.list_invoices("cus_a")]


def test_a_hold_voids_the_invoice_and_its_customer_is_still_not_charged(environment):
    add_bill(environment, "a", 4900, "net30")
    approve_and_run(environment)
    set_terms(environment, "a", "whenever")
    environment.run_billing()
    assert (environment.read_record("a").reason, list_invoice_statuses(environment)) == (
        "unknown_terms",
        ["void"],
    )
    set_terms(environment, "a", "charge")
    environment.run_billing()
    assert (list_invoice_statuses(environment), environment.stripe.list_charges()) == (
        ["void", "open"],
        [],
    )


def test_a_stated_amount_is_one_line(environment):
    add_bill(environment, "a", {"API": 4900, "Storage": -5000})
    environment.approve_budget(3000)
    environment.run_billing()
    environment.run_action("release", customer_id="a", amount_cents=3000)
    environment.run_billing()
    assert get_line_amounts(list_issued_invoices(environment, "a")[0]) == {"Usage (2026-11)": 3000}


def test_retry_replaces_an_invoice_that_was_voided_in_stripe(environment):
    add_bill(environment, "a", 4900, "net30")
    approve_and_run(environment)
    environment.stripe.void_invoice(list_issued_invoices(environment, "a")[0].id)
    environment.clock.advance(days=1)
    environment.run_sweep()
    environment.run_action("retry", customer_id="a")
    environment.run_billing()
    assert (environment.read_record("a").state, list_invoice_statuses(environment)) == (
        "invoiced",
        ["void", "open"],
    )


def test_an_uncollectible_invoice_can_be_written_off(environment):
    add_bill(environment, "a", 4900, "net30")
    approve_and_run(environment)
    environment.stripe.mark_uncollectible(list_issued_invoices(environment, "a")[0].id)
    environment.clock.advance(days=1)
    environment.run_sweep()
    environment.run_action("void", customer_id="a")
    assert (list_invoice_statuses(environment), read_bill_balance(environment, "a")) == (
        ["void"],
        (4900, 0, 4900, 0),
    )


def test_drift_after_a_taxed_payment_is_corrected_before_tax(environment):
    environment.env["BILLONCE_AUTOMATIC_TAX"] = "true"
    environment.stripe.set_tax({"DE": 19})
    add_bill(environment, "a", 10_000)
    environment.stripe.set_address("cus_a", "DE")
    approve_and_run(environment)
    environment.restate_usage("a", 11_000)
    environment.adjust_from_drift()
    assert list_differences(environment) == []
    environment.clock.advance(days=31)
    add_bill(environment, "a", 10_000, period=DECEMBER)
    approve_and_run(environment, DECEMBER)
    assert (
        get_line_amounts(list_issued_invoices(environment, "a", DECEMBER)[0])[
            "Correction of usage in 2026-11"
        ]
        == 1000
    )
    assert environment.list_payment_amounts("cus_a") == [11_900, 13_090]


def test_retry_issues_the_invoice_once_tax_is_exclusive(environment):
    environment.env["BILLONCE_AUTOMATIC_TAX"] = "true"
    environment.stripe.set_tax({"DE": 19}, "inclusive")
    add_bill(environment, "a", 10_000)
    environment.stripe.set_address("cus_a", "DE")
    approve_and_run(environment)
    [waiting] = environment.run_command("status", period=PERIOD)["waiting_records"]
    assert (waiting["reason"], "Stripe Tax" in waiting["advice"]) == ("wrong_total", True)
    environment.stripe.set_tax({"DE": 19})
    environment.run_action("retry", customer_id="a")
    environment.run_billing()
    assert environment.list_payment_amounts("cus_a") == [11_900]


def test_an_external_bill_needs_no_budget_but_needs_a_stripe_id(environment):
    add_bill(environment, "a", 4900)
    add_bill(environment, "b", 900_000, "external")
    add_bill(environment, "c", 100, "external")
    environment.execute_sql(
        "UPDATE usage_events_daily SET stripe_customer_id = NULL WHERE customer_id = 'c'"
    )
    environment.approve_budget(4900)
    assert environment.run_billing().totals.counts == {"paid": 1, "external": 1, "held": 1}
    assert environment.read_record("c").reason == "bad_row"


@pytest.mark.parametrize("setting", ["BILLONCE_TERMS_COLUMN", "BILLONCE_FALLBACK", None])
def test_a_key_that_cannot_list_invoices_charges_nobody_if_there_may_be_any(environment, setting):
    """With no setting, it is the ledger that has one."""
    add_bill(environment, "a", 4900, "net30")
    if setting is None:
        approve_and_run(environment)
    add_bill(environment, "b", 4900, "charge")
    approve_usage(environment)
    if setting != "BILLONCE_TERMS_COLUMN":
        del environment.env["BILLONCE_TERMS_COLUMN"]
    if setting == "BILLONCE_FALLBACK":
        environment.env[setting] = "net7"
    environment.env["STRIPE_SECRET_KEY"] = environment.stripe.add_restricted_key(LEAST)
    assert (environment.run_billing().cause, environment.stripe.list_charges()) == (
        Cause.KEY_REJECTED,
        [],
    )
