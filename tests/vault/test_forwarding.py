import base64
import json
from contextlib import closing

import pytest
import stripe
from pydantic import SecretStr

from billonce.db import Database
from billonce.model.errors import BadInput
from billonce.vault.messages import Reply, Request
from billonce.vault.proxy import Proxy
from billonce.vault.transports import handle_function_url
from billonce.vault.upstream import StripeUpstream
from billonce_sandbox.stripe import Fault
from tests.environment import serve_application


class StubUpstream:
    """An upstream for replies that the simulator does not give."""

    def __init__(self, status, body):
        self.reply = Reply(status, {"request-id": "req_1", "Set-Cookie": "a=b"}, body)
        self.requests = []

    def send(self, request):
        self.requests.append(request)
        return self.reply


def send_request(rig, caller, upstream, method="GET", body=b"", **headers):
    headers["Authorization"] = f"Bearer {caller.secret}"
    headers["Content-Type"] = "application/x-www-form-urlencoded"
    proxy = Proxy(rig.database, upstream, rig.clock)
    return proxy.handle(Request(method, "/v1/charges", "", headers, body))


def test_every_call_is_logged_with_its_keys_label(rig):
    caller = rig.create_caller(label="nightly")
    caller.v1.customers.retrieve("cus_ok")
    caller.v1.disputes.list()
    rig.expect_error(caller.charge, 100)
    rig.expect_error(caller.v1.refunds.list)
    assert set(
        rig.execute_sql("SELECT label, path, verdict, status FROM billonce_vault.calls")
    ) == {
        ("nightly", "/v1/customers/cus_ok", "allowed", 200),
        ("nightly", "/v1/disputes", "allowed", 200),
        ("nightly", "/v1/charges", "over_budget", None),
        ("nightly", "/v1/refunds", "forbidden", None),
    }


def test_a_call_takes_two_round_trips_or_three_for_an_unknown_intent(rig, caller, monkeypatch):
    known, unknown = caller.create(100), caller.create(100)
    rig.execute_sql("DELETE FROM billonce_vault.payments WHERE id = %s", unknown.id)
    trips, run = [], rig.database.run
    monkeypatch.setattr(rig.database, "run", lambda q, **named: trips.append(q) or run(q, **named))
    caller.confirm(known)
    caller.v1.charges.list()
    assert len(trips) == 4
    caller.confirm(unknown)
    assert len(trips) == 7


def test_no_connection_is_held_during_the_call_to_stripe(rig, caller):
    with Database(SecretStr(rig.database_url), size=1) as single:
        inner = Proxy(single, StubUpstream(200, b"{}"), rig.clock)
        request = Request(
            "GET", "/v1/charges", "", {"Authorization": f"Bearer {caller.secret}"}, b""
        )

        class Reentrant:
            def send(self, _):
                return inner.handle(request)

        assert Proxy(single, Reentrant(), rig.clock).handle(request).status == 200


def test_only_the_listed_headers_cross_the_proxy(rig, caller):
    upstream = StubUpstream(200, b"{}")
    reply = send_request(
        rig, caller, upstream, **{"stripe-version": "2026-12-16.endive", "Cookie": "a=b"}
    )
    assert upstream.requests[0].headers == {"Stripe-Version": "2026-12-16.endive"}
    assert reply.headers == {"Request-Id": "req_1"}
    rig.stripe.inject_fault(Fault("rate_limited", None))
    with pytest.raises(stripe.RateLimitError) as caught:
        caller.create(100)
    assert caught.value.headers["Stripe-Rate-Limited-Reason"] == "endpoint-rate"


@pytest.mark.parametrize(
    ("key", "mode"), [("sk_test_one", "test"), ("rk_live_one", "live"), ("opaque", None)]
)
def test_the_reply_gives_the_keys_mode_only_if_the_key_names_one(rig, caller, key, mode):
    rig.stripe.secret_key = key
    with (
        serve_application(rig.stripe) as url,
        closing(StripeUpstream(url, SecretStr(key))) as upstream,
    ):
        reply = send_request(rig, caller, upstream)
    assert (reply.status, reply.headers.get("Billonce-Stripe-Mode")) == (200, mode)


def test_client_secrets_are_removed(rig, caller):
    intent = caller.create(100, customer="cus_insufficient_funds")
    with pytest.raises(stripe.CardError) as caught:
        caller.confirm(intent)
    assert caught.value.error.payment_intent.client_secret is intent.client_secret is None
    assert "_secret_" not in caller.v1.payment_intents.list().last_response.body


def test_stripes_complaint_about_its_key_keeps_only_the_permission(rig, caller):
    message = "The key 'rk_live_***W4x9' is not permitted. It needs 'rak_charge_read'."
    reply = send_request(
        rig, caller, StubUpstream(403, json.dumps({"error": {"message": message}}).encode())
    )
    assert reply.status == 403
    assert b"rak_charge_read" in reply.body
    assert b"W4x9" not in reply.body
    rig.stripe.secret_key = "sk_test_rolled"
    assert rig.expect_error(caller.create, 100) == (401, "stripe_key_rejected")


def test_a_reply_that_cannot_be_read_frees_nothing(rig, caller):
    odd = [(200, b'{"object": "charge"}'), (400, b"<html>"), (200, b"[]"), (302, b"")]
    for status, body in odd:
        reply = send_request(
            rig, caller, StubUpstream(status, body), "POST", b"amount=100&currency=usd"
        )
        assert (reply.status, reply.body) == (status, body)
    assert rig.get_reserved_cents() == 400


def test_a_function_url_event_is_answered(rig, caller):
    form = "amount=6000&currency=usd&customer=cus_ok"
    event = {
        "version": "2.0",
        "rawPath": "/v1/charges",
        "rawQueryString": "",
        "requestContext": {"http": {"method": "POST"}},
        "headers": {
            "authorization": f"Bearer {caller.secret}",
            "content-type": "application/x-www-form-urlencoded",
        },
    }
    encoded = {"body": base64.b64encode(form.encode()).decode(), "isBase64Encoded": True}
    assert json.loads(handle_function_url(rig.proxy, event | encoded)["body"])["amount"] == 6000
    assert handle_function_url(rig.proxy, event | {"body": form})["statusCode"] == 402


def test_a_bad_upstream_setting_is_named_but_not_quoted():
    with pytest.raises(BadInput, match="Stripe key") as caught:
        StripeUpstream("http://127.0.0.1:1", SecretStr("sk_test_one\ntwo"))
    assert "sk_test" not in str(caught.value)
    with pytest.raises(BadInput, match="API base"):
        StripeUpstream("127.0.0.1:1", SecretStr("sk_test_one"))
