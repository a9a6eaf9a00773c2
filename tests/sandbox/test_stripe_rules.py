"""The simulator's rules on methods, mandates and keys, through the real SDK over HTTP."""

import pytest
import stripe as sdk

from billonce_http import serve_wsgi
from billonce_sandbox.stripe import StripeSimulator

BILL = {"amount": 4900, "currency": "usd", "customer": "cus_1"}
NO_REDIRECTS = {"automatic_payment_methods": {"enabled": True, "allow_redirects": "never"}}
INCOMPATIBLE = "payment_intent_incompatible_payment_method"


@pytest.fixture
def stripe(clock):
    simulator = StripeSimulator(clock=clock)
    simulator.add_customer("cus_1")
    return simulator


@pytest.fixture
def connect(stripe, monkeypatch):
    monkeypatch.setattr(sdk, "enable_telemetry", False)
    with serve_wsgi(stripe, threads=4) as url:
        yield lambda key, **more: sdk.StripeClient(key, base_addresses={"api": url}, **more).v1


@pytest.fixture
def api(connect):
    return connect("sk_test_sandbox")


@pytest.fixture
def pay(api):
    """Create and confirm. Gives the intent's status, or the error's status and code."""

    def attempt_payment(method, terms=None, **confirming):
        intent = api.payment_intents.create({**BILL, **(terms or {})})
        attempt = {"payment_method": method, "off_session": True, **confirming}
        try:
            return api.payment_intents.confirm(intent.id, attempt).status
        except sdk.StripeError as error:
            return error.http_status, error.code

    return attempt_payment


def expect_stripe_error(call, *arguments):
    with pytest.raises(sdk.StripeError) as caught:
        call(*arguments)
    return caught.value


@pytest.mark.parametrize(
    ("terms", "confirming", "outcome"),
    [
        ({}, {}, "succeeded"),
        ({}, {"error_on_requires_action": True}, (400, None)),
        (NO_REDIRECTS, {"error_on_requires_action": True}, (400, None)),
        (
            {"allowed_payment_method_types": ["card"]},
            {"error_on_requires_action": True},
            "succeeded",
        ),
        ({}, {"off_session": False}, (400, None)),
        ({}, {"off_session": False, "return_url": "https://shop.test"}, "succeeded"),
        (NO_REDIRECTS, {"off_session": False}, "succeeded"),
    ],
)
def test_pairs_of_parameters(stripe, pay, terms, confirming, outcome):
    assert pay(stripe.set_method("cus_1"), terms, **confirming) == outcome
    assert len(stripe.list_charges()) == (outcome == "succeeded")


@pytest.mark.parametrize("kind", ["paypal", "cashapp", "amazon_pay", "revolut_pay"])
def test_a_redirect_method_must_be_allowed_and_switched_on(stripe, pay, kind):
    method = stripe.set_method("cus_1", kind=kind)
    assert pay(method, NO_REDIRECTS) == (400, INCOMPATIBLE)
    stripe.switch_method_type(kind, on=False)
    assert pay(method) == (400, INCOMPATIBLE)
    stripe.switch_method_type(kind, on=True)
    assert pay(method) == "succeeded"
    assert [payment.method_type for payment in stripe.payments()] == [kind]


@pytest.mark.parametrize(
    ("kind", "currency", "digits"),
    [("amex", "usd", 9), ("us_bank_account", "usd", 8), ("link", "inr", 9), ("link", "cop", 10)],
)
def test_the_maximum_depends_on_the_method(stripe, pay, kind, currency, digits):
    method, card = stripe.set_method("cus_1", kind=kind), stripe.set_method("cus_1")
    largest = {"currency": currency, "amount": 10**digits - 1}
    assert pay(method, largest) in ("succeeded", "processing")
    assert pay(method, {**largest, "amount": 10**digits}) == (400, "amount_too_large")
    assert pay(card, {**largest, "amount": 10**12 - 1}) == "succeeded"


def test_refusals_make_no_charge(stripe, pay):
    assert pay(stripe.set_method("cus_1", "detached")) == (400, None)
    blocked = "payment_method_bank_account_blocked"
    assert pay(stripe.set_method("cus_1", f"refused:{blocked}")) == (400, blocked)
    stripe.set_confirm_error("No.")
    assert pay(method := stripe.set_method("cus_1")) == (400, None)
    assert stripe.list_charges() == []
    stripe.set_confirm_error(None)
    assert pay(method) == "succeeded"


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("at_the_end", [True, False])
def test_a_pending_card_fails_with_or_without_a_charge(stripe, pay, clock, at_once, at_the_end):
    stripe.pending_cards_have_charge, stripe.declines_have_charge = at_once, at_the_end
    assert pay(stripe.set_method("cus_1", "pending_card_fails")) == "processing"
    clock.advance(hours=26, seconds=-1)
    assert len(stripe.list_charges()) == at_once
    clock.advance(seconds=1)
    [intent] = stripe.list_intents()
    assert intent.last_payment_error["decline_code"] == "transaction_not_approved"
    assert [charge.status for charge in stripe.list_charges()] == ["failed"] * (
        at_once or at_the_end
    )
    assert intent.last_payment_error.get("charge") == intent.latest_charge


def test_a_returned_debit_names_its_cause(stripe, pay, clock):
    stripe.declines_have_charge = False
    assert pay(stripe.set_method("cus_1", "bank_debit_fails:account_closed")) == "processing"
    clock.advance(days=4)
    [charge], error = stripe.list_charges(), stripe.list_intents()[0].last_payment_error
    assert (charge.id[:3], charge.failure_code) == ("py_", "account_closed")
    assert (error["code"], error["payment_method"]["type"]) == ("account_closed", "us_bank_account")


def test_a_card_is_blocked_after_too_many_retries(stripe, pay, clock):
    method = stripe.set_method("cus_1", "insufficient_funds")
    for _ in range(16):
        pay(method)
    stripe.set_behaviour(method, "ok")
    assert pay(method) == (402, "card_declined")
    clock.advance(days=30)
    assert pay(method) == "succeeded"


def test_only_captured_money_is_a_payment(stripe, api):
    taken, released = (stripe.add_charge("cus_1", 4900, captured=False) for _ in range(2))
    assert stripe.payments() == []
    stripe.capture_charge(taken)
    stripe.release_authorization(released)
    assert [payment.id for payment in stripe.payments()] == [taken]
    charge = api.charges.retrieve(released)
    assert (charge.paid, charge.captured, charge.refunded) == (True, False, True)
    with pytest.raises(ValueError, match="not an open authorization"):
        stripe.capture_charge(released)


def test_a_canadian_debit_needs_its_own_active_mandate(stripe, api, pay):
    method = stripe.set_method("cus_1", kind="acss_debit")
    mandate, other = stripe.add_mandate(method), stripe.add_mandate(stripe.set_method("cus_1"))
    [setup] = api.setup_intents.list({"customer": "cus_1", "payment_method": method}).data
    assert (setup.status, setup.mandate) == ("succeeded", mandate)
    assert pay(method) == (400, None)
    assert pay(method, mandate=other) == (400, "payment_intent_mandate_invalid")
    assert pay(method, mandate=mandate) == "processing"
    stripe.revoke_mandate(mandate)
    assert pay(method, mandate=mandate) == (400, None)
    assert api.mandates.retrieve(mandate).status == "inactive"


def test_a_legacy_bank_account_needs_a_mandate_but_not_its_id(stripe, pay):
    stripe.require_mandate(method := stripe.set_method("cus_1", "bank_debit", "default_source"))
    assert pay(method) == (400, None)
    stripe.add_mandate(method)
    assert pay(method) == "processing"


@pytest.mark.parametrize(
    ("refused", "without"), [(False, (402, "card_declined")), (True, (400, None))]
)
def test_an_indian_card_pays_late_and_only_under_a_mandate(stripe, pay, clock, refused, without):
    stripe.require_mandate(method := stripe.set_method("cus_1"), refused)
    mandate = stripe.add_mandate(method)
    assert pay(method) == without
    assert pay(method, mandate=mandate) == "processing"
    assert stripe.payments() == []
    clock.advance(hours=26)
    assert len(stripe.payments()) == 1


def test_an_organizations_key_needs_its_context(stripe, connect):
    key = stripe.add_organization_key("acct_1")
    assert connect(key, stripe_context="acct_1").customers.retrieve("cus_1").livemode is False
    assert expect_stripe_error(connect(key).customers.retrieve, "cus_1").http_status == 400
    elsewhere = connect(key, stripe_context="acct_2")
    assert expect_stripe_error(elsewhere.customers.retrieve, "cus_1").http_status == 403


def test_a_restricted_key_is_told_what_it_lacks(stripe, connect):
    api = connect(stripe.add_restricted_key({"payment_intents": "write", "customers": "read"}))
    intent = api.payment_intents.create({**BILL, "expand": ["customer"]})
    assert api.payment_intents.retrieve(intent.id).customer == "cus_1"
    for error, permission in (
        (expect_stripe_error(api.customers.delete, "cus_1"), "customer_write"),
        (expect_stripe_error(api.charges.list), "charge_read"),
        (
            expect_stripe_error(api.payment_intents.list, {"expand": ["data.latest_charge"]}),
            "charge_read",
        ),
    ):
        assert error.http_status == 403
        assert permission in error.user_message


@pytest.mark.parametrize(
    ("token", "outcome"),
    [
        ("pm_card_visa", "succeeded"),
        ("pm_card_chargeCustomerFail", (402, "card_declined")),
        ("pm_card_authenticationRequired", (402, "authentication_required")),
    ],
)
def test_a_test_card_is_saved_under_a_new_id(api, pay, token, outcome):
    default = {"default_payment_method": token}
    customer = api.customers.create({"payment_method": token, "invoice_settings": default})
    method = customer.invoice_settings.default_payment_method
    assert method != token
    assert pay(method, {"customer": customer.id}) == outcome
    assert api.customers.delete(customer.id).deleted
    assert expect_stripe_error(api.customers.delete, customer.id).http_status == 404


def test_an_issuers_decline_can_be_charged_but_not_saved(api, pay):
    lost = "pm_card_visa_chargeDeclinedLostCard"
    assert (
        expect_stripe_error(api.payment_methods.attach, lost, {"customer": "cus_1"}).http_status
        == 402
    )
    assert expect_stripe_error(api.customers.create, {"payment_method": lost}).http_status == 402
    assert pay(lost) == (402, "card_declined")


def test_a_test_bank_account_is_saved_with_a_mandate(stripe, api, pay, clock):
    setup = {"customer": "cus_1", "payment_method": "pm_usBankAccount_success", "confirm": True}
    assert (
        expect_stripe_error(api.setup_intents.create, {**setup, **NO_REDIRECTS}).param
        == "mandate_data"
    )
    accepted = {"mandate_data": {"customer_acceptance": {"type": "offline"}}}
    method = api.setup_intents.create({**setup, **NO_REDIRECTS, **accepted}).payment_method
    api.customers.update("cus_1", {"invoice_settings": {"default_payment_method": method}})
    assert api.customers.retrieve("cus_1").invoice_settings.default_payment_method == method
    assert pay(method) == "processing"
    clock.advance(days=4)
    assert len(stripe.payments()) == 1


def test_a_live_account_has_no_test_methods():
    live = StripeSimulator(secret_key="sk_live_sandbox")
    key = live.add_restricted_key({"customers": "write"})
    headers = {"Authorization": f"Bearer {key}"}
    reply = live.handle_request(
        "POST", "/v1/customers", "", headers, b"payment_method=pm_card_visa"
    )
    assert (key[:8], reply.status) == ("rk_live_", 400)
