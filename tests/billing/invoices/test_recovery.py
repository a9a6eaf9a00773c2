"""A customer whose saved method does not pay still has a way to."""

import logging

import pytest

from tests.environment import PERIOD
from tests.invoicing import (
    add_bill,
    approve_and_run,
    list_differences,
    list_issued_invoices,
    read_bill_balance,
)

UNPAYING = ["authentication_required", "stolen_card", None]


def run_daily_sweeps(environment, days):
    for _ in range(days):
        environment.clock.advance(days=1)
        environment.run_sweep()


def get_invoice_url(environment, name):
    [record] = environment.run_command("status", period=PERIOD, customer=name)["records"]
    return record["invoice_url"]


@pytest.mark.parametrize("method", [*UNPAYING, "insufficient_funds"])
def test_an_unpaid_invoice_is_paid_on_its_page(environment, method, caplog):
    caplog.set_level(logging.DEBUG)
    add_bill(environment, "a", 4900, method=method)
    result = approve_and_run(environment)
    url = get_invoice_url(environment, "a")
    assert url not in caplog.text + str(result.as_dict()) + str(environment.read_record("a"))
    environment.stripe.pay_hosted(url)
    run_daily_sweeps(environment, 3)
    assert (environment.read_record("a").state, environment.list_payment_amounts("cus_a")) == (
        "paid",
        [4900],
    )
    assert read_bill_balance(environment, "a") == (4900, 4900, 0, 0)
    assert list_differences(environment) == []


def test_status_gives_a_link_that_works_after_the_first_has_lapsed(environment):
    add_bill(environment, "a", 4900, method=None)
    approve_and_run(environment)
    first = get_invoice_url(environment, "a")
    [waiting] = environment.run_command("status", period=PERIOD)["waiting_records"]
    assert "link" in waiting["advice"]
    environment.clock.advance(days=150)
    with pytest.raises(ValueError):
        environment.stripe.pay_hosted(first)
    assert environment.stripe.pay_hosted(get_invoice_url(environment, "a"))


def test_every_retry_is_on_the_one_invoice(environment):
    add_bill(environment, "a", 4900, method="insufficient_funds")
    approve_and_run(environment)
    run_daily_sweeps(environment, 16)
    assert (environment.read_record("a").state, len(environment.list_requests("invoice.pay"))) == (
        "failed",
        4,
    )
    environment.stripe.set_method("cus_a")
    run_daily_sweeps(environment, 1)
    assert [invoice.status for invoice in environment.stripe.list_invoices()] == ["paid"]
    assert environment.list_payment_amounts("cus_a") == [4900]


@pytest.mark.parametrize("own_method", ["ok", "bank_debit"])
def test_a_customer_who_pays_on_the_page_during_a_retry_pays_once(environment, own_method):
    method = add_bill(environment, "a", 4900, method="insufficient_funds")
    approve_and_run(environment)
    environment.stripe.set_behaviour(method, "ok")

    def pay_first(request):
        if request.operation == "invoice.pay":
            environment.stripe.before_request = None
            environment.stripe.pay_hosted(list_issued_invoices(environment, "a")[0].id, own_method)

    environment.stripe.before_request = pay_first
    run_daily_sweeps(environment, 12)
    assert (environment.read_record("a").state, environment.list_payment_amounts("cus_a")) == (
        "paid",
        [4900],
    )
    assert environment.stripe.payments()[0].payment_method != method


@pytest.mark.parametrize("terms", ["charge", "invoice"])
@pytest.mark.parametrize(
    ("method", "days"), [*((each, 0) for each in UNPAYING), ("insufficient_funds", 15)]
)
def test_the_fallback_replaces_a_bill_with_an_emailed_invoice(environment, terms, method, days):
    environment.env["BILLONCE_FALLBACK"] = "net7"
    add_bill(environment, "a", 4900, terms, method)
    result = approve_and_run(environment)
    assert days or result.status == "complete"
    run_daily_sweeps(environment, days)
    [invoice] = list_issued_invoices(environment, "a")
    assert (invoice.collection_method, invoice.times_sent) == ("send_invoice", 1)

    # It is not charged, even once the customer has a card that works.
    environment.stripe.set_method("cus_a")
    run_daily_sweeps(environment, 1)
    environment.run_billing()
    assert (
        [each.id for each in list_issued_invoices(environment, "a")],
        environment.stripe.payments(),
    ) == (
        [invoice.id],
        [],
    )
    environment.stripe.pay_hosted(invoice.id)
    run_daily_sweeps(environment, 1)
    assert (environment.read_record("a").state, environment.list_payment_amounts("cus_a")) == (
        "paid",
        [4900],
    )
    assert list_differences(environment) == []


def test_without_a_fallback_a_bare_charge_fails(environment):
    add_bill(environment, "a", 4900, "charge", "authentication_required")
    approve_and_run(environment)
    assert (environment.read_record("a").state, environment.stripe.list_invoices()) == (
        "failed",
        [],
    )
