"""The simulator's invoices, with Stripe's unhelpful defaults, through the real SDK over HTTP."""

import pytest
import stripe as sdk

from billonce_http import serve_wsgi
from billonce_sandbox.stripe import StripeSimulator
from billonce_sandbox.stripe.rules import LARGEST_INTENT
from tests.sandbox.test_stripe_rules import expect_stripe_error

DAY = 86_400
SENT = {"collection_method": "send_invoice", "days_until_due": 30}
TAXED = {"automatic_tax": {"enabled": True}}
WITH_INTENT = {"expand": ["payments.data.payment.payment_intent"]}


@pytest.fixture
def stripe(clock):
    simulator = StripeSimulator(clock=clock)
    simulator.add_customer("cus_1")
    simulator.set_email("cus_1", "billing@example.com")
    return simulator


@pytest.fixture
def connect(stripe, monkeypatch):
    monkeypatch.setattr(sdk, "enable_telemetry", False)
    with serve_wsgi(stripe, threads=4) as url:
        yield lambda key: sdk.StripeClient(key, base_addresses={"api": url}).v1


@pytest.fixture
def api(stripe, connect):
    return connect(stripe.secret_key)


@pytest.fixture
def invoices(api):
    return api.invoices


@pytest.fixture
def draft(invoices):
    def create_draft(*amounts, **terms):
        invoice = invoices.create({"customer": "cus_1", **terms})
        return invoices.add_lines(invoice.id, build_lines(*amounts)) if amounts else invoice

    return create_draft


@pytest.fixture
def issue(invoices, draft):
    return lambda *amounts, **terms: invoices.finalize_invoice(draft(*amounts, **terms).id)


@pytest.fixture
def taxing(stripe):
    stripe.set_tax({"DE": 19})
    stripe.set_address("cus_1", "DE")


def build_lines(*amounts):
    return {"lines": [{"amount": amount} for amount in amounts]}


def get_error_status_and_code(call, *arguments):
    error = expect_stripe_error(call, *arguments)
    return error.http_status, error.code


def list_payment_amounts(stripe):
    return [payment.amount for payment in stripe.payments()]


def get_invoice_intent(invoices, invoice):
    return invoices.retrieve(invoice.id, WITH_INTENT).payments.data[0].payment.payment_intent


@pytest.mark.parametrize(
    ("terms", "total"), [({}, 750), ({"discounts": []}, 750), ({"discounts": ""}, 1000)]
)
def test_the_customers_coupon_applies_unless_discounts_is_an_empty_string(
    stripe, issue, terms, total
):
    stripe.add_coupon("cus_1", percent_off=25)
    invoice = issue(600, 400, **terms)
    assert (invoice.subtotal, invoice.total, invoice.amount_due) == (1000, total, total)


def test_a_coupon_spares_a_line_that_is_not_discountable(stripe, invoices, draft):
    stripe.add_coupon("cus_1", percent_off=50)
    spared = {"lines": [{"amount": 1000, "discountable": False}]}
    assert invoices.add_lines(draft(400).id, spared).total == 1200


def test_loose_items_are_swept_in_only_when_asked(api, draft):
    api.invoice_items.create({"customer": "cus_1", "amount": 700})
    assert draft().subtotal == 0
    api.invoices.delete((swept := draft(pending_invoice_items_behavior="include")).id)
    assert (swept.subtotal, draft(pending_invoice_items_behavior="include").subtotal) == (700, 0)


def test_only_auto_advance_lets_stripe_finalize_and_charge_by_itself(stripe, clock, draft, issue):
    draft(100), issue(200), draft(300, auto_advance=True)
    clock.advance(days=4)
    assert [invoice.status for invoice in stripe.list_invoices()] == ["draft", "open", "paid"]
    assert list_payment_amounts(stripe) == [300]


def test_a_due_date_counts_from_creation_and_goes_with_send_invoice(stripe, clock, invoices, draft):
    invoice = draft(100, **SENT)
    clock.advance(days=3)
    assert invoices.finalize_invoice(invoice.id).due_date == invoice.created + 30 * DAY
    for terms in ({"days_until_due": 30}, {"collection_method": "send_invoice"}):
        assert get_error_status_and_code(invoices.create, {"customer": "cus_1", **terms}) == (
            400,
            None,
        )
    stripe.set_email("cus_1", None)
    assert "email" in str(expect_stripe_error(invoices.create, {"customer": "cus_1", **SENT}))


def test_lines_are_added_again_once_their_key_has_expired(stripe, clock, invoices, draft):
    invoice_id, subtotals = draft().id, []
    for hours, key in ((0, "k"), (23, "k"), (1, "k"), (0, "another")):
        clock.advance(hours=hours)
        invoices.add_lines(invoice_id, build_lines(100, 20), {"idempotency_key": key})
        subtotals.append(stripe.list_invoices()[0].subtotal)
    assert subtotals == [120, 120, 240, 360]


def test_an_invoice_holds_250_lines_takes_50_a_call_and_embeds_10(invoices, draft):
    invoice_id = draft().id
    assert (
        expect_stripe_error(invoices.add_lines, invoice_id, build_lines(*[1] * 51)).http_status
        == 400
    )
    for _ in range(5):
        invoice = invoices.add_lines(invoice_id, build_lines(*[1] * 50))
    assert "250" in str(expect_stripe_error(invoices.add_lines, invoice_id, build_lines(1)))
    assert (invoice.subtotal, len(invoice.lines.data), invoice.lines.has_more) == (250, 10, True)
    listed = invoices.line_items.list(invoice_id, {"limit": 100}).auto_paging_iter()
    assert len({line.id for line in listed}) == 250


@pytest.mark.parametrize("more", [{"quantity": 2}, {"currency": "usd"}, {"tax_code": "txcd_1"}])
def test_a_line_with_an_amount_has_no_quantity_currency_or_tax_code(invoices, draft, more):
    line = {"amount": 100, **more}
    assert expect_stripe_error(invoices.add_lines, draft().id, {"lines": [line]}).http_status == 400


def test_finalize_charges_nothing_happens_once_and_fixes_the_lines(stripe, invoices, issue):
    invoice = issue(1000, -200)
    assert (invoice.status, invoice.amount_due, list_payment_amounts(stripe)) == ("open", 800, [])
    assert invoice.number and invoice.hosted_invoice_url and invoice.invoice_pdf
    assert get_error_status_and_code(invoices.finalize_invoice, invoice.id) == (400, None)
    assert get_error_status_and_code(invoices.add_lines, invoice.id, build_lines(1)) == (
        400,
        "invoice_not_editable",
    )


def test_pay_and_send_finalize_a_draft(stripe, invoices, draft):
    assert invoices.pay(draft(100).id).status == "paid"
    assert invoices.send_invoice(draft(200, **SENT).id).status == "open"
    assert get_error_status_and_code(invoices.send_invoice, draft(300).id) == (400, None)
    assert list_payment_amounts(stripe) == [100]


@pytest.mark.parametrize(
    ("balance", "amount", "status", "due", "left"),
    [
        (500, 1000, "open", 1500, 0),
        (-300, 1000, "open", 700, 0),
        (-1500, 1000, "paid", 0, -500),
        (-980, 1000, "paid", 0, 20),
        (0, 49, "paid", 0, 49),
        (0, 50, "open", 50, 0),
        (0, -400, "paid", 0, -400),
        (0, LARGEST_INTENT + 1, "paid", 0, LARGEST_INTENT + 1),
    ],
)
def test_the_balance_always_applies_and_takes_what_cannot_be_charged(
    stripe, invoices, draft, balance, amount, status, due, left
):
    invoice_id = draft(amount).id
    stripe.set_balance("cus_1", balance)
    invoice = invoices.finalize_invoice(invoice_id)
    assert (invoice.status, invoice.total, invoice.amount_due) == (status, amount, due)
    assert (invoice.starting_balance, invoice.ending_balance) == (balance, left)
    assert (stripe.get_customer_balance("cus_1"), list_payment_amounts(stripe)) == (left, [])


def test_a_sum_under_the_minimum_is_charged_with_the_next_invoice(stripe, invoices, issue):
    assert issue().status == issue(30).status == "paid"
    invoices.pay(issue(1000).id)
    assert (list_payment_amounts(stripe), stripe.get_customer_balance("cus_1")) == ([1030], 0)


def test_tax_comes_after_the_discount_and_before_the_balance(stripe, taxing, issue):
    stripe.add_coupon("cus_1", percent_off=50)
    stripe.set_balance("cus_1", -100)
    invoice = issue(2000, **TAXED)
    assert (invoice.automatic_tax.status, invoice.total_taxes[0].amount) == ("complete", 190)
    assert (invoice.total_excluding_tax, invoice.total, invoice.amount_due) == (1000, 1190, 1090)


def test_the_account_may_turn_tax_on_or_take_it_out_of_the_amount(stripe, taxing, issue):
    stripe.set_tax({"DE": 19}, on_by_default=True)
    assert (issue(1000).total, issue(1000, automatic_tax={"enabled": False}).total) == (1190, 1000)
    stripe.set_tax({"DE": 19}, behavior="inclusive")
    invoice = issue(1190, **TAXED)
    assert (invoice.subtotal, invoice.total, invoice.total_excluding_tax) == (1190, 1190, 1000)


def test_with_no_registration_tax_is_zero_and_nothing_fails(stripe, taxing, issue):
    stripe.set_address("cus_1", "FR")
    [tax] = issue(1000, **TAXED).total_taxes
    assert (tax.amount, tax.taxability_reason) == (0, "not_collecting")


@pytest.mark.parametrize("address", [(None,), ("US", None)])
def test_with_no_usable_address_the_draft_remains(stripe, taxing, invoices, draft, address):
    stripe.set_address("cus_1", *address)
    invoice = draft(1000, **TAXED)
    assert invoice.automatic_tax.status == "requires_location_inputs"
    assert get_error_status_and_code(invoices.finalize_invoice, invoice.id) == (
        400,
        "customer_tax_location_invalid",
    )
    stripe.set_address("cus_1", "DE")
    assert invoices.finalize_invoice(invoice.id).total == 1190


def test_the_other_refusals_of_tax(stripe, taxing, invoices, draft):
    invoice_id, taxed = draft(1000, **TAXED).id, {"customer": "cus_1", **TAXED}
    assert "negative" in str(expect_stripe_error(invoices.add_lines, invoice_id, build_lines(-1)))
    stripe.fail_tax()
    assert invoices.retrieve(invoice_id).automatic_tax.status == "failed"
    assert get_error_status_and_code(invoices.finalize_invoice, invoice_id) == (
        400,
        "taxes_calculation_failed",
    )
    stripe.set_tax({"DE": 19}, behavior=None, checks_address_at_create=True)
    assert "behavior" in str(expect_stripe_error(invoices.add_lines, invoice_id, build_lines(1)))
    stripe.set_address("cus_1", None)
    assert get_error_status_and_code(invoices.create, taxed) == (
        400,
        "customer_tax_location_invalid",
    )
    stripe.set_tax(None)
    assert get_error_status_and_code(invoices.create, taxed) == (400, "stripe_tax_inactive")


def test_finalize_may_drop_the_tax_that_the_draft_showed(stripe, taxing, invoices, draft):
    stripe.drop_tax()
    shown = draft(1000, **TAXED)
    invoice = invoices.finalize_invoice(shown.id)
    assert (shown.total, invoice.total, invoice.status) == (1190, 1000, "open")
    assert invoice.automatic_tax.disabled_reason == "finalization_system_error"


def test_a_decline_is_replayed_and_a_new_key_tries_the_same_intent(stripe, invoices, issue):
    method, invoice = stripe.set_method("cus_1", "insufficient_funds"), issue(1000)
    declined = expect_stripe_error(invoices.pay, invoice.id, {}, {"idempotency_key": "k"})
    assert (declined.http_status, invoices.retrieve(invoice.id).status) == (402, "open")
    stripe.set_behaviour(method, "ok")
    assert get_error_status_and_code(invoices.pay, invoice.id, {}, {"idempotency_key": "k"}) == (
        402,
        "card_declined",
    )
    assert (invoices.pay(invoice.id).attempt_count, list_payment_amounts(stripe)) == (1, [1000])
    assert [each.id for each in stripe.list_intents()] == [declined.error.payment_intent.id]
    assert "already paid" in str(expect_stripe_error(invoices.pay, invoice.id))


def test_with_no_method_or_authentication_only_the_hosted_page_can_pay(stripe, invoices, issue):
    invoice = issue(1000)
    stripe.set_method("cus_1", None)
    assert "default_payment_method" in str(expect_stripe_error(invoices.pay, invoice.id))
    stripe.set_method("cus_1", "authentication_required")
    assert get_error_status_and_code(invoices.pay, invoice.id) == (
        402,
        "invoice_payment_intent_requires_action",
    )
    assert get_invoice_intent(invoices, invoice).status == "requires_action"
    stripe.pay_hosted(invoice.hosted_invoice_url)
    assert (invoices.retrieve(invoice.id).status, list_payment_amounts(stripe)) == ("paid", [1000])


@pytest.mark.parametrize(
    ("method", "status"), [("bank_debit", "paid"), ("bank_debit_fails", "open")]
)
def test_a_debit_leaves_the_invoice_open_and_locked(stripe, clock, invoices, issue, method, status):
    stripe.set_method("cus_1", method)
    invoice = invoices.pay(issue(1000).id)
    assert (invoice.status, get_invoice_intent(invoices, invoice).status) == ("open", "processing")
    for call in (invoices.pay, invoices.void_invoice, invoices.mark_uncollectible):
        assert get_error_status_and_code(call, invoice.id) == (400, None)
    clock.advance(days=stripe.debit_days)
    assert invoices.retrieve(invoice.id).status == status


def test_an_invoice_whose_intent_was_canceled_stays_open_and_can_only_be_voided(
    stripe, api, invoices, issue
):
    method, invoice = stripe.set_method("cus_1", "insufficient_funds"), issue(1000)
    assert (
        expect_stripe_error(
            api.payment_intents.cancel, get_invoice_intent(invoices, invoice).id
        ).http_status
        == 400
    )
    for _ in range(100):
        if stripe.list_intents()[0].status != "canceled":
            expect_stripe_error(invoices.pay, invoice.id)
    stripe.set_behaviour(method, "ok")
    assert "can no longer be paid" in str(expect_stripe_error(invoices.pay, invoice.id))
    assert (invoices.retrieve(invoice.id).status, len(stripe.list_intents())) == ("open", 1)
    assert invoices.void_invoice(invoice.id).status == "void"


def test_the_hosted_page_pays_what_is_open_or_uncollectible_and_only_once(
    stripe, invoices, draft, issue
):
    paid = [issue(100), issue(200, **SENT), invoices.mark_uncollectible(issue(300).id)]
    for invoice in paid:
        stripe.pay_hosted(invoice.hosted_invoice_url)
    unfinished = draft(400)
    for invoice in (*paid, unfinished, invoices.void_invoice(issue(500).id)):
        with pytest.raises(ValueError, match="not open"):
            stripe.pay_hosted(invoice.id)
    assert (list_payment_amounts(stripe), unfinished.hosted_invoice_url) == ([100, 200, 300], None)


def test_a_link_lapses_and_one_just_read_lasts_ten_days(stripe, clock, invoices, issue):
    invoice = issue(1000)
    clock.advance(days=30)
    with pytest.raises(ValueError, match="lapsed"):
        stripe.pay_hosted(invoice.hosted_invoice_url)
    fresh = invoices.retrieve(invoice.id).hosted_invoice_url
    clock.advance(days=9, hours=23)
    stripe.pay_hosted(fresh)
    assert list_payment_amounts(stripe) == [1000]


def test_only_a_draft_is_deleted_and_only_an_unpaid_invoice_is_voided(
    stripe, invoices, draft, issue
):
    unfinished, paid = draft(100), invoices.pay(issue(200).id)
    stripe.set_balance("cus_1", -300)
    unpaid = issue(1000)
    assert get_error_status_and_code(invoices.delete, unpaid.id) == (400, None)
    for invoice in (unfinished, paid):
        assert get_error_status_and_code(invoices.void_invoice, invoice.id) == (400, None)
    assert (invoices.void_invoice(unpaid.id).amount_due, stripe.get_customer_balance("cus_1")) == (
        700,
        -300,
    )
    assert get_invoice_intent(invoices, unpaid).status == "canceled"
    invoices.delete(unfinished.id)
    assert get_error_status_and_code(invoices.retrieve, unfinished.id) == (404, "resource_missing")


def test_an_invoice_turns_paid_with_no_charge_out_of_band_or_by_a_credit_note(
    stripe, invoices, issue
):
    outside = invoices.pay(issue(1000).id, {"paid_out_of_band": True})
    assert (outside.amount_paid, outside.amount_paid_off_stripe) == (1000, 1000)
    credited, lowered = issue(1000), issue(1000)
    stripe.credit_invoice(credited.id)
    stripe.credit_invoice(lowered.id, 400)
    invoices.pay(lowered.id)
    assert (
        {invoice.status for invoice in stripe.list_invoices()},
        list_payment_amounts(stripe),
    ) == ({"paid"}, [600])


def test_only_its_payments_lead_from_an_invoice_to_its_intent(stripe, api, invoices, issue):
    invoice = invoices.pay(issue(1000, metadata={"tag": "ours"}).id)
    assert not {"payment_intent", "charge", "paid", "payments"} & invoice.to_dict().keys()
    intent = get_invoice_intent(invoices, invoice)
    for found in (intent.to_dict(), api.charges.retrieve(intent.latest_charge).to_dict()):
        assert found["metadata"] == {} and "invoice" not in found
    [listed] = invoices.list({"expand": ["data.payments"]}).data
    assert listed.payments.data[0].payment.payment_intent == intent.id
    too_deep = {"expand": ["data.payments.data.payment.payment_intent"]}
    assert expect_stripe_error(invoices.list, too_deep).http_status == 400
    stripe.refund(intent.latest_charge)
    assert invoices.retrieve(invoice.id).status == "paid"


def test_a_restricted_key_needs_to_read_what_it_expands(stripe, connect, issue):
    invoice_id = issue(1000).id
    reader = connect(stripe.add_restricted_key({"invoices": "read"})).invoices
    assert reader.retrieve(invoice_id, {"expand": ["payments"]}).status == "open"
    assert expect_stripe_error(reader.retrieve, invoice_id, WITH_INTENT).http_status == 403
    assert expect_stripe_error(reader.pay, invoice_id).http_status == 403
