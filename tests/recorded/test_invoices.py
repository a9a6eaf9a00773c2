"""Each recorded invoice scenario, replayed on the simulator, gets Stripe's response."""

import json
import re
from urllib.parse import urlencode

import pytest

from billonce_sandbox.stripe import StripeSimulator
from tests.recorded.recordings import list_recordings, load_recording, needs_recordings

pytestmark = needs_recordings

ID = re.compile(r"\b(cus|pm|pi|ch|in|il|ii|di|inpay)_(?:\w{14,}|NORMALIZED)\b")
TIMES = {"created", "date", "effective_at", "start", "end", "finalized_at", "paid_at"}
TIMES |= {"canceled_at", "marked_uncollectible_at", "voided_at"}
# These differ from account to account, or were masked, so only their presence is compared.
PRESENCE = TIMES | {"client_secret", "customer", "customer_email", "hosted_invoice_url", "id"}
PRESENCE |= {"invoice_pdf", "message", "number", "payment_method", "payment_method_types"}
# Newer than some or all of the recordings. Any other field that Stripe lacked is a failure.
NEWER = {"allowed_payment_method_types", "amount_paid_off_stripe", "quantity_decimal", "subtotal"}
# The customer's name is not replayed, and a payment's error is compared where it is raised.
SKIPPED = {"customer_name", "last_payment_error"}


class InvoiceReplayer:
    """A simulator, and its id for each kind of id in a recording."""

    def __init__(self, clock):
        self.stripe = StripeSimulator(clock)
        self.customer = "cus_00000000000001"
        self.ids = {"cus": self.customer}
        self.stripe.add_customer(self.customer)
        self.stripe.set_email(self.customer, "billing@example.com")

    def send(self, method, path, params=None):
        headers = {"Authorization": f"Bearer {self.stripe.secret_key}"}
        reply = self.stripe.handle_request(
            method, self._translate_ids(path), urlencode(params or {}), headers, b""
        )
        for invoice in self.stripe.list_invoices():
            self.ids |= {"in": invoice.id, "pi": invoice.intent_id}
        return reply.status, json.loads(reply.body)

    def replay(self, exchange):
        params = {name: self._translate_ids(value) for name, value in exchange.params.items()}
        if "discounts[0][coupon]" in params:
            params["discounts[0][coupon]"] = self.ids["coupon"]
        return self.send(exchange.method, exchange.path, params)

    def _translate_ids(self, text):
        text = text.replace("{id}", self.ids.get("in", ""))
        return ID.sub(lambda match: self.ids[match[1]], text)

    def create_invoice(self, like, *steps):
        """Create an invoice with the terms and lines of `like`, then POST each of `steps`."""
        terms = {"customer": self.customer, "auto_advance": like.get("auto_advance", False)}
        if like.get("due_date"):
            days = (like["due_date"] - like["created"]) // 86_400
            terms |= {"collection_method": "send_invoice", "days_until_due": days}
        assert self.send("POST", "/v1/invoices", terms)[0] == 200
        for line in like.get("lines", {"data": [{"amount": like.get("amount", 700)}]})["data"]:
            fields = {f"lines[0][{name}]": line.get(name, "") for name in ("amount", "description")}
            assert self.send("POST", "/v1/invoices/{id}/add_lines", fields)[0] == 200
        for step in steps:
            assert self.send("POST", f"/v1/invoices/{{id}}/{step}")[0] == 200

    def create_declining_invoice(self, like):
        self.stripe.set_method(self.customer, like["error"]["decline_code"])
        self.create_invoice(like["error"]["payment_intent"], "finalize")

    def add_half_price_coupon(self, _):
        self.ids["coupon"] = self.stripe.add_coupon(percent_off=50)


# Setup for each recording, run before its first call. It receives the first reply.
ARRANGE = {
    "invoice-discount-and-its-payment": InvoiceReplayer.add_half_price_coupon,
    "invoice-finalize-void-twice": InvoiceReplayer.create_invoice,
    "invoice-finalize-zero-total": InvoiceReplayer.create_invoice,
    "invoice-paid-out-of-band": lambda s, like: s.create_invoice(like, "finalize", "send"),
    "invoice-paid-refusals": lambda s, like: s.create_invoice(like, "pay"),
    "invoice-pay-declined": InvoiceReplayer.create_declining_invoice,
    "invoice-send-open": InvoiceReplayer.create_invoice,
    "invoice-uncollectible-twice": lambda s, like: s.create_invoice(like, "finalize"),
    "invoice-void-draft": InvoiceReplayer.create_invoice,
}


def find_differences(ours, theirs, path=""):
    """Find the fields whose value from the simulator differs from Stripe's."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for name in ours.keys() - SKIPPED:
            if name not in theirs:
                if name not in NEWER:
                    yield f"{path}.{name}", ours[name], "absent"
            else:
                pair = (normalize_field(each, name) for each in (ours, theirs))
                yield from find_differences(*pair, f"{path}.{name}")
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from find_differences(*pair, f"{path}[{index}]")
    elif ID.sub(r"\1_", repr(ours)) != ID.sub(r"\1_", repr(theirs)):
        yield path, ours, theirs


def normalize_field(document, name):
    if name == "due_date" and document[name]:
        return document[name] - document["created"]
    return bool(document[name]) if name in PRESENCE else document[name]


@pytest.mark.parametrize(
    "name", [name for name in list_recordings() if name.startswith("invoice-")]
)
def test_the_simulator_answers_as_stripe_did(clock, name):
    stage, exchanges = InvoiceReplayer(clock), load_recording(name)
    if name in ARRANGE:
        ARRANGE[name](stage, exchanges[0].body)
    for exchange in exchanges:
        status, body = stage.replay(exchange)
        assert status == exchange.status, body
        assert list(find_differences(body, exchange.body)) == []
        for field in ("type", "code", "param", "decline_code", "charge", "payment_intent"):
            assert (field in body.get("error", ())) == (field in exchange.body.get("error", ()))
