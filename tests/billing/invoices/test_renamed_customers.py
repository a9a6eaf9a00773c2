"""A renamed customer's bill keeps its terms, its receipts and its adjustments."""

import pytest

from billonce.model.result import Cause
from tests.books import record_receipt
from tests.environment import PERIOD
from tests.invoicing import (
    add_bill,
    approve_and_run,
    get_line_amounts,
    list_issued_invoices,
    set_terms,
    watch_duplicate_collections,
)

DECEMBER = "2026-12"


def bill_november(environment, terms, method="ok"):
    add_bill(environment, "a", 10_000, terms, method)
    add_bill(environment, "b", 900_000, "charge")
    approve_and_run(environment)


def change_id(environment, period=PERIOD):
    environment.execute_sql(
        "UPDATE usage_events_daily SET customer_id = 'a2'"
        " WHERE customer_id = 'a' AND billing_period = %s",
        period,
    )


def rename_and_run(environment, period=PERIOD):
    environment.run_command("rename", old_id="a", new_id="a2", reason="Same.")
    environment.clock.advance(days=8)
    return environment.run_billing(period)


@pytest.mark.parametrize("terms", ["charge", "invoice"])
def test_a_declined_bill_is_collected_once(environment, terms):
    doubled = watch_duplicate_collections(environment)
    bill_november(environment, terms, "insufficient_funds")
    environment.stripe.set_method("cus_a", "ok")
    change_id(environment)
    assert (environment.run_billing().cause, environment.list_payment_amounts("cus_a")) == (
        Cause.HOLDS,
        [],
    )
    assert rename_and_run(environment).cause is None
    assert (environment.list_payment_amounts("cus_a"), doubled) == ([10_000], [])


def test_an_open_invoice_stands_if_the_rename_precedes_the_next_run(environment):
    bill_november(environment, "net30")
    invoices = list_issued_invoices(environment, "a")
    change_id(environment)
    assert rename_and_run(environment).cause is None
    assert [each.id for each in list_issued_invoices(environment, "a")] == [
        each.id for each in invoices
    ]


@pytest.mark.parametrize(
    ("terms", "method", "state"),
    [("charge", None, "invoiced"), ("net30", "ok", "invoiced"), ("external", "ok", "held")],
    ids=["fallback", "net terms", "external"],
)
def test_a_customer_who_may_pay_another_way_is_not_charged(environment, terms, method, state):
    environment.env["BILLONCE_FALLBACK"] = "net7"
    bill_november(environment, terms, method)
    environment.stripe.set_method("cus_a", "ok")
    set_terms(environment, "a", None)
    change_id(environment)
    assert environment.run_billing().cause is Cause.HOLDS
    rename_and_run(environment)
    assert (environment.read_record("a").state, environment.list_payment_amounts("cus_a")) == (
        state,
        [],
    )


def test_a_partial_wire_still_counts_and_either_id_takes_the_rest(environment):
    bill_november(environment, "charge", "insufficient_funds")
    record_receipt(environment, "a", 4000, date="2026-12-01")
    environment.stripe.set_method("cus_a", "ok")
    change_id(environment)
    environment.run_billing()
    environment.run_action("release", customer_id="a2")
    assert environment.run_billing().cause is Cause.HOLDS
    rename_and_run(environment)
    record_receipt(environment, "a2", 6000, date="2026-12-02")
    assert (environment.read_record("a").state, environment.list_payment_amounts("cus_a")) == (
        "received",
        [],
    )


def test_the_old_ids_credit_is_a_line_on_the_new_ids_invoice(environment):
    bill_november(environment, "invoice")
    environment.run_action("adjust", customer_id="a", amount_cents=-2500)
    environment.clock.advance(days=31)
    add_bill(environment, "a", 10_000, "invoice", period=DECEMBER)
    add_bill(environment, "b", 900_000, "charge", period=DECEMBER)
    change_id(environment, DECEMBER)
    approve_and_run(environment, DECEMBER)
    assert rename_and_run(environment, DECEMBER).cause is None
    [invoice] = list_issued_invoices(environment, "a", DECEMBER)
    assert sorted(get_line_amounts(invoice).values()) == [-2500, 10_000]
    assert environment.list_payment_amounts("cus_a") == [10_000, 7500]


def test_the_sweep_voids_a_duplicate_invoice_after_a_rename(environment):
    add_bill(environment, "a2", 10_000, "net30")
    bill_november(environment, "charge")
    environment.run_command("rename", old_id="a", new_id="a2", reason="Same.")
    environment.run_sweep()
    assert (list_issued_invoices(environment, "a2"), environment.list_payment_amounts("cus_a")) == (
        [],
        [10_000],
    )
