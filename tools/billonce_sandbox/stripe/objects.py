"""Stripe's objects, and their JSON. Times are Unix seconds.

Metadata is replaced, never changed in place, so copies of an object can share it.
"""

from dataclasses import dataclass, field
from typing import ClassVar
from urllib.parse import urlencode

from billonce_sandbox.stripe.after_payment.objects import Dispute as Dispute
from billonce_sandbox.stripe.after_payment.objects import Event, PaymentRecord, Refund
from billonce_sandbox.stripe.invoices.objects import Coupon, Line
from billonce_sandbox.stripe.methods import Mandate, SetupIntent
from billonce_sandbox.stripe.methods import Method as Method
from billonce_sandbox.stripe.wire import Json

ADDRESS_FIELDS = ("city", "country", "line1", "line2", "postal_code", "state")


@dataclass(slots=True)
class Customer:
    kind: ClassVar[str] = "customer"
    id: str
    created: int
    invoice_default: str | None = None
    default_source: str | None = None
    deleted: bool = False
    name: str | None = None
    email: str | None = None
    description: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    address: dict[str, str | None] | None = None
    currency: str | None = None  # that of their first invoice, item or balance
    balances: dict[str, int] = field(default_factory=dict)  # by currency
    coupon: Coupon | None = None
    loose_items: list[Line] = field(default_factory=list)
    invoices_numbered: int = 0

    def render(self) -> Json:
        if self.deleted:
            return {"deleted": True}
        return {
            "address": self.address,
            "balance": self.balances.get(self.currency or "", 0),
            "created": self.created,
            "currency": self.currency,
            "default_source": self.default_source,
            "description": self.description,
            "email": self.email,
            "invoice_settings": {"default_payment_method": self.invoice_default},
            "metadata": self.metadata,
            "name": self.name,
        }


@dataclass(slots=True)
class Intent:
    kind: ClassVar[str] = "payment_intent"
    id: str
    created: int
    amount: int
    currency: str
    metadata: dict[str, str]
    customer: str | None = None
    description: str | None = None
    status: str = "requires_payment_method"
    payment_method: str | None = None
    allowed_payment_method_types: list[str] | None = None
    amount_received: int = 0
    latest_charge: str | None = None
    last_payment_error: Json | None = None
    canceled_at: int | None = None
    cancellation_reason: str | None = None
    confirms: int = 0
    confirmed_at: int = 0  # timestamp of the latest confirm
    # None for an intent without automatic payment methods.
    allow_redirects: str | None = "always"
    payment_method_types: list[str] = field(default_factory=list)
    capture_method: str = "automatic_async"
    return_url: str | None = None
    invoice: str | None = None  # The API does not show it.

    @property
    def client_secret(self) -> str:
        return f"{self.id}_secret_sandbox"

    def _render_next_action(self) -> Json | None:
        if self.status != "requires_action":
            return None
        if self.return_url is None:
            return {"type": "use_stripe_sdk"}
        query = {"payment_intent": self.id, "payment_intent_client_secret": self.client_secret}
        url = f"https://hooks.stripe.invalid/3d_secure_2/hosted?{urlencode(query)}"
        redirect = {"return_url": self.return_url, "url": url}
        return {"type": "redirect_to_url", "redirect_to_url": redirect}

    def render(self) -> Json:
        automatic = {"allow_redirects": self.allow_redirects, "enabled": True}
        return {
            "allowed_payment_method_types": self.allowed_payment_method_types,
            "amount": self.amount,
            "amount_capturable": self.amount if self.status == "requires_capture" else 0,
            "amount_received": self.amount_received,
            "automatic_payment_methods": automatic if self.allow_redirects else None,
            "canceled_at": self.canceled_at,
            "cancellation_reason": self.cancellation_reason,
            "capture_method": self.capture_method,
            "client_secret": self.client_secret,
            "created": self.created,
            "currency": self.currency,
            "customer": self.customer,
            "description": self.description,
            "last_payment_error": self.last_payment_error,
            "latest_charge": self.latest_charge,
            "metadata": self.metadata,
            "next_action": self._render_next_action(),
            "payment_method": self.payment_method,
            "payment_method_types": self.payment_method_types,
            "status": self.status,
        }


@dataclass(slots=True)
class Charge:
    kind: ClassVar[str] = "charge"
    id: str
    created: int
    customer: str | None
    amount: int
    currency: str
    description: str | None
    metadata: dict[str, str]
    intent_id: str | None = None
    payment_method: str | None = None
    status: str = "pending"
    failure_code: str | None = None
    decline_code: str | None = None
    amount_refunded: int = 0
    disputed: bool = False
    # Also true of a pending bank debit, as in Stripe.
    captured: bool = True
    method_type: str = "card"
    behaviour: str = "ok"  # the payment method's behavior at creation

    def render(self) -> Json:
        failed = self.status == "failed"
        captured = self.captured and not failed
        return {
            "amount": self.amount,
            "amount_captured": self.amount if captured else 0,
            "amount_refunded": self.amount_refunded,
            "captured": captured,
            "created": self.created,
            "currency": self.currency,
            "customer": self.customer,
            "description": self.description,
            "disputed": self.disputed,
            "failure_code": self.failure_code,
            "failure_message": "The payment was declined." if failed else None,
            "metadata": self.metadata,
            "outcome": {
                "type": "issuer_declined" if failed else "authorized",
                "reason": self.decline_code,
            },
            "paid": self.status == "succeeded",
            "payment_intent": self.intent_id,
            "payment_method": self.payment_method,
            "payment_method_details": {"type": self.method_type, self.method_type: {}},
            "refunded": self.amount_refunded == self.amount,
            "status": self.status,
        }


Resource = (
    Customer
    | Method
    | Intent
    | Charge
    | Dispute
    | Mandate
    | SetupIntent
    | Refund
    | Event
    | PaymentRecord
)


def merge_metadata(metadata: dict[str, str], params: Json) -> dict[str, str]:
    """An empty value removes its key."""
    changes = params.get("metadata", {})
    if changes is None:
        return {}
    return {key: value for key, value in {**metadata, **changes}.items() if value}
