"""Each call about invoices that billing makes, sent by its own gateway through the proxy."""

import logging
from types import SimpleNamespace

import pytest
from urllib3.util import parse_url

from billonce.model.invoice_lines import InvoiceLine
from billonce.model.period import Period
from billonce.model.tags import Tags
from billonce.services.stripe.failures import Kind, StripeFailure
from billonce.services.stripe.gateway import Gateway, StripeConnection
from billonce.services.stripe.mode import ModeGuard
from billonce.services.stripe.pacer import Pacer
from tests.vault.test_books import list_everything, list_vault_payments

NOVEMBER = Period(2026, 11)


@pytest.fixture
def replies(rig, monkeypatch):
    """The bodies that the proxy answered with."""
    bodies, handle = [], rig.proxy.handle

    def record_response(request):
        bodies.append((reply := handle(request)).body.decode())
        return reply

    monkeypatch.setattr(rig.proxy, "handle", record_response)
    return bodies


@pytest.fixture
def calls(rig, caller):
    keys = SimpleNamespace(get_secret=lambda: caller.key.secret)
    with StripeConnection.open_pooled(rig.url) as connection:
        yield Gateway(connection, keys, Pacer(1000), ModeGuard(None)).invoices


def create_draft_record(calls, customer="cus_ok", terms="invoice", taxed=False):
    """As much of a record as the calls read."""
    record = SimpleNamespace(customer_id="acme", period=NOVEMBER, currency="usd", terms=terms)
    record.stripe_customer_id = customer
    tags = Tags("acme", str(NOVEMBER), "billing")
    record.invoice_id = calls.create_draft(record, tags, f"draft-{customer}", taxed=taxed).id
    calls.add_lines(record.invoice_id, [InvoiceLine("Calls", 60, NOVEMBER)] * 50, customer)
    return record


def create_finalized_record(calls, *arguments, **options):
    record = create_draft_record(calls, *arguments, **options)
    record.invoice_number = calls.finalize_invoice(record.invoice_id, lambda: True).invoice.number
    return record


def pay_invoice(calls, record, method, mandate=None):
    record.payment_method, record.mandates = method, {method: mandate}
    return calls.pay_invoice(record, f"pay-{mandate}", lambda: True)


def test_a_paid_invoice_counts_once_and_shows_its_link_but_no_secret(
    rig, caller, calls, replies, caplog
):
    caplog.set_level(logging.DEBUG, "billonce")
    record = create_finalized_record(calls)
    [intent] = rig.stripe.list_intents()
    secret = rig.direct.payment_intents.retrieve(intent.id).client_secret
    paid = pay_invoice(calls, record, rig.methods["cus_ok"])
    assert paid.status == "succeeded" and paid.charge_id
    read = calls.retrieve_payment(record.invoice_id)
    [[listed]] = calls.iter_pages(1)
    assert read.invoice.intent_id == listed.intent_id == intent.id
    list_everything(caller)
    assert (list_vault_payments(rig), rig.get_reserved_cents(), rig.get_collected_cents()) == (
        [("paid", 3000)],
        3000,
        3000,
    )
    assert secret and replies and secret not in "".join(replies)
    logged = str(rig.execute_sql("SELECT * FROM billonce_vault.calls")) + caplog.text
    assert parse_url(read.invoice.link).host not in logged


def test_a_declines_error_shows_no_secret_and_the_invoice_can_be_voided(rig, calls, replies):
    record = create_finalized_record(calls, "cus_insufficient_funds")
    with pytest.raises(StripeFailure) as caught:
        pay_invoice(calls, record, rig.methods["cus_insufficient_funds"])
    assert caught.value.kind is Kind.DECLINED and caught.value.error["payment_intent"]
    assert list_vault_payments(rig) == [("pending", 3000)]
    calls.cancel_invoice(calls.retrieve_payment(record.invoice_id))
    assert ([each.status for each in rig.stripe.list_invoices()], rig.get_reserved_cents()) == (
        ["void"],
        0,
    )
    assert "_secret_" not in "".join(replies)


def test_a_source_and_a_mandate_reach_stripe(rig, calls):
    record = create_finalized_record(calls, "cus_bank_debit")
    source = rig.methods["cus_bank_debit"]
    assert not source.startswith("pm_")
    with pytest.raises(StripeFailure) as caught:
        pay_invoice(calls, record, source, "mandate_unknown")
    assert caught.value.wants_mandate
    assert pay_invoice(calls, record, source).status == "processing"


def test_a_taxed_invoice_is_sent_and_a_draft_is_deleted(rig, calls):
    rig.stripe.set_tax({"DE": 20})
    rig.stripe.set_address("cus_ok", "DE")
    rig.stripe.set_email("cus_ok", "billing@example.com")
    assert calls.retrieve_tax_settings()["status"] == "active" and calls.has_tax_registration()
    calls.send_invoice(create_finalized_record(calls, terms="net30", taxed=True).invoice_id, "send")
    calls.cancel_invoice(
        calls.retrieve_payment(create_draft_record(calls, "cus_bank_debit").invoice_id)
    )
    [sent] = rig.stripe.list_invoices()
    assert (sent.times_sent, sent.total, rig.get_reserved_cents()) == (1, 3600, 3000)
