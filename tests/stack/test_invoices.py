"""What the stack says of sent and external bills, and that it never passes on a link."""

import logging

import pytest

from tests.invoicing import add_bill, approve_usage, list_issued_invoices, use_lines_and_terms
from tests.stack.test_triggers import read_metric_values

LINK = "invoice.stripe.invalid"


@pytest.fixture
def environment(environment):
    return use_lines_and_terms(environment)


def test_a_month_with_sent_and_external_bills_is_complete(
    environment, billing, aws, capsys, caplog
):
    caplog.set_level(logging.DEBUG)
    add_bill(environment, "paid", 1000)
    add_bill(environment, "sent", 4900, "net30")
    add_bill(environment, "wire", 700, "external")
    add_bill(environment, "no_card", 2000, method=None)
    approve_usage(environment)

    reply = billing.schedule()
    billing.run_sweep()

    ((kind, notice),) = aws.receive_notices().items()
    text = notice["Message"]
    assert kind == "complete"
    assert "Bills: 1 external, 1 failed, 1 invoiced, 1 paid.\nPaid $10.00 of $79.00.\n" in text
    assert "Invoiced on net terms and not yet paid, before tax: $49.00." in text
    assert "Owed outside Stripe, and not in these totals: $7.00." in text
    assert "'no_card'" in text and "'sent'" not in text and "'wire'" not in text
    assert "Run ended" in caplog.text
    assert LINK not in f"{reply} {notice} {caplog.text} {capsys.readouterr()}"
    assert LINK in str(environment.run_command("status", customer="sent"))


@pytest.mark.parametrize(("gauge", "bills"), [("Invoiced", 2), ("External", 1), ("Waiting", 0)])
def test_sent_and_external_bills_have_gauges_of_their_own(
    environment, billing, capsys, gauge, bills
):
    for name, terms in (("a", "net30"), ("b", "net7"), ("c", "external")):
        add_bill(environment, name, 4900, terms)
    approve_usage(environment)
    billing.schedule()
    assert read_metric_values(capsys, gauge) == [bills]


def test_the_sweep_records_a_paid_invoice_and_tells_nobody(environment, billing, aws):
    add_bill(environment, "a", 4900, "net30")
    approve_usage(environment)
    billing.schedule()
    billing.run_sweep()
    aws.receive_notices()
    environment.stripe.pay_hosted(list_issued_invoices(environment, "a")[0].id)
    environment.clock.advance(days=1)
    billing.run_sweep()
    billing.run_sweep()
    assert (environment.read_record("a").state, aws.receive_notices()) == ("paid", {})


def test_an_invoice_that_is_voided_in_stripe_reaches_a_person(environment, billing, aws):
    add_bill(environment, "a", 4900, "net30")
    approve_usage(environment)
    billing.schedule()
    billing.run_sweep()
    aws.receive_notices()
    environment.stripe.void_invoice(list_issued_invoices(environment, "a")[0].id)
    environment.clock.advance(days=1)
    billing.run_sweep()
    assert "1 bill failed (invoice voided): 'a'." in aws.receive_notices()["failed"]["Message"]


def test_a_second_halt_is_news_if_invoices_were_sent_in_between(
    environment, billing, aws, monkeypatch
):
    monkeypatch.setenv("BILLONCE_WORKERS", "1")
    for name in "abc":
        add_bill(environment, name, 4900, "net30")
    approve_usage(environment)
    good_key = environment.stripe.secret_key

    def revoke_key_after_an_email(request):
        if request.operation == "invoice.send":
            environment.stripe.secret_key = "sk_test_other"

    environment.stripe.after_request = revoke_key_after_an_email
    for sent in (1, 2):
        environment.stripe.secret_key = good_key
        billing.schedule()
        assert f"{sent} invoiced" in aws.receive_notices()["halted"]["Message"]
