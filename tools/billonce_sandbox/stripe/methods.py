"""Saved payment methods, and the mandates that some of them need."""

from dataclasses import dataclass, field
from typing import ClassVar

from billonce_sandbox.stripe.wire import Json

BANK_DEBITS = ("bank_debit", "bank_debit_fails")
DEBIT_TYPES = ("acss_debit", "au_becs_debit", "bacs_debit", "sepa_debit", "us_bank_account")
REDIRECT_TYPES = ("amazon_pay", "cashapp", "klarna", "paypal", "revolut_pay")
METHOD_TYPES = ("card", "link", *DEBIT_TYPES, *REDIRECT_TYPES)


@dataclass(slots=True)
class Mandate:
    kind: ClassVar[str] = "mandate"
    id: str
    payment_method: str
    active: bool = True

    def render(self) -> Json:
        return {
            "payment_method": self.payment_method,
            "status": "active" if self.active else "inactive",
            "type": "multi_use",
        }


@dataclass(slots=True)
class Method:
    id: str
    customer: str | None
    behaviour: str
    # A payment method type, or the card brand "amex". If None, it is derived from `behaviour`.
    variety: str | None = None
    needs_mandate: bool = False
    refused_without_mandate: bool = False
    mandates: list[Mandate] = field(default_factory=list)
    declined_at: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.variety not in (None, "amex", *METHOD_TYPES):
            raise ValueError(f"Unknown kind of method: {self.variety}")

    @property
    def kind(self) -> str:
        return {"pm": "payment_method", "card": "card", "ba": "bank_account"}[self.id.split("_")[0]]

    @property
    def type(self) -> str:
        return get_method_type(self.behaviour, self.variety)

    @property
    def brand(self) -> str | None:
        if self.type != "card":
            return None
        return "amex" if self.variety == "amex" else "visa"

    def render_details(self) -> Json:
        return {"type": self.type, self.type: {"brand": self.brand} if self.brand else {}}

    def render(self) -> Json:
        customer = None if self.behaviour == "detached" else self.customer
        return {"customer": customer, **self.render_details()}


@dataclass(slots=True)
class SetupIntent:
    kind: ClassVar[str] = "setup_intent"
    id: str
    created: int
    customer: str | None
    payment_method: str | None
    status: str = "succeeded"
    mandate: str | None = None
    description: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)

    def render(self) -> Json:
        return {
            "client_secret": f"{self.id}_secret_sandbox",
            "created": self.created,
            "customer": self.customer,
            "description": self.description,
            "mandate": self.mandate,
            "metadata": self.metadata,
            "next_action": {"type": "use_stripe_sdk"} if self.status == "requires_action" else None,
            "payment_method": self.payment_method,
            "status": self.status,
            "usage": "off_session",
        }


def get_method_type(behaviour: str, variety: str | None) -> str:
    if variety is None and behaviour.partition(":")[0] in BANK_DEBITS:
        return "us_bank_account"
    return variety if variety and variety != "amex" else "card"
