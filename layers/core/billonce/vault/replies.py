"""Parses Stripe's replies into payment rows, and sanitizes them for the caller."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, TypedDict

from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.model.tags import Tags
from billonce.model.vault import APPROVAL_REQUIRED_CODE, MODE_HEADER
from billonce.vault import invoices
from billonce.vault.client_secrets import redact_client_secrets
from billonce.vault.messages import Reply, build_error_reply
from billonce.vault.policy import Call

_RETURNED_HEADERS = {
    name.lower(): name
    for name in (
        MODE_HEADER,
        "Content-Type",
        "Idempotent-Replayed",
        "Request-Id",
        "Stripe-Rate-Limited-Reason",
        "Stripe-Should-Retry",
    )
}
# Stripe names a permission as rak_invoice_read or as 'invoice_read'.
_PERMISSION = re.compile(rb"\brak_[a-z_]{1,60}\b|(?<=')[a-z_]{1,60}_(?:read|write)(?=')")
APPROVAL_REQUIRED = (
    403,
    APPROVAL_REQUIRED_CODE,
    "Stripe queued this call under an approval rule, and executes it if a reviewer approves it"
    " in the Dashboard.",
)
_INTENT_STATES = {
    "succeeded": "paid",
    "processing": "pending",
    "canceled": "canceled",
    # Either can still be paid with no further call through the proxy.
    "requires_action": "reserved",
    "requires_capture": "reserved",
}
# Stripe did not execute the call. 409 is excluded: the conflicting call may still charge.
_REJECTIONS = {400, 401, 403, 404, 429}
_PAYMENT_OBJECT_TYPES = ("payment_intent", "charge", "invoice")


class Unreadable(Exception):
    """A reply contains a payment that does not match Stripe's documented schema."""


@contextmanager
def _translate_parse_errors() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise Unreadable(repr(error)) from error


class ObservedPayment(TypedDict):
    """A row of `billonce_vault.payments`, as one reply showed it."""

    id: str
    period: str
    namespace: str
    currency: str
    amount_cents: int
    state: str
    customer_digest: str | None


@dataclass(frozen=True)
class ChargeResult:
    # None when the outcome is unknown.
    outcome: Literal["charged", "declined", "rejected"] | None = None
    payment: ObservedPayment | None = None
    charged_at: datetime | None = None


def is_queued_for_approval(reply: Reply) -> bool:
    error = _parse_json_body(reply).get("error") if reply.status == 403 else None
    return isinstance(error, dict) and error.get("code") == APPROVAL_REQUIRED_CODE


def sanitize_reply(reply: Reply) -> Reply:
    headers = {
        _RETURNED_HEADERS[name.lower()]: value
        for name, value in reply.headers.items()
        if name.lower() in _RETURNED_HEADERS
    }
    if reply.status not in (401, 403):
        return Reply(reply.status, headers, redact_client_secrets(reply.body))
    if is_queued_for_approval(reply):
        queued = build_error_reply(*APPROVAL_REQUIRED)
        return Reply(reply.status, headers | queued.headers, queued.body)
    # Stripe's own message quotes part of the real key.
    missing = ", ".join(dict.fromkeys(name.decode() for name in _PERMISSION.findall(reply.body)))
    advice = "Check it and its permissions, and STRIPE_CONTEXT if that is set."
    cause = f"It lacks the permission {missing}." if missing else advice
    rewritten = build_error_reply(
        reply.status, "stripe_key_rejected", f"Stripe rejected the proxy's Stripe key. {cause}"
    )
    return Reply(reply.status, headers | rewritten.headers, rewritten.body)


@_translate_parse_errors()
def extract_payments(reply: Reply, namespace: str) -> list[ObservedPayment]:
    """The intents, charges and invoices of this namespace, alone, in a list or inside an error."""
    found = []
    for payment in _iter_payment_objects(_parse_json_body(reply)):
        tags = Tags.from_metadata(payment.get("metadata"))
        is_ours = tags and tags.namespace == namespace and _is_period(tags.period)
        if tags and is_ours and (observed := _to_observed_payment(payment, tags.period, namespace)):
            found.append(observed)
    return found


@_translate_parse_errors()
def parse_charge_result(reply: Reply, period: str, namespace: str) -> ChargeResult:
    """Parse the reply to POST /v1/charges. Tagged or not, the charge belongs to `period`."""
    document = _parse_json_body(reply)
    if document.get("object") == "charge":
        if observed := _to_observed_payment(document, period, namespace):
            created = datetime.fromtimestamp(document["created"], UTC)
            return ChargeResult("charged", observed, created)
    elif isinstance(error := document.get("error"), dict):
        if reply.status == 402 and error.get("type") == "card_error":
            return ChargeResult("declined")
        if reply.status in _REJECTIONS and not is_queued_for_approval(reply):
            return ChargeResult("rejected")
    return ChargeResult()


@_translate_parse_errors()
def parse_invoice_subtotal(reply: Reply) -> int:
    return int(_parse_json_body(reply)["subtotal"])


@_translate_parse_errors()
def parse_invoice_outcome(call: Call, reply: Reply) -> invoices.Outcome | None:
    return (
        invoices.classify_outcome(call, reply.status, _parse_json_body(reply))
        if call.invoice_id
        else None
    )


def _parse_json_body(reply: Reply) -> dict[str, Any]:
    try:
        document = json.loads(reply.body)
    except ValueError:
        return {}
    return document if isinstance(document, dict) else {}


def _iter_payment_objects(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if document.get("object") == "list":
        candidates = document["data"]
    elif isinstance(error := document.get("error"), dict):
        candidates = [error.get("payment_intent"), error.get("charge")]
    else:
        candidates = [document]
    for candidate in candidates:
        if isinstance(candidate, dict) and candidate.get("object") in _PAYMENT_OBJECT_TYPES:
            yield candidate


def _to_observed_payment(
    payment: dict[str, Any], period: str, namespace: str
) -> ObservedPayment | None:
    if payment["object"] == "payment_intent":
        state, captured = _INTENT_STATES.get(payment["status"], "open"), "amount_received"
    elif payment["object"] == "invoice":
        (state, payment), captured = invoices.as_payment(payment), "amount"
    elif charge_state := _get_charge_state(payment):
        state, captured = charge_state, "amount_captured"
    else:
        return None
    return ObservedPayment(
        id=payment.get("payment_intent") or payment["id"],
        period=period,
        namespace=namespace,
        currency=payment["currency"].lower(),
        # Old API versions, which a script may ask for, do not say how much was captured.
        amount_cents=(state == "paid" and payment.get(captured)) or payment["amount"],
        state=state,
        customer_digest=_hash_customer_id(payment),
    )


def _hash_customer_id(payment: dict[str, Any]) -> str | None:
    """The vault only compares customer ids, and a tag may contain text that Postgres rejects."""
    tags = Tags.from_metadata(payment.get("metadata"))
    return hashlib.sha256(json.dumps(tags.customer_id).encode()).hexdigest()[:32] if tags else None


def _get_charge_state(charge: dict[str, Any]) -> str | None:
    """`None` for a failed charge, which releases no budget: its intent can be confirmed again."""
    if charge["status"] != "succeeded":
        return "pending" if charge["status"] == "pending" else None
    has_intent = bool(charge.get("payment_intent"))
    if not charge["captured"]:
        # An authorization that is released, or that lapses, shows as refunded.
        return "canceled" if charge.get("refunded") and not has_intent else "reserved"
    # An intent may capture the rest later. Its own status says when that is over.
    is_partial = charge.get("amount_captured", charge["amount"]) < charge["amount"]
    return "reserved" if is_partial and has_intent else "paid"


def _is_period(text: str) -> bool:
    try:
        Period.parse(text)
    except BadInput:
        return False
    return True
