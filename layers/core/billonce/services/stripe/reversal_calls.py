"""Reading what happened after a payment: events, refunds, credit notes and disputes."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain
from typing import NamedTuple

from billonce.model.reversals import REFUND_TAG, Reversal
from billonce.services.stripe.objects import Json

# Stripe takes 20 at most.
EVENT_TYPES = (
    "charge.dispute.closed",
    "charge.dispute.created",
    "charge.dispute.funds_reinstated",
    "charge.dispute.funds_withdrawn",
    "charge.dispute.updated",
    "charge.refund.updated",
    "charge.refunded",
    "credit_note.created",
    "credit_note.voided",
    "customer.updated",
    "invoice.marked_uncollectible",
    "invoice.paid",
    "invoice.payment_failed",
    "invoice.voided",
    "invoice_payment.paid",
    "refund.created",
    "refund.failed",
    "refund.updated",
)
# The field that names the charge, invoice or customer that an event's object concerns.
_SUBJECTS = {
    "dispute": "charge",
    "refund": "charge",
    "credit_note": "invoice",
    "invoice_payment": "invoice",
}
_REVERSING = ("charge", "credit_note", "dispute", "refund")
_BANK_DEBITS = (
    "ach_debit",
    "acss_debit",
    "au_becs_debit",
    "bacs_debit",
    "nz_bank_account",
    "sepa_debit",
    "us_bank_account",
)


class ChangedPage(NamedTuple):
    object_ids: list[str]
    last_id: str
    # The charges and invoices in `object_ids` that may have a refund, credit note or dispute.
    reversed_ids: list[str]


class ReversalCalls:
    def __init__(
        self, send: Callable[..., Json], pages: Callable[..., Iterator[list[Json]]]
    ) -> None:
        self._send = send
        self._pages = pages

    def iter_changed_pages(
        self, listing: str, since: int, after: str | None
    ) -> Iterator[ChangedPage]:
        """Yield the object ids that `listing` references, newest first.

        `listing` is `events`, `refunds`, `credit_notes` or `disputes`. An event has the schema of
        the account's API version, so only ids are read from it.
        """
        types = {"types": list(EVENT_TYPES)} if listing == "events" else {}
        for page in self._pages(listing, since, after, **types):
            objects = [each["data"]["object"] if types else each for each in page]
            reversing = [each for each in objects if each["object"] in _REVERSING]
            yield ChangedPage(
                _extract_subject_ids(objects), page[-1]["id"], _extract_subject_ids(reversing)
            )

    def list_for_charge(
        self, charge_id: str | None, invoice_id: str | None = None
    ) -> list[Reversal]:
        listed = self._list_all("refunds", charge=charge_id) if charge_id else []
        notes = self._list_all("credit_notes", invoice=invoice_id) if invoice_id else []
        # A credit note's metadata does not reach its refund.
        by_refund = {part["refund"]: note for note in notes for part in note["refunds"]}
        refunds = [
            _apply_credit_note(read_refund(each), by_refund.get(each["id"])) for each in listed
        ]
        others = [each for each in map(_read_non_refund_credit, notes) if each.amount_cents]
        return refunds + others + (self.list_disputes(charge_id) if charge_id else [])

    def list_disputes(self, charge_id: str) -> list[Reversal]:
        listed = self._list_all("disputes", charge=charge_id)
        if not listed:
            return []
        method = self._send("get", ["charges", charge_id]).get("payment_method_details") or {}
        kind = "return" if method.get("type") in _BANK_DEBITS else "dispute"
        return [_read_reversal(each, kind) for each in listed]

    def fetch_creditable_lines(self, invoice_id: str) -> dict[str, int]:
        """By line id: its amount before tax, less what credit notes have taken off it."""
        lines = self._list_all(["invoices", invoice_id, "lines"])
        remaining_cents = Counter({line["id"]: line["amount"] for line in lines})
        for note in self._list_all("credit_notes", invoice=invoice_id):
            if note["status"] != "void":
                for line in self._list_all(["credit_notes", note["id"], "lines"]):
                    remaining_cents[line.get("invoice_line_item")] -= line["amount"]
        return dict(+remaining_cents)

    def preview_credit_note_total(self, note: Mapping[str, object]) -> int:
        """Return the total of `note` with tax, without creating it."""
        return int(self._send("get", ["credit_notes", "preview"], note)["total"])

    def _list_all(self, listing: str | list[str], **filters: str) -> list[Json]:
        return list(chain.from_iterable(self._pages(listing, **filters)))


def _extract_subject_ids(objects: list[Json]) -> list[str]:
    ids = (each.get(_SUBJECTS.get(each["object"], "id")) for each in objects)
    return sorted(set(filter(None, ids)))


def _read_non_refund_credit(note: Json) -> Reversal:
    """Return the part of `note` credited to the customer's Stripe balance or out of band."""
    cents = note["post_payment_amount"] - sum(part["amount_refunded"] for part in note["refunds"])
    return replace(_read_reversal(note, "refund"), amount_cents=cents)


def _read_reversal(data: Json, kind: str) -> Reversal:
    created_at = datetime.fromtimestamp(data["created"], UTC)
    return Reversal(data["id"], kind, data["status"], data["amount"], created_at)


def read_refund(data: Json) -> Reversal:
    refund_id = (data.get("metadata") or {}).get(REFUND_TAG)
    return replace(
        _read_reversal(data, "refund"), refund_id=refund_id, before_tax_cents=data["amount"]
    )


def _apply_credit_note(refund: Reversal, note: Json | None) -> Reversal:
    if note is None:
        return refund
    refund_id = (note.get("metadata") or {}).get(REFUND_TAG)
    return replace(refund, refund_id=refund_id, before_tax_cents=note["subtotal"])
