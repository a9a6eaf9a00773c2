"""Stripe's recorded replies about invoices, as the vault's books read them."""

import json

from billonce.model.tags import Tags
from billonce.vault import replies
from billonce.vault.messages import Reply
from billonce.vault.policy import Call
from tests.recorded.recordings import list_recordings, load_recording, needs_recordings

pytestmark = needs_recordings

TAGS = Tags("acme", "2026-11", "billing").as_metadata()


def build_reply(exchange, **changes):
    return Reply(exchange.status, {}, json.dumps(exchange.body | changes).encode())


def test_an_invoice_is_booked_under_its_own_id_at_its_subtotal():
    states = set()
    for exchange in (each for name in list_recordings() for each in load_recording(name)):
        invoice = exchange.body
        if invoice.get("object") == "invoice" and not invoice.get("deleted"):
            assert replies.extract_payments(build_reply(exchange), "billing") == []
            [seen] = replies.extract_payments(build_reply(exchange, metadata=TAGS), "billing")
            amount = 0 if invoice["status"] == "draft" else invoice["subtotal"]
            assert (seen["id"], seen["amount_cents"]) == (invoice["id"], amount)
            states.add((invoice["status"], seen["state"]))
    assert states == {
        ("draft", "open"),
        ("open", "pending"),
        ("uncollectible", "pending"),
        ("void", "canceled"),
        ("paid", "paid"),
    }


def test_a_deleted_draft_and_a_missing_one_are_both_read_as_deleted():
    for exchange in (
        load_recording("invoice-delete-draft")[1],
        load_recording("invoice-missing")[0],
    ):
        call = Call("read", exchange.method, exchange.path, invoice_id="in_1")
        assert replies.parse_invoice_outcome(call, build_reply(exchange)) == "deleted"
        assert replies.extract_payments(build_reply(exchange), "billing") == []
