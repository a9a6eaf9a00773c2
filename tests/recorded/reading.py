"""Parses a Stripe reply with billonce's readers."""

import json

import stripe

from billonce.services.stripe.failures import classify_error
from billonce.services.stripe.objects import read_charge, read_customer, read_decline, read_intent

READERS = {"charge": read_charge, "customer": read_customer, "payment_intent": read_intent}


class _StubHttpClient(stripe.HTTPClient):
    name = "recorded"

    def __init__(self, status, body):
        super().__init__()
        self._reply = json.dumps(body), status, {}

    def request(self, *_, **__):
        return self._reply


def parse_reply(status, body):
    """Pass the reply through the real SDK, and return the model object or the failure."""
    client = stripe.StripeClient("unused", http_client=_StubHttpClient(status, body))
    try:
        data = client.raw_request("get", "/v1/anything").data
    except stripe.StripeError as raised:
        return classify_error(raised)
    if data["object"] == "list":
        [data] = data["data"]
    # Billing never asks for an expansion.
    data = {name: _collapse_to_id(value) for name, value in data.items()}
    return READERS.get(data["object"], dict)(data)


def extract_decline(failure):
    return read_decline(failure.error)


def _collapse_to_id(value):
    return value["id"] if isinstance(value, dict) and {"id", "object"} <= value.keys() else value
