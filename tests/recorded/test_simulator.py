"""Each recorded scenario, replayed on the simulator, gets the response that Stripe gave."""

import json
import re
from dataclasses import asdict
from urllib.parse import urlencode

import pytest

from billonce_sandbox.stripe import Fault, StripeSimulator
from tests.recorded.reading import READERS, parse_reply
from tests.recorded.recordings import load_recording, needs_recordings
from tests.recorded.test_readers import EXPECTED, OF_ANY_LIST

pytestmark = needs_recordings

ID = re.compile(r"\b(cus|pm|pi|ch|py|mandate)_[A-Za-z0-9]{14,}\b")
# Billonce sends none of these, and no outcome here depends on them.
LEFT_OUT = (
    *("confirmation_method", "expand", "payment_method_options", "setup_future_usage"),
    *("shipping", "transfer_group"),
)
# Fields that the proxy, or a script behind it, reads. The readers' own are compared as well.
FIELDS = {
    "payment_intent": ("amount_received", "automatic_payment_methods", "payment_method"),
    "charge": ("amount_captured", "captured", "paid", "refunded"),
    "customer": ("deleted",),
    "dispute": ("amount", "charge", "currency", "payment_intent", "status"),
}


class PaymentReplayer:
    """A simulator, and its id for each kind of id in a recording."""

    def __init__(self, clock):
        self.stripe = StripeSimulator(clock)
        customer = "cus_00000000000001"
        self.ids = {"cus": customer, "pm": self.stripe.add_customer(customer)}
        self.stripe.set_email(customer, "billing@example.com")
        self.headers = {"Authorization": f"Bearer {self.stripe.secret_key}"}

    def send(self, method, path, params):
        reply = self.stripe.handle_request(method, path, urlencode(params), self.headers, b"")
        return reply.status, json.loads(reply.body)

    def replay(self, exchange, path=None):
        params = {
            # The recordings predate the rename of this parameter.
            name.replace(
                "payment_method_types", "allowed_payment_method_types"
            ): self._translate_ids(value)
            for name, value in exchange.params.items()
            if not name.startswith(LEFT_OUT)
        }
        status, body = self.send(
            exchange.method, self._translate_ids(path or exchange.path), params
        )
        if body.get("object") == "payment_intent":
            self.ids["pi"] = body["id"]
        return status, body

    def _translate_ids(self, text):
        return ID.sub(lambda match: self.ids.get(match[1], match[0]), text)

    def set_payment_method(self, behaviour="ok", kind=None):
        self.ids["pm"] = self.stripe.set_method(self.ids["cus"], behaviour, kind=kind)

    def use_unsaved_method(self, token):
        self.ids["pm"] = token

    def use_other_customer_method(self):
        self.ids["pm"] = self.stripe.add_customer("cus_another")

    def decline_without_charge(self):
        self.set_payment_method("authentication_required")
        self.stripe.declines_have_charge = False

    def set_indian_card(self, revoked=False):
        self.stripe.require_mandate(self.ids["pm"])
        self.ids["mandate"] = self.stripe.add_mandate(self.ids["pm"])
        if revoked:
            self.stripe.revoke_mandate(self.ids["mandate"])

    def create_payment(self, like, behaviour="ok", kind=None):
        """Create the payment that the recording starts from, with the terms of `like`."""
        like = like.get("error", {}).get("payment_intent") or like.get("data", [like])[0]
        self.set_payment_method(behaviour, kind)
        terms = {
            name: like[name] for name in ("amount", "currency", "description") if like.get(name)
        }
        terms |= {f"metadata[{key}]": value for key, value in like["metadata"].items()}
        if not like.get("automatic_payment_methods"):
            terms["allowed_payment_method_types[0]"] = kind or "card"
        if like.get("customer"):
            terms["customer"] = self.ids["cus"]
        else:
            self.use_unsaved_method("pm_card_visa" if behaviour == "ok" else behaviour)
        attempt = {"payment_method": self.ids["pm"], "confirm": "true", "off_session": "true"}
        self.send("POST", "/v1/payment_intents", terms | attempt)
        [charge] = self.stripe.list_charges()
        self.ids |= {"pi": charge.intent_id, "ch": charge.id, "py": charge.id}
        return charge.id


# Setup for each recording, run before its first call. It receives the first compared reply.
ARRANGE = {
    "amount-too-large": lambda s, _: s.set_payment_method("bank_debit"),
    "cancel-succeeded": PaymentReplayer.create_payment,
    "charge-failed": lambda s, like: s.create_payment(like, "pm_card_chargeCustomerFail"),
    "charge-list-refunded": lambda s, like: s.stripe.refund(s.create_payment(like)),
    "confirm-method-of-another-customer": lambda s, _: s.use_other_customer_method(),
    "decline-authentication-required-no-charge": lambda s, _: s.decline_without_charge(),
    "decline-authentication-required-with-charge": lambda s, _: s.use_unsaved_method(
        "pm_card_authenticationRequired"
    ),
    "decline-fraudulent": lambda s, _: s.use_unsaved_method("pm_card_radarBlock"),
    "decline-mandate-canceled-no-charge": lambda s, _: s.set_indian_card(revoked=True),
    "dispute-inquiry": lambda s, like: s.stripe.dispute(s.create_payment(like), inquiry=True),
    "dispute-open-refund-refused": lambda s, like: s.stripe.dispute(s.create_payment(like)),
    "idempotency-replay-then-mismatch": lambda s, _: s.headers.update({"Idempotency-Key": "one"}),
    "invoice-discount-and-its-payment": PaymentReplayer.create_payment,
    "lock-timeout": lambda s, _: s.stripe.inject_fault(Fault("lock_timeout", None)),
    "method-detached-or-used": lambda s, _: s.set_payment_method("detached"),
    "processing-ach": lambda s, _: s.set_payment_method("bank_debit"),
    "processing-card-no-charge": lambda s, _: s.set_indian_card(),
    "processing-sepa": lambda s, like: s.create_payment(like, kind="sepa_debit"),
    "requires-action": lambda s, _: s.set_payment_method("authentication_required"),
}
# Calls that billonce does not make, on which a later one in the recording depends.
ALSO_PLAYED = {("confirm-saved-method", 1), ("customer-deleted", 0)}


def summarize_reply(status, body):
    if status != 200:
        return {"status": status, **_summarize_error(body["error"])}
    if body["object"] == "list":
        return {
            "has_more": body["has_more"],
            "data": [summarize_reply(200, each) for each in body["data"]],
        }
    fields = {name: body.get(name) for name in FIELDS[body["object"]]}
    if isinstance(method := fields.get("payment_method"), dict):
        fields["payment_method"] = method["id"]
    if body["object"] in READERS:
        fields |= {**asdict(parse_reply(200, body)), "created": None}
    fields["next_action"] = (body.get("next_action") or {}).get("type")
    fields["method_type"] = (body.get("payment_method_details") or {}).get("type")
    return fields


def _summarize_error(error):
    names = ("type", "code", "param", "decline_code", "advice_code", "charge")
    intent, method = error.get("payment_intent"), error.get("payment_method")
    return {
        **{name: error.get(name) for name in names},
        "method": method and (method["id"], method["type"]),
        "intent": intent and summarize_reply(200, intent),
    }


def strip_ids(fields):
    return json.loads(ID.sub(r"\1_", json.dumps(fields)))


@pytest.mark.parametrize("name", sorted({name for name, _ in EXPECTED}))
def test_the_simulator_answers_as_stripe_did(clock, name):
    stage = PaymentReplayer(clock)
    played = EXPECTED.keys() | ALSO_PLAYED
    exchanges = [each for index, each in enumerate(load_recording(name)) if (name, index) in played]
    if name in ARRANGE:
        ARRANGE[name](stage, exchanges[0].body)
    for exchange in exchanges:
        answer = stage.replay(exchange, "/v1/charges" if name in OF_ANY_LIST else None)
        assert strip_ids(summarize_reply(*answer)) == strip_ids(
            summarize_reply(exchange.status, exchange.body)
        )


def test_an_uncaptured_charge_looks_as_recorded(clock):
    stage, [exchange] = PaymentReplayer(clock), load_recording("charge-uncaptured")
    _, intent = stage.replay(exchange)
    answer = stage.send("GET", f"/v1/charges/{intent['latest_charge']}", {})
    assert strip_ids(summarize_reply(*answer)) == strip_ids(
        summarize_reply(200, exchange.body["latest_charge"])
    )
    assert stage.stripe.payments() == []
