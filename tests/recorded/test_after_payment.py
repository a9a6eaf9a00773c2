"""Recorded refunds, disputes, credit notes and events, replayed on the simulator."""

import re

import pytest

from billonce.services.stripe.reversal_calls import ReversalCalls, read_refund
from tests.recorded.recordings import load_recording, needs_recordings
from tests.recorded.test_simulator import PaymentReplayer

pytestmark = needs_recordings

ID = re.compile(r"\b([a-z]{2,4})_(?=[a-z]*[A-Z0-9])[A-Za-z0-9]{14,}\b")
# Fields that depend on the time, the message text or the account.
NOT_COMPARED = {"created", "message", "reason", "doc_url", "request_log_url", "evidence_details"}


def find_differences(ours, theirs, path=""):
    """The simulator may omit a field, but each field that it sends must match Stripe's."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for name in ours.keys() - NOT_COMPARED:
            yield from find_differences(ours[name], theirs.get(name), f"{path}.{name}")
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for pair in zip(ours, theirs, strict=True):
            yield from find_differences(*pair, path)
    elif ID.sub(r"\1", str(ours)) != ID.sub(r"\1", str(theirs)):
        yield path, ours, theirs


def replay_recording(stage, name, needed):
    for exchange in load_recording(name):
        path = re.sub(r"du_\w+", stage.ids.get("du", ""), exchange.path)
        params = exchange.params | {"invoice": stage.ids["in"]} if "in" in stage.ids else None
        status, body = stage.replay(exchange._replace(params=params or exchange.params), path)
        assert (status, list(find_differences(body, exchange.body))) == (exchange.status, [])
        if status == 200:
            assert needed <= body.get("data", [body])[0].keys()
        else:
            for field in ("code", "param"):
                assert body["error"].get(field) == exchange.body["error"].get(field)


def create_test_payment(stage, amount):
    return stage.create_payment(
        {"amount": amount, "currency": "usd", "customer": "cus", "metadata": {}}
    )


@pytest.mark.parametrize(
    ("name", "paid", "left"),
    [("refund-partial-rest-again", 5000, 0), ("refund-too-much", 3200, 2500)],
)
def test_refunds(clock, name, paid, left):
    stage = PaymentReplayer(clock)
    create_test_payment(stage, paid)
    replay_recording(stage, name, {"amount", "charge", "metadata", "status"})
    assert stage.stripe.get_account_balance() == left


def test_a_refund_of_an_unknown_charge(clock):
    replay_recording(PaymentReplayer(clock), "refund-unknown-charge", set())


def test_a_dispute_bars_a_refund_until_it_is_won(clock):
    stage = PaymentReplayer(clock)
    stage.ids["du"] = stage.stripe.dispute(create_test_payment(stage, 6000))
    replay_recording(
        stage, "dispute-open-refund-refused", {"amount", "is_charge_refundable", "status"}
    )
    assert stage.stripe.get_account_balance() == 0
    stage.stripe.close_dispute(stage.ids["du"], won=True)
    replay_recording(stage, "dispute-won-then-refund", {"amount", "charge", "status"})
    assert stage.stripe.get_account_balance() == 5900


def test_an_inquiry_takes_no_money(clock):
    stage = PaymentReplayer(clock)
    stage.stripe.dispute(create_test_payment(stage, 1700), inquiry=True)
    replay_recording(stage, "dispute-inquiry", {"amount", "is_charge_refundable", "status"})
    assert stage.stripe.get_account_balance() == 1700


def test_a_credit_note_that_refunds(clock):
    stage = PaymentReplayer(clock)
    stage.ids["in"] = stage.send("POST", "/v1/invoices", {"customer": stage.ids["cus"]})[1]["id"]
    path = f"/v1/invoices/{stage.ids['in']}"
    stage.send(
        "POST", f"{path}/add_lines", {"lines[0][amount]": 1500, "lines[0][description]": "A"}
    )
    stage.send("POST", f"{path}/pay", {})
    replay_recording(
        stage, "credit-note-with-refund", {"post_payment_amount", "refunds", "subtotal", "total"}
    )
    assert stage.stripe.get_account_balance() == 1000


def test_a_polled_event(clock):
    stage, [exchange] = PaymentReplayer(clock), load_recording("event-list")
    stage.stripe.set_email(stage.ids["cus"], "new@example.com")
    status, body = stage.replay(exchange)
    [ours], [theirs] = (each.pop("data") for each in (body, exchange.body))
    assert (status, body) == (200, exchange.body)
    data, recorded = ours.pop("data"), theirs["data"]
    assert list(find_differences(ours, theirs)) == []
    assert data.keys() == recorded.keys()
    assert data["object"]["object"] == recorded["object"]["object"]
    assert data["previous_attributes"] == {"email": "billing@example.com"}


def create_stubbed_reader(*objects):
    """Build the readers on a stub that returns these objects as the only page of any list."""
    return ReversalCalls(lambda *_: {}, lambda *_, **__: iter([list(objects)]))


@pytest.mark.parametrize("name", ["refund-partial-rest-again", "refund-too-much"])
def test_a_recorded_refund_is_read(name):
    exchange = load_recording(name)[0]
    refund = read_refund(exchange.body)
    assert (refund.taken_cents, refund.is_undecided) == (int(exchange.params["amount"]), False)


@pytest.mark.parametrize(
    ("name", "cents"), [("dispute-open-refund-refused", 6000), ("dispute-inquiry", 0)]
)
def test_a_recorded_dispute_is_read(name, cents):
    [dispute] = create_stubbed_reader(*load_recording(name)[0].body["data"]).list_disputes("ch")
    assert (dispute.kind, dispute.taken_cents, dispute.is_undecided) == ("dispute", cents, True)


def test_a_recorded_event_names_its_object():
    [event] = load_recording("event-list")[0].body["data"]
    [page] = create_stubbed_reader(event).iter_changed_pages("events", 0, None)
    assert page == ([event["data"]["object"]["id"]], event["id"], [])
