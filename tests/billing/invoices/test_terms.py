"""Each customer's terms, and changes to them."""

from itertools import permutations

import pytest

from billonce.model.result import Cause
from tests.environment import PERIOD
from tests.invoicing import (
    add_bill,
    approve_and_run,
    approve_usage,
    count_collections,
    list_differences,
    list_issued_invoices,
    set_terms,
)

TERMS = ("charge", "invoice", "net30", "external")


def test_each_customer_is_collected_on_their_own_terms(environment):
    for name, terms in zip(
        "abcdef", ("Charge", "invoice", " Net 30", "EXTERNAL", None, "wire"), strict=True
    ):
        add_bill(environment, name, 4900, terms)
    environment.env["BILLONCE_COLLECTION"] = "net7"
    assert approve_and_run(environment).cause is Cause.HOLDS
    assert [environment.read_record(name).state for name in "abcdef"] == [
        *("paid", "paid", "invoiced", "external", "invoiced", "held")
    ]
    assert environment.read_record("f").reason == "unknown_terms"
    assert sorted(payment.customer for payment in environment.stripe.payments()) == [
        "cus_a",
        "cus_b",
    ]
    assert not [each for each in environment.stripe.requests if each.customer in ("cus_d", "cus_f")]
    days = {
        each.customer: ((each.due_date - each.created) // 86400, each.times_sent)
        for each in environment.stripe.list_invoices()
        if each.due_date
    }
    assert days == {"cus_c": (30, 1), "cus_e": (7, 1)}


def test_sent_and_external_bills_complete_a_month_and_are_never_charged(environment):
    add_bill(environment, "a", 4900, "net30")
    add_bill(environment, "b", 2_153_800, "external")
    assert approve_and_run(environment).status == "complete"
    for _ in range(4):
        environment.clock.advance(days=15)
        environment.run_sweep()
    assert environment.run_billing().status == "complete"
    assert environment.stripe.list_charges() == []
    assert [invoice.times_sent for invoice in environment.stripe.list_invoices()] == [1]
    assert list_differences(environment) == []


def test_a_customer_with_no_email_fails_until_it_has_one(environment):
    add_bill(environment, "a", 4900, "net30")
    environment.stripe.set_email("cus_a", None)
    approve_and_run(environment)
    assert (environment.read_record("a").reason, environment.stripe.list_invoices()) == (
        "no_email",
        [],
    )
    [waiting] = environment.run_command("status", period=PERIOD)["waiting_records"]
    assert "email address" in waiting["advice"]
    environment.stripe.set_email("cus_a", "a@example.com")
    environment.clock.advance(days=1)
    environment.run_sweep()
    assert [invoice.times_sent for invoice in list_issued_invoices(environment, "a")] == [1]


def get_expected_payment_outcome(before, after):
    """What the card pays, and whether Stripe has a way to pay, once the terms have changed."""
    if "external" in (before, after):
        return [], 0
    # A customer who was emailed an invoice may have sent a transfer.
    return ([] if "net30" in (before, after) else [4900]), 1


@pytest.mark.parametrize(("before", "after"), list(permutations(TERMS, 2)))
def test_new_terms_in_mid_month_leave_one_way_to_pay(environment, before, after):
    method = add_bill(environment, "a", 4900, before, "insufficient_funds")
    approve_and_run(environment)
    set_terms(environment, "a", after)
    environment.stripe.set_behaviour(method, "ok")
    environment.clock.advance(days=3)
    environment.run_billing()
    environment.run_billing()
    assert (
        environment.list_payment_amounts("cus_a"),
        count_collections(environment)["a", PERIOD],
    ) == get_expected_payment_outcome(before, after)
    assert (environment.read_record("a").reason == "was_external") == (before == "external")


def test_a_run_says_that_an_emailed_invoice_keeps_its_terms(environment):
    add_bill(environment, "a", 4900, "net30")
    approve_and_run(environment)
    set_terms(environment, "a", "charge")
    assert any("keeps its net terms" in warning for warning in environment.run_billing().warnings)


@pytest.mark.parametrize("method", ["ok", "insufficient_funds"])
@pytest.mark.parametrize("before", TERMS[:3])
@pytest.mark.parametrize("after", TERMS)
def test_a_restore_with_other_terms_leaves_one_way_to_pay(
    environment, lost_in_a_restore, before, after, method
):
    method_id = add_bill(environment, "a", 4900, before, method)
    approve_usage(environment)
    with lost_in_a_restore():
        environment.run_billing()
    was_paid = environment.list_payment_amounts("cus_a")
    set_terms(environment, "a", after)
    environment.stripe.set_behaviour(method_id, "ok")
    environment.run_billing()
    environment.clock.advance(days=3)
    environment.run_billing()
    expected = (was_paid, 1) if was_paid else get_expected_payment_outcome(before, after)
    assert (
        environment.list_payment_amounts("cus_a"),
        count_collections(environment)["a", PERIOD],
    ) == expected
    assert (environment.read_record("a").state == "paid") == bool(expected[0])
    assert list_differences(environment) == []


def test_invoices_are_found_after_a_restore_with_the_settings_removed(
    environment, lost_in_a_restore
):
    add_bill(environment, "a", 4900)
    add_bill(environment, "b", 4900, "net30")
    approve_usage(environment)
    with lost_in_a_restore():
        environment.run_billing()
    del environment.env["BILLONCE_TERMS_COLUMN"], environment.env["BILLONCE_LINE_COLUMNS"]
    assert environment.run_billing().totals.counts == {"paid": 1, "invoiced": 1}
    assert (
        environment.list_payment_amounts("cus_a"),
        environment.list_payment_amounts("cus_b"),
    ) == (
        [4900],
        [],
    )
