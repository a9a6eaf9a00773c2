"""The simulator's idempotency keys, limits and faults, through the real SDK over HTTP."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import stripe as sdk

from billonce_http import serve_wsgi
from billonce_sandbox.stripe import ConnectionDropped, Fault, StripeSimulator
from billonce_sandbox.stripe.guards import RateLimiter, SlidingWindow

BILL = {"amount": 4900, "currency": "usd", "customer": "cus_1"}
OFF_SESSION = {"off_session": True}
KEY = {"idempotency_key": "key"}
AUTHORIZED = {"Authorization": "Bearer sk_test_sandbox"}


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


@pytest.fixture
def intent(api):
    return api.payment_intents.create(BILL).id


@pytest.fixture
def confirm(api, intent):
    return lambda key="key": api.payment_intents.confirm(
        intent, OFF_SESSION, {"idempotency_key": key}
    )


@contextmanager
def block_call_in_hook(stripe, hook, call):
    """Keep a call waiting in one of the simulator's hooks for the length of the block."""
    arrived, released = threading.Event(), threading.Event()

    def wait_for_release(*_):
        setattr(stripe, hook, None)
        arrived.set()
        released.wait(10)
        return 0

    setattr(stripe, hook, wait_for_release)
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(call)
        assert arrived.wait(10)
        try:
            yield outcome
        finally:
            released.set()


def test_a_key_replays_for_a_day_and_then_charges_again(stripe, api, clock):
    first = api.charges.create(BILL, KEY)
    clock.advance(hours=24, seconds=-1)
    replay = api.charges.create(dict(reversed(BILL.items())), KEY)
    assert "Idempotent-Replayed" not in first.last_response.headers
    assert (replay.id, replay.last_response.headers["Idempotent-Replayed"]) == (first.id, "true")
    assert len(stripe.payments()) == 1
    clock.advance(seconds=1)
    api.charges.create(BILL, KEY)
    assert len(stripe.payments()) == 2


def test_a_key_is_tied_to_its_parameters_and_endpoint(stripe, api):
    api.charges.create(BILL, KEY)
    for call, params in (
        (api.charges.create, {**BILL, "amount": 4901}),
        (api.payment_intents.create, BILL),
    ):
        assert isinstance(expect_stripe_error(call, params, KEY), sdk.IdempotencyError)
    assert (
        expect_stripe_error(api.charges.create, BILL, {"idempotency_key": "k" * 256}).http_status
        == 400
    )
    assert len(stripe.payments()) == 1


def test_a_decline_is_stored(stripe, confirm):
    method = stripe.set_method("cus_1", "insufficient_funds", slot="default_source")
    expect_stripe_error(confirm)
    stripe.set_behaviour(method, "ok")
    assert expect_stripe_error(confirm).headers["Idempotent-Replayed"] == "true"
    assert confirm("another").status == "succeeded"
    assert len(stripe.list_charges()) == 2


def test_a_bad_api_key_and_a_validation_error_are_not_stored(api, url):
    other_caller = sdk.StripeClient("sk_test_other", base_addresses={"api": url}).v1
    assert isinstance(
        expect_stripe_error(other_caller.charges.create, BILL, KEY), sdk.AuthenticationError
    )
    expect_stripe_error(api.charges.create, {**BILL, "colour": "red"}, KEY)
    assert api.charges.create(BILL, KEY).paid


def test_a_slow_confirm_holds_its_key_and_its_intent(stripe, api, intent, confirm):
    with block_call_in_hook(stripe, "confirm_latency", confirm) as outcome:
        resent = expect_stripe_error(confirm)
        assert (resent.http_status, resent.error.code) == (409, "idempotency_key_in_use")
        for rival in (
            expect_stripe_error(confirm, "rival"),
            expect_stripe_error(api.payment_intents.cancel, intent),
        ):
            assert (rival.http_status, rival.error.code) == (429, "lock_timeout")
            assert "Stripe-Rate-Limited-Reason" not in rival.headers
        assert api.payment_intents.retrieve(intent).status == "requires_payment_method"
    assert outcome.result().status == confirm().status == "succeeded"
    assert expect_stripe_error(confirm, "rival").http_status == 400
    assert len(stripe.payments()) == 1


def test_a_request_held_by_the_hook_can_be_overtaken(stripe, api, intent, confirm):
    with block_call_in_hook(stripe, "before_request", confirm) as outcome:
        assert expect_stripe_error(confirm).http_status == 409
        api.payment_intents.cancel(intent)
    assert outcome.exception().code == "payment_intent_unexpected_state"
    assert stripe.list_charges() == []


def test_the_hook_after_a_request_sees_its_effect(stripe, confirm):
    seen = []
    stripe.after_request = lambda request: seen.append((request, len(stripe.payments())))
    confirm()
    [(request, payments)] = seen
    assert (request.operation, request.customer) == ("intent.confirm", "cus_1")
    assert (request.idempotency_key, request.status, payments) == ("key", 200, 1)
    assert stripe.requests[-1] is request


def test_racing_confirms_pay_once(stripe, confirm):
    stripe.confirm_latency = lambda: 0.005
    with ThreadPoolExecutor(8) as pool:
        outcomes = [pool.submit(confirm, f"key-{number}") for number in range(24)]
    assert sum(outcome.exception() is None for outcome in outcomes) == 1
    assert len(stripe.list_charges()) == 1


@pytest.mark.parametrize(
    ("kind", "status", "paid_at_once"),
    [
        ("lost_request", None, 0),
        ("lost_reply", None, 1),
        ("conflict", 409, 0),
        ("rate_limited", 429, 0),
        ("lock_timeout", 429, 0),
        ("unavailable", 503, 0),
    ],
)
def test_a_resend_gets_past_a_passing_fault(stripe, confirm, kind, status, paid_at_once):
    stripe.inject_fault(Fault(kind, times=2))
    assert [expect_stripe_error(confirm).http_status for _ in range(2)] == [status] * 2
    assert len(stripe.payments()) == paid_at_once
    assert confirm().status == "succeeded"
    assert len(stripe.payments()) == 1


@pytest.mark.parametrize(
    ("kind", "paid_at_once", "paid_later"),
    [("stored_500", 0, 0), ("stored_500_after_effect", 1, 1), ("stored_500_late_effect", 0, 1)],
)
def test_a_500_is_stored_whatever_came_of_it(
    stripe, confirm, clock, kind, paid_at_once, paid_later
):
    stripe.inject_fault(Fault(kind, seconds=60))
    assert expect_stripe_error(confirm).headers["Stripe-Should-Retry"] == "false"
    clock.advance(seconds=59)
    assert len(stripe.payments()) == paid_at_once
    clock.advance(seconds=1)
    assert len(stripe.payments()) == paid_later
    assert expect_stripe_error(confirm).http_status == 500


@pytest.mark.parametrize(("verb", "payments"), [("confirm", 1), ("cancel", 0)])
def test_a_late_effect_needs_an_open_intent(stripe, api, intent, confirm, clock, verb, payments):
    stripe.inject_fault(Fault("stored_500_late_effect", seconds=60))
    expect_stripe_error(confirm)
    getattr(api.payment_intents, verb)(intent, OFF_SESSION if verb == "confirm" else {})
    clock.advance(seconds=60)
    assert len(stripe.list_charges()) == payments


def test_a_replay_does_not_use_up_a_500(stripe, confirm):
    confirm()
    stripe.inject_fault(Fault("stored_500"))
    assert confirm().status == "succeeded"
    assert expect_stripe_error(confirm, "another").http_status == 500


def test_faults_match_by_operation_and_customer(stripe, api):
    stripe.add_customer("cus_2")
    stripe.inject_fault(Fault("unavailable", operation=None, customer="cus_2", times=None))
    stripe.inject_fault(Fault("conflict", operation="charge.list"))
    assert api.customers.retrieve("cus_1").id == "cus_1"
    assert [expect_stripe_error(api.customers.retrieve, "cus_2").http_status for _ in range(3)] == [
        503
    ] * 3
    stripe.clear_faults()
    assert api.customers.retrieve("cus_2").id == "cus_2"
    stripe.fault_source = lambda request: Fault("lost_request")
    with pytest.raises(ConnectionDropped):
        stripe.handle_request("GET", "/v1/charges", "", AUTHORIZED, b"")
    assert stripe.requests[-1].fault == "lost_request"


def test_each_endpoint_has_its_own_rate_limit_and_a_429_is_not_stored(stripe, api):
    stripe.rate_limit = 0.001
    api.charges.create(BILL)
    limited = expect_stripe_error(api.charges.create, BILL, KEY)
    assert isinstance(limited, sdk.RateLimitError)
    assert limited.headers["Stripe-Rate-Limited-Reason"] == "endpoint-rate"
    assert len(api.charges.list().data) == 1
    stripe.rate_limit, stripe.account_rate_limit = None, 0.001
    assert api.charges.create(BILL, KEY).paid
    assert (
        expect_stripe_error(api.charges.list).headers["Stripe-Rate-Limited-Reason"] == "global-rate"
    )


def test_the_limiter_allows_its_rate_and_one_seconds_burst():
    limiter = RateLimiter()
    assert sum(limiter.try_acquire("a", 25, 0) for _ in range(100)) == 25
    assert sum(limiter.try_acquire("a", 25, tick / 128) for tick in range(1281)) == 250
    assert sum(limiter.try_acquire("a", 25, 1000) for _ in range(100)) == 25


def test_the_window_allows_its_rate_in_any_one_second_and_no_more():
    window = SlidingWindow()
    assert sum(window.try_acquire("a", 25, 0.75) for _ in range(100)) == 25
    assert not window.try_acquire("a", 25, 1.749)
    assert window.try_acquire("b", 25, 1.749)
    allowed = [tick for tick in range(224, 1504) if window.try_acquire("a", 25, tick / 128)]
    assert len(allowed) == 250
    assert min(later - first for first, later in zip(allowed, allowed[25:], strict=False)) == 128


def test_the_window_limits_each_endpoint_and_the_account(stripe, api):
    stripe.limiter, stripe.rate_limit = SlidingWindow(), 0.001
    api.charges.create(BILL)
    limited = expect_stripe_error(api.charges.create, BILL, KEY)
    assert limited.headers["Stripe-Rate-Limited-Reason"] == "endpoint-rate"
    assert len(api.charges.list().data) == 1
    stripe.rate_limit, stripe.account_rate_limit = None, 0.001
    assert api.charges.create(BILL, KEY).paid
    assert (
        expect_stripe_error(api.charges.list).headers["Stripe-Rate-Limited-Reason"] == "global-rate"
    )


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v1/transfers", b"", 404),
        ("/v1/payment_intents/pi_none/confirm", b"", 404),
        ("/v1/charges", b"\xff", 400),
        ("/v1/charges", b"amount=1&amount[a]=2", 400),
        ("/v1/charges", b"amount[a]=2&currency[]=usd", 400),
        ("/v1/charges", b"metadata[a][b]=c", 400),
    ],
)
def test_a_malformed_request_gets_a_stripe_error(stripe, path, body, status):
    reply = stripe.handle_request("POST", path, "", AUTHORIZED, body)
    assert reply.status == status
    assert b"invalid_request_error" in reply.body
