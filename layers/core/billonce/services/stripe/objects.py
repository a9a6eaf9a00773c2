"""Parses Stripe's JSON into model objects."""

from typing import Any

from billonce.model.payments import Charge, Customer, Decline, Intent
from billonce.model.tags import Tags

Json = dict[str, Any]


def read_customer(data: Json) -> Customer:
    if data.get("deleted"):
        return Customer(exists=False, payment_method=None)
    invoice_default = (data.get("invoice_settings") or {}).get("default_payment_method")
    method = invoice_default or data.get("default_source")
    return Customer(exists=True, payment_method=method, has_email=bool(data.get("email")))


def read_decline(error: Json) -> Decline:
    method = error.get("payment_method") or error.get("source") or {}
    code = error.get("decline_code") or error.get("code") or "card_declined"
    if code == "invoice_payment_intent_requires_action":
        code = "authentication_required"
    method_type = method.get("type") or method.get("object") or error.get("payment_method_type")
    return Decline(
        code, error.get("advice_code"), method.get("id"), method_type, bool(error.get("charge"))
    )


def read_intent(data: Json) -> Intent:
    error = data.get("last_payment_error")
    if data["status"] == "requires_action":
        # The payment is off-session, so `requires_action` is treated as a decline.
        error = {"code": "authentication_required"}
    automatic_methods = data.get("automatic_payment_methods") or {}
    return Intent(
        id=data["id"],
        status=data["status"],
        amount_cents=data["amount"],
        currency=data["currency"],
        stripe_customer_id=data.get("customer"),
        tags=Tags.from_metadata(data.get("metadata")),
        created=data["created"],
        charge_id=data.get("latest_charge"),
        decline=read_decline(error) if error else None,
        forbids_redirects=automatic_methods.get("allow_redirects") == "never",
        description=data.get("description"),
    )


def _read_failure(charge: Json) -> Decline:
    outcome = charge.get("outcome") or {}
    code = outcome.get("reason") or charge.get("failure_code") or "card_declined"
    method_type = (charge.get("payment_method_details") or {}).get("type")
    return Decline(code, outcome.get("advice_code"), charge.get("payment_method"), method_type)


def _read_status_and_amount(charge: Json) -> tuple[str, int]:
    """The status and the amount. Stripe calls a charge `succeeded` before it is captured."""
    if charge["status"] != "succeeded":
        return charge["status"], charge["amount"]
    if charge.get("captured", True):
        return "succeeded", charge.get("amount_captured") or charge["amount"]
    # An authorization that was released shows as refunded, and can no longer be captured.
    return "failed" if charge.get("refunded") else "authorized", charge["amount"]


def read_charge(data: Json) -> Charge:
    status, amount_cents = _read_status_and_amount(data)
    return Charge(
        id=data["id"],
        status=status,
        amount_cents=amount_cents,
        currency=data["currency"],
        stripe_customer_id=data.get("customer"),
        intent_id=data.get("payment_intent"),
        tags=Tags.from_metadata(data.get("metadata")),
        description=data.get("description"),
        created=data["created"],
        refunded_cents=data.get("amount_refunded") or 0,
        disputed=bool(data.get("disputed")),
        decline=_read_failure(data) if data["status"] == "failed" else None,
    )
