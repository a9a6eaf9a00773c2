"""Each recorded reply to a call that billonce can make, through the readers and the real proxy."""

import json
from operator import attrgetter

import pytest

from billonce.services.stripe.failures import Kind
from billonce.services.stripe.objects import read_charge, read_intent
from billonce.vault import policy
from billonce.vault.messages import Reply, Request
from tests.recorded.reading import extract_decline, parse_reply
from tests.recorded.recordings import list_recordings, load_recording, needs_recordings

pytestmark = needs_recordings

SECRET = "_secret_Zq7Lm2Xw9Rt4Yb6Nc8Vd1Kf3H"
OPEN = {"status": "requires_payment_method", "can_be_confirmed": True, "charge_id": None}
PAID = {"status": "succeeded", "can_be_confirmed": False, "decline": None}
AUTHORIZED = {"status": "requires_capture", "can_be_confirmed": False}
PENDING = {"status": "processing", "can_be_confirmed": False, "decline": None}
WRONG_STATE = {"kind": Kind.REJECTED, "code": "payment_intent_unexpected_state"}
MISSING = {"kind": Kind.REJECTED, "code": "resource_missing"}
DECLINED = {"kind": Kind.DECLINED, "maybe_applied": False}
CUSTOMERS_FAULT = {"kind": Kind.REJECTED, "blames_customer": True}

# By recording and exchange: what is read, and the payment's state in the vault's books after it.
EXPECTED = {
    ("amount-too-large", 0): ({**CUSTOMERS_FAULT, "code": "amount_too_large"}, "reserved"),
    ("amount-zero", 0): (CUSTOMERS_FAULT, None),
    ("cancel-succeeded", 0): (WRONG_STATE, "paid"),
    ("cancel-twice", 0): ({**OPEN, "forbids_redirects": False}, "open"),
    ("cancel-twice", 1): ({"status": "canceled", "can_be_confirmed": False}, "canceled"),
    ("cancel-twice", 2): (WRONG_STATE, "canceled"),
    ("charge-create-without-source", 0): ({**DECLINED, "code": "missing"}, None),
    ("charge-failed", 0): ({"is_payment": False, "decline.code": "generic_decline"}, None),
    ("charge-list-refunded", 0): ({"status": "succeeded", "has_refund": True}, "paid"),
    ("charge-uncaptured", 0): (AUTHORIZED, "reserved"),
    ("confirm-method-of-another-customer", 0): (OPEN, "open"),
    ("confirm-method-of-another-customer", 1): (CUSTOMERS_FAULT, "reserved"),
    ("confirm-saved-method", 0): (OPEN, "open"),
    ("confirm-saved-method", 2): (PAID, "paid"),
    ("confirm-without-method", 0): (OPEN, "open"),
    ("confirm-without-method", 1): (WRONG_STATE, "reserved"),
    ("create-automatic-methods", 0): ({**OPEN, "currency": "usd"}, "open"),
    ("customer-deleted", 1): ({"exists": False, "payment_method": None}, None),
    ("customer-with-default-method", 0): ({"exists": True}, None),
    ("decline-authentication-required-no-charge", 0): (DECLINED, "reserved"),
    ("decline-authentication-required-with-charge", 0): (DECLINED, "reserved"),
    ("decline-fraudulent", 0): (DECLINED, "reserved"),
    ("decline-mandate-canceled-no-charge", 0): (DECLINED, "reserved"),
    # test_after_payment.py reads these two.
    ("dispute-inquiry", 0): ({}, None),
    ("dispute-open-refund-refused", 0): ({}, None),
    ("idempotency-replay-then-mismatch", 0): (PAID, "paid"),
    ("idempotency-replay-then-mismatch", 1): (PAID, "paid"),
    ("idempotency-replay-then-mismatch", 2): ({"kind": Kind.KEY_USED_UP}, "reserved"),
    ("invoice-discount-and-its-payment", 4): ({**PAID, "tags": None}, "paid"),
    ("list-unknown-cursor", 0): (MISSING, None),
    ("lock-timeout", 0): ({"kind": Kind.OBJECT_BUSY, "maybe_applied": False}, None),
    ("method-detached-or-used", 0): ({"kind": Kind.REJECTED, "code": None}, None),
    ("off-session-automatic-methods", 0): (PAID, "paid"),
    ("off-session-redirect-methods-enabled", 0): (AUTHORIZED, "reserved"),
    ("off-session-redirects-never", 0): ({**PAID, "forbids_redirects": True}, "paid"),
    ("payment-missing", 0): (MISSING, None),
    ("payment-missing", 1): (MISSING, None),
    ("processing-ach", 0): (PENDING, "pending"),
    ("processing-card-no-charge", 0): ({**PENDING, "charge_id": None}, "pending"),
    ("processing-sepa", 0): (PENDING, "pending"),
    ("processing-sepa", 1): ({"status": "pending", "is_payment": True}, "pending"),
    ("requires-action", 0): ({"decline.code": "authentication_required"}, "reserved"),
}
# Recorded for a call that billonce does not make, but the same for any list.
OF_ANY_LIST = ("list-unknown-cursor", "lock-timeout")


def load_exchange(name, index=0):
    return load_recording(name)[index]


def test_every_recorded_call_that_the_proxy_allows_is_covered():
    ours = {
        (name, index)
        for name in list_recordings()
        for index, each in enumerate(load_recording(name))
        if name in OF_ANY_LIST
        or any(route.pattern.fullmatch(f"{each.method} {each.path}") for route in policy._ROUTES)
        # Those are in test_invoice_books.py.
        if not each.path.startswith("/v1/invoice")
        # And these in test_after_payment.py.
        if not each.path.startswith(("/v1/refunds", "/v1/credit_notes", "/v1/events"))
    }
    assert ours == EXPECTED.keys()


@pytest.mark.parametrize(("name", "index"), [key for key in EXPECTED if EXPECTED[key][0]])
def test_what_is_read(name, index):
    exchange, (expected, _) = load_exchange(name, index), EXPECTED[name, index]
    found = parse_reply(exchange.status, exchange.body)
    assert {field: attrgetter(field)(found) for field in expected} == expected


@pytest.mark.parametrize(
    ("name", "code", "is_hard", "has_charge"),
    [
        ("decline-authentication-required-no-charge", "authentication_required", True, False),
        ("decline-authentication-required-with-charge", "authentication_required", True, True),
        ("decline-fraudulent", "fraudulent", False, True),
        (
            "decline-mandate-canceled-no-charge",
            "india_recurring_payment_mandate_canceled",
            True,
            False,
        ),
    ],
)
def test_a_decline_reads_the_same_from_the_error_and_the_intent(name, code, is_hard, has_charge):
    exchange = load_exchange(name)
    failure = parse_reply(exchange.status, exchange.body)
    decline, intent = extract_decline(failure), read_intent(failure.error["payment_intent"])
    assert (decline.code, decline.is_hard, decline.method_type) == (code, is_hard, "card")
    assert decline.payment_method == exchange.params["payment_method"]
    assert (intent.decline, intent.as_charge(), intent.can_be_confirmed) == (decline, None, True)
    assert (intent.charge_id is not None) == has_charge


@pytest.mark.parametrize(
    ("name", "status", "prefix"),
    [
        ("off-session-automatic-methods", "succeeded", "ch_"),
        ("processing-ach", "pending", "py_"),
        ("processing-card-no-charge", "pending", None),
        ("charge-uncaptured", "authorized", "ch_"),
    ],
)
def test_a_payment_is_known_by_its_intent(name, status, prefix):
    exchange = load_exchange(name)
    payment = parse_reply(exchange.status, exchange.body).as_charge()
    assert (payment.status, payment.intent_id) == (status, exchange.body["id"])
    assert payment.amount_cents == int(exchange.params["amount"])
    assert (payment.charge_id and payment.charge_id[:3]) == prefix


def test_an_uncaptured_charge_is_no_payment():
    charge = read_charge(load_exchange("charge-uncaptured").body["latest_charge"])
    assert (charge.status, charge.is_payment) == ("authorized", False)


def test_a_customers_default_method_is_found():
    body = load_exchange("customer-with-default-method").body
    assert (
        parse_reply(200, body).payment_method == body["invoice_settings"]["default_payment_method"]
    )


def restore_secrets_and_tags(value, tags):
    """Restore the client secrets, and add `tags` to each payment so that the vault records it."""
    if isinstance(value, list):
        return [restore_secrets_and_tags(item, tags) for item in value]
    if not isinstance(value, dict):
        return value
    value = {name: restore_secrets_and_tags(inner, tags) for name, inner in value.items()}
    if value.get("object") in ("payment_intent", "charge"):
        value["metadata"] = tags
    if "client_secret" in value:
        value["client_secret"] = secret = value["id"] + SECRET
        if redirect := (value.get("next_action") or {}).get("redirect_to_url"):
            redirect["url"] = f"https://hooks.stripe.invalid/?payment_intent_client_secret={secret}"
    return value


def build_equivalent_call(name, exchange, intent_id, tags):
    """Billonce confirms in a separate call, so a create that confirms is mapped to that call."""
    if name in OF_ANY_LIST:
        return "GET", "/v1/charges", ""
    if exchange.params.get("confirm"):
        return "POST", f"/v1/payment_intents/{intent_id}/confirm", "off_session=true"
    if exchange.method == "POST" and exchange.path in ("/v1/payment_intents", "/v1/charges"):
        tagged = "&".join(f"metadata[{tag}]={value}" for tag, value in tags.items())
        return "POST", exchange.path, f"amount=100&currency=usd&{tagged}"
    return exchange.method, exchange.path, ""


@pytest.mark.parametrize(("name", "index"), EXPECTED)
def test_the_proxy_books_it_and_removes_only_secrets(rig, caller, monkeypatch, name, index):
    exchange, (_, state) = load_exchange(name, index), EXPECTED[name, index]
    body = restore_secrets_and_tags(exchange.body, caller.build_metadata())
    intent = body.get("error", {}).get("payment_intent", body)
    intent_id = intent.get("id", "pi_1")
    method, path, form = build_equivalent_call(name, exchange, intent_id, caller.build_metadata())
    unconfirmed = {
        **restore_secrets_and_tags(
            load_exchange("create-automatic-methods").body, caller.build_metadata()
        ),
        "id": intent_id,
    }

    def send_recorded_reply(request):
        is_lookup = (request.method, request.path) != (method, path)
        status, document = (200, unconfirmed) if is_lookup else (exchange.status, body)
        return Reply(status, {"Content-Type": "application/json"}, json.dumps(document).encode())

    monkeypatch.setattr(rig.upstream, "send", send_recorded_reply)
    headers = {
        "Authorization": f"Bearer {caller.secret}",
        "Content-Type": "application/x-www-form-urlencoded",
    }
    reply = rig.proxy.handle(Request(method, path, "", headers, form.encode()))

    assert reply.status == exchange.status
    assert (SECRET in json.dumps(body)) == ("client_secret" in json.dumps(exchange.body))
    assert SECRET not in reply.body.decode()
    assert parse_billing_fields(reply.status, json.loads(reply.body)) == parse_billing_fields(
        exchange.status, body
    )
    booked = [row[0] for row in rig.execute_sql("SELECT state FROM billonce_vault.payments")]
    assert booked == ([state] if state else [])


def parse_billing_fields(status, body):
    found = parse_reply(status, body)
    if status == 200:
        return found
    intent = found.error.get("payment_intent")
    return (
        found.kind,
        found.code,
        found.message,
        extract_decline(found),
        intent and read_intent(intent),
    )
