"""The simulator's refunds, disputes, credit notes and events, through the real SDK over HTTP."""

import pytest

from tests.sandbox.test_stripe_invoices import TAXED, api, connect, draft, invoices, stripe
from tests.sandbox.test_stripe_rules import expect_stripe_error

__all__ = ["api", "connect", "draft", "invoices", "stripe"]


@pytest.fixture
def pay(stripe, api, clock):
    def create_payment(amount, behaviour="ok"):
        method = stripe.set_method("cus_1", behaviour)
        terms = {"amount": amount, "currency": "usd", "customer": "cus_1", "confirm": True}
        intent = api.payment_intents.create(terms | {"payment_method": method, "off_session": True})
        if intent.status == "processing":
            clock.advance(days=stripe.debit_days)
        return intent.latest_charge

    return create_payment


def build_credit_note_params(invoice, amount):
    line = {"type": "invoice_line_item", "invoice_line_item": invoice.lines.data[0].id}
    return {"invoice": invoice.id, "lines": [line | {"amount": amount}]}


def test_a_refund_that_fails_gives_the_money_back(stripe, api, pay):
    charge = pay(1000)
    refund = stripe.refund(charge, 400)
    assert stripe.get_account_balance() == 600
    stripe.fail_refund(refund)
    assert [(each.id, each.status) for each in api.refunds.list()] == [(refund, "failed")]
    assert (stripe.get_account_balance(), stripe.get_account_balance("eur")) == (1000, 0)
    assert api.charges.retrieve(charge).amount_refunded == 0
    assert api.events.list({"type": "refund.failed"}).data[0].data.object.id == refund


def test_a_refund_resent_after_a_day_is_a_second_one(stripe, api, pay, clock):
    call = {"charge": pay(1000), "amount": 300}, {"idempotency_key": "one"}
    assert api.refunds.create(*call).id == api.refunds.create(*call).id
    clock.advance(hours=25)
    api.refunds.create(*call)
    assert [each.amount for each in stripe.list_refunds()] == [300, 300]


def test_only_a_lost_dispute_keeps_its_amount(stripe, pay):
    won, lost = stripe.dispute(pay(7000), amount=4000), stripe.dispute(pay(10_000), amount=1500)
    assert stripe.get_account_balance() == 11_500
    stripe.close_dispute(won, won=True)
    stripe.close_dispute(lost, won=False)
    assert stripe.get_account_balance() == 15_500
    with pytest.raises(ValueError, match="already closed"):
        stripe.close_dispute(lost, won=True)


def test_an_ach_debit_is_refunded_only_whole_and_can_still_be_returned(stripe, api, pay):
    charge = pay(1000, "bank_debit")
    assert (
        expect_stripe_error(api.refunds.create, {"charge": charge, "amount": 400}).http_status
        == 400
    )
    assert api.refunds.create({"charge": charge}).status == "pending"
    returned = stripe.return_debit(charge)
    assert (api.disputes.retrieve(returned).status, stripe.get_account_balance()) == ("lost", -1000)
    with pytest.raises(ValueError, match="not a bank debit"):
        stripe.return_debit(pay(1000))


@pytest.mark.parametrize(("evidence", "cash"), [("winning_evidence", 900), ("losing_evidence", 0)])
def test_stripes_test_card_and_evidence_stage_a_dispute(stripe, api, evidence, cash):
    terms = {"amount": 900, "currency": "usd", "confirm": True, "off_session": True}
    api.payment_intents.create(terms | {"payment_method": "pm_card_createDispute"})
    [dispute] = api.disputes.list()
    api.disputes.update(dispute.id, {"evidence": {"uncategorized_text": evidence}})
    assert stripe.get_account_balance() == cash


def test_a_credit_note_refunds_its_lines_tax(stripe, api, invoices, draft):
    stripe.set_tax({"US": 10})
    stripe.set_address("cus_1", "US")
    invoice = invoices.pay(draft(1000, **TAXED).id)
    note = build_credit_note_params(invoice, 400)
    assert api.credit_notes.preview(note).total == 440
    for wrong in (
        note | {"refund_amount": 400},
        build_credit_note_params(invoice, 1001) | {"refund_amount": 1101},
        {"invoice": invoice.id, "amount": 400, "refund_amount": 400},
    ):
        assert expect_stripe_error(api.credit_notes.create, wrong).http_status == 400
    assert stripe.list_credit_notes() == []
    made = api.credit_notes.create(note | {"refund_amount": 440})
    assert [each.id for each in stripe.list_refunds()] == [made.refunds[0].refund]
    assert (invoices.retrieve(invoice.id).status, stripe.get_account_balance()) == ("paid", 660)
    for since, found in ((made.created, 1), (made.created + 1, 0)):
        assert len(api.credit_notes.list({"created": {"gte": since}})) == found


def test_a_note_can_credit_the_balance_but_not_what_was_refunded(stripe, api, invoices, draft):
    invoice = invoices.pay(draft(1000).id)
    stripe.refund(stripe.payments()[0].id, 700)
    assert (
        expect_stripe_error(
            api.credit_notes.preview, build_credit_note_params(invoice, 301)
        ).http_status
        == 400
    )
    api.credit_notes.create(build_credit_note_params(invoice, 300) | {"credit_amount": 300})
    assert (api.customers.retrieve("cus_1").balance, stripe.get_account_balance()) == (-300, 300)
    assert invoices.finalize_invoice(draft(1000).id).amount_due == 700


def test_a_payment_record_lowers_what_is_charged_once_attached(stripe, api, invoices, draft):
    invoice = invoices.finalize_invoice(draft(1000).id)
    record = api.payment_records.report_payment(
        {
            "amount_requested": {"currency": "usd", "value": 400},
            "customer_details": {"customer": "cus_1"},
            "initiated_at": invoice.created,
            "outcome": "guaranteed",
            "guaranteed": {"guaranteed_at": invoice.created},
            "payment_method_details": {"type": "custom", "custom": {"display_name": "Wire"}},
            "processor_details": {"type": "custom", "custom": {"payment_reference": "FT1"}},
        }
    )
    assert invoices.retrieve(invoice.id).amount_remaining == 1000
    attach = invoice.id, {"payment_record": record.id}
    assert invoices.attach_payment(*attach).amount_remaining == 600
    assert expect_stripe_error(invoices.attach_payment, *attach).code == "resource_already_exists"
    assert (invoices.pay(invoice.id).status, stripe.get_account_balance()) == ("paid", 600)


def test_events_are_paged_by_type_and_kept_for_30_days(stripe, api, pay, clock):
    charge = pay(1000)
    made = [stripe.refund(charge, 100)]
    clock.advance(days=20)
    made += [stripe.refund(charge, 100), stripe.dispute(charge), stripe.dispute(pay(500))]

    def list_event_object_ids():
        expected = {"types": ["charge.dispute.created", "refund.created"], "limit": 1}
        return [each.data.object.id for each in api.events.list(expected).auto_paging_iter()]

    assert list_event_object_ids() == made[::-1]
    clock.advance(days=10, seconds=1)
    assert list_event_object_ids() == made[:0:-1]
    for wrong in ({"types": ["refund.created"] * 21}, {"type": "a", "types": ["b"]}):
        assert expect_stripe_error(api.events.list, wrong).http_status == 400
