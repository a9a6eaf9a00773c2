"""The simulator's payments, lists and validation, through the real SDK over HTTP."""

import re

import pytest
import stripe as sdk
import stripe.params as sdk_params

from billonce_http import serve_wsgi
from billonce_sandbox.stripe import StripeSimulator
from billonce_sandbox.stripe.params import ACCEPTED

BILL = {"amount": 4900, "currency": "usd", "customer": "cus_1"}
OFF_SESSION = {"off_session": True}


@pytest.fixture
def stripe(clock):
    simulator = StripeSimulator(clock=clock)
    simulator.add_customer("cus_1", slot="default_source")
    return simulator


@pytest.fixture
def url(stripe, monkeypatch):
    monkeypatch.setattr(sdk, "enable_telemetry", False)
    with serve_wsgi(stripe, threads=8) as url:
        yield url


@pytest.fixture
def api(url):
    return sdk.StripeClient("sk_test_sandbox", base_addresses={"api": url}).v1


def expect_stripe_error(call, *arguments):
    with pytest.raises(sdk.StripeError) as caught:
        call(*arguments)
    return caught.value


@pytest.mark.parametrize("operation", ACCEPTED)
def test_accepts_only_names_that_the_sdk_knows(operation):
    name = re.sub("[._]", "", re.sub("^intent", "payment_intent", operation).title())
    types = getattr(sdk_params, f"{name}Params")
    assert ACCEPTED[operation] <= types.__annotations__.keys()


def test_an_intent_is_paid_once(stripe, api, clock):
    intent = api.payment_intents.create({**BILL, "description": "Usage", "metadata": {"a": "é&["}})
    assert stripe.list_charges() == []
    paid = api.payment_intents.confirm(intent.id, OFF_SESSION)
    clock.advance(days=400)
    again = expect_stripe_error(api.payment_intents.confirm, intent.id, OFF_SESSION)

    assert (paid.status, paid.amount_received) == ("succeeded", 4900)
    assert (again.http_status, again.code) == (400, "payment_intent_unexpected_state")
    assert again.error.payment_intent.status == "succeeded"
    [payment] = stripe.payments()
    assert (payment.id, payment.intent_id) == (paid.latest_charge, intent.id)
    assert (payment.description, payment.metadata) == ("Usage", {"a": "é&["})


def test_confirm_falls_back_to_the_default_source_only(stripe, api):
    method = stripe.set_method("cus_1")
    customer = api.customers.retrieve("cus_1")
    assert customer.default_source is None
    assert customer.invoice_settings.default_payment_method == method
    intent = api.payment_intents.create(BILL)
    assert (
        expect_stripe_error(api.payment_intents.confirm, intent.id, OFF_SESSION).http_status == 400
    )
    assert expect_stripe_error(api.charges.create, BILL).code == "missing"
    assert stripe.list_charges() == []
    assert (
        api.payment_intents.confirm(intent.id, {"payment_method": method, **OFF_SESSION}).status
        == "succeeded"
    )


def test_another_customers_method_is_refused(stripe, api):
    other = {"payment_method": stripe.add_customer("cus_2"), **OFF_SESSION}
    intent = api.payment_intents.create(BILL)
    assert (
        expect_stripe_error(api.payment_intents.confirm, intent.id, other).param == "payment_method"
    )
    assert stripe.list_charges() == []


@pytest.mark.parametrize(
    ("behaviour", "code", "advice"),
    [
        ("insufficient_funds", "card_declined", "try_again_later"),
        ("stolen_card", "card_declined", "do_not_try_again"),
        ("authentication_required", "authentication_required", None),
    ],
)
def test_a_decline_leaves_a_failed_charge_and_an_open_intent(stripe, api, behaviour, code, advice):
    method = stripe.set_method("cus_1", behaviour)
    attempt = {"payment_method": method, **OFF_SESSION}
    intent = api.payment_intents.create({**BILL, "metadata": {"a": "b"}})
    declined = expect_stripe_error(api.payment_intents.confirm, intent.id, attempt)

    assert isinstance(declined, sdk.CardError)
    assert declined.error.payment_intent.status == "requires_payment_method"
    intent = api.payment_intents.retrieve(intent.id, {"expand": ["latest_charge"]})
    error, charge = intent.last_payment_error.to_dict(), intent.latest_charge
    assert (error["code"], error["decline_code"]) == (code, behaviour)
    assert error.get("advice_code") == advice
    assert (error["charge"], error["payment_method"]["id"]) == (charge.id, method)
    assert (charge.status, charge.failure_code, charge.metadata.a) == ("failed", code, "b")

    stripe.set_behaviour(method, "ok")
    assert api.payment_intents.confirm(intent.id, attempt).last_payment_error is None
    assert [charge.status for charge in stripe.list_charges()] == ["failed", "succeeded"]


def test_authentication_waits_for_a_customer_who_is_present(stripe, api):
    stripe.set_method("cus_1", "authentication_required", slot="default_source")
    assert (
        api.payment_intents.create(
            {**BILL, "confirm": True, "return_url": "https://shop.test"}
        ).status
        == "requires_action"
    )
    assert stripe.list_charges() == []


def test_the_confirm_after_the_tenth_cancels(stripe, api):
    stripe.set_method("cus_1", "generic_decline", slot="default_source")
    intent = api.payment_intents.create(BILL)
    statuses = [
        expect_stripe_error(api.payment_intents.confirm, intent.id, OFF_SESSION).http_status
        for _ in range(11)
    ]
    assert statuses == [402] * 10 + [400]
    assert (stripe.list_intents()[0].status, len(stripe.list_charges())) == ("canceled", 10)


def test_only_an_open_intent_can_be_canceled_and_then_it_never_pays(stripe, api):
    intent = api.payment_intents.create(BILL)
    assert api.payment_intents.cancel(intent.id).status == "canceled"
    paid = api.payment_intents.create({**BILL, "confirm": True, **OFF_SESSION})
    for call in (api.payment_intents.confirm, api.payment_intents.cancel):
        for closed in (intent, paid):
            assert expect_stripe_error(call, closed.id).code == "payment_intent_unexpected_state"
    assert [payment.intent_id for payment in stripe.payments()] == [paid.id]


@pytest.mark.parametrize(
    ("behaviour", "intent_status", "charge_status"),
    [
        ("bank_debit", "succeeded", "succeeded"),
        ("bank_debit_fails", "requires_payment_method", "failed"),
    ],
)
def test_a_bank_debit_settles_late(stripe, api, clock, behaviour, intent_status, charge_status):
    stripe.set_method("cus_1", behaviour, slot="default_source")
    intent = api.payment_intents.create({**BILL, "confirm": True, **OFF_SESSION})
    clock.advance(days=4, seconds=-1)
    assert api.payment_intents.retrieve(intent.id).status == "processing"
    assert api.charges.retrieve(intent.latest_charge).status == "pending"
    assert expect_stripe_error(api.payment_intents.cancel, intent.id).http_status == 400
    assert (
        expect_stripe_error(api.payment_intents.confirm, intent.id, OFF_SESSION).http_status == 400
    )
    clock.advance(seconds=1)
    assert [charge.status for charge in stripe.list_charges()] == [charge_status]
    assert api.payment_intents.retrieve(intent.id).status == intent_status


def test_the_other_ways_to_move_money_work(stripe, api):
    api.charges.create(BILL)
    updated = api.payment_intents.update(api.payment_intents.create(BILL).id, {"amount": 7000})
    api.payment_intents.confirm(updated.id, OFF_SESSION)
    api.payment_intents.confirm(
        api.payment_intents.create(BILL).id, {"amount_to_confirm": 9000, **OFF_SESSION}
    )
    assert (
        expect_stripe_error(api.payment_intents.update, updated.id, {"amount": 50}).http_status
        == 400
    )
    assert [payment.amount for payment in stripe.payments()] == [4900, 7000, 9000]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"amount": 49}, "amount_too_small"),
        ({"amount": 17499, "currency": "huf"}, "amount_too_small"),
        ({"amount": 10**12}, "amount_too_large"),
        ({"amount": 1998.9}, "parameter_invalid_integer"),
        ({"amount": 0}, "parameter_invalid_integer"),
        ({"amount": None}, "parameter_missing"),
        ({"amount": 6050, "currency": "isk"}, None),
        ({"currency": "xyz"}, None),
        ({"customer": "cus_nobody"}, "resource_missing"),
        ({"colour": "red"}, "parameter_unknown"),
        ({"payment_method_types": ["card"]}, "payment_method_types_no_longer_supported"),
        ({"confirm": False, "off_session": True}, None),
        ({"metadata": {"k" * 41: "v"}}, None),
        ({"metadata": {"k": "v" * 501}}, None),
        ({"description": "d" * 1001}, None),
        ({"statement_descriptor": "ACME"}, None),
        ({"expand": ["amount"]}, None),
        (
            {"allowed_payment_method_types": ["us_bank_account"]},
            "payment_intent_incompatible_payment_method",
        ),
        (
            {
                "allowed_payment_method_types": ["card"],
                "automatic_payment_methods": {"enabled": True},
            },
            "parameters_exclusive",
        ),
    ],
)
def test_illegal_parameters_move_no_money(stripe, api, change, code):
    error = expect_stripe_error(
        api.payment_intents.create, {**BILL, "confirm": True, **OFF_SESSION, **change}
    )
    assert (error.http_status, error.code) == (400, code)
    assert stripe.list_charges() == []


def test_the_limits_on_amounts_are_inclusive_and_a_minimum_can_move(stripe, api):
    for amount, currency in ((50, "usd"), (30, "GBP"), (99_999_999, "usd")):
        api.charges.create({**BILL, "amount": amount, "currency": currency})
    stripe.minimums["usd"] = 5000
    assert expect_stripe_error(api.charges.create, BILL).code == "amount_too_small"
    assert [payment.currency for payment in stripe.payments()] == ["usd", "gbp", "usd"]


def test_unknown_and_deleted_customers(stripe, api):
    intent = api.payment_intents.create(BILL)
    stripe.delete_customer("cus_1")
    deleted = api.customers.retrieve("cus_1").to_dict()
    assert deleted == {"id": "cus_1", "object": "customer", "deleted": True}
    assert (
        expect_stripe_error(api.payment_intents.confirm, intent.id, OFF_SESSION).code
        == "resource_missing"
    )
    assert expect_stripe_error(api.customers.retrieve, "cus_2").http_status == 404
    stripe.accept_any_customer = True
    assert api.charges.create({**BILL, "customer": "cus_2"}).paid
    assert expect_stripe_error(api.charges.create, BILL).code == "resource_missing"


def test_lists_page_newest_first_and_filter(stripe, api, clock):
    stripe.add_customer("cus_0")
    start, ids = int(clock().timestamp()), []
    for number in range(12):
        ids.append(stripe.add_charge(f"cus_{number % 2}", 100))
        clock.advance(seconds=1 if number % 3 == 2 else 0)

    def list_charge_ids(**params):
        pages = api.charges.list({"limit": 2, **params})
        return [charge.id for charge in pages.auto_paging_iter()][::-1]

    assert len(api.charges.list().data) == 10
    assert list_charge_ids() == ids
    assert list_charge_ids(customer="cus_1") == ids[1::2]
    assert list_charge_ids(created={"gte": start + 1, "lt": start + 3}) == ids[3:9]
    assert (
        list_charge_ids(created={"gt": start + 1, "lte": start + 2}, customer="cus_0") == ids[6:9:2]
    )
    assert list_charge_ids(ending_before=ids[4]) == ids[5:][::-1]
    assert not api.charges.list({"limit": 12}).has_more
    assert expect_stripe_error(api.charges.list, {"limit": 101}).param == "limit"
    clock.advance(days=-1)
    assert [stripe.add_charge("cus_1", 100), *ids] == list_charge_ids()


def test_an_intent_is_listed_under_its_present_customer(stripe, api):
    stripe.add_customer("cus_2")
    intent = api.payment_intents.update(api.payment_intents.create(BILL).id, {"customer": "cus_2"})
    assert api.payment_intents.list({"customer": "cus_1"}).data == []
    assert api.payment_intents.list({"customer": "cus_2"}).data[0].id == intent.id


def test_refunds_and_disputes_show_on_the_charge(stripe, api):
    charge_id = stripe.add_charge("cus_1", 4900)
    stripe.refund(charge_id, 900)
    charge = api.charges.retrieve(charge_id)
    assert (charge.amount_refunded, charge.refunded, charge.disputed) == (900, False, False)
    stripe.refund(charge_id)
    stripe.dispute(charge_id)
    [dispute] = api.disputes.list({"expand": ["data.charge"]}).data
    charge = dispute.charge
    assert (charge.amount_refunded, charge.refunded, charge.disputed) == (4900, True, True)


def test_a_live_key_gives_live_objects(api):
    assert api.customers.retrieve("cus_1").livemode is False
    live = StripeSimulator(secret_key="rk_live_sandbox")
    live.add_customer("cus_1")
    reply = live.handle_request(
        "GET", "/v1/customers/cus_1", "", {"Authorization": "Bearer rk_live_sandbox"}, b""
    )
    assert b'"livemode": true' in reply.body
