"""Post-payment objects. Timestamps are Unix seconds."""

import json
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from billonce_sandbox.stripe.invoices.objects import Tax
from billonce_sandbox.stripe.wire import Json


class BalanceTransaction(NamedTuple):
    """A change to the account balance, before fees."""

    source: str
    amount: int
    currency: str


@dataclass(slots=True)
class Event:
    kind: ClassVar[str] = "event"
    id: str
    created: int
    type: str
    data: str  # Serialized JSON, so that it is an immutable snapshot.

    def render(self) -> Json:
        return {
            "created": self.created,
            "data": json.loads(self.data),
            "pending_webhooks": 0,
            "type": self.type,
        }


@dataclass(slots=True)
class Refund:
    kind: ClassVar[str] = "refund"
    id: str
    created: int
    charge: str
    intent_id: str | None
    customer: str | None
    amount: int
    currency: str
    metadata: dict[str, str]
    reason: str | None
    status: str

    def render(self) -> Json:
        return {
            "amount": self.amount,
            "charge": self.charge,
            "created": self.created,
            "currency": self.currency,
            "customer": self.customer,
            "metadata": self.metadata,
            "payment_intent": self.intent_id,
            "reason": self.reason,
            "status": self.status,
            **({"failure_reason": "unknown"} if self.status == "failed" else {}),
        }


@dataclass(slots=True)
class Dispute:
    kind: ClassVar[str] = "dispute"
    id: str
    created: int
    charge: str
    intent_id: str | None
    amount: int
    currency: str
    method_type: str = "card"
    status: str = "needs_response"

    @property
    def is_inquiry(self) -> bool:
        return self.status.startswith("warning_")

    @property
    def is_charge_refundable(self) -> bool:
        return self.is_inquiry or self.status == "won"

    def render(self) -> Json:
        # The SDK knows no details for a bank debit's dispute.
        is_card = self.method_type == "card"
        return {
            "amount": self.amount,
            "charge": self.charge,
            "created": self.created,
            "currency": self.currency,
            "is_charge_refundable": self.is_charge_refundable,
            "metadata": {},
            "payment_intent": self.intent_id,
            "reason": "general",
            "status": self.status,
            **({"payment_method_details": {"type": "card"}} if is_card else {}),
        }


@dataclass(slots=True)
class CreditLine:
    id: str
    amount: int  # the requested amount, before tax and discounts
    description: str | None = None
    invoice_line: str | None = None  # None for a custom line
    own_discount: int = 0
    invoice_discount: int = 0
    tax: Tax | None = None

    @property
    def gross(self) -> int:
        """`amount`, plus the tax if it is inclusive."""
        included = self.tax.amount if self.tax and self.tax.behavior == "inclusive" else 0
        return self.amount + included

    @property
    def total(self) -> int:
        tax = self.tax.amount if self.tax else 0
        return self.amount + tax - self.own_discount - self.invoice_discount


@dataclass(slots=True)
class CreditNote:
    id: str
    created: int
    invoice: str
    customer: str
    currency: str
    lines: list[CreditLine]
    metadata: dict[str, str] = field(default_factory=dict)
    memo: str | None = None
    reason: str | None = None
    status: str = "issued"
    pre_payment_amount: int = 0
    out_of_band_amount: int | None = None
    refunds: dict[str, int] = field(default_factory=dict)  # the amount, by refund id

    @property
    def subtotal(self) -> int:
        return sum(line.gross - line.own_discount for line in self.lines)

    @property
    def tax(self) -> int:
        return sum(line.tax.amount for line in self.lines if line.tax)

    @property
    def total(self) -> int:
        return sum(line.total for line in self.lines)

    @property
    def post_payment_amount(self) -> int:
        return self.total - self.pre_payment_amount


@dataclass(slots=True)
class PaymentRecord:
    """A payment outside Stripe. It never touches the account's balance."""

    kind: ClassVar[str] = "payment_record"
    id: str
    created: int
    customer: str | None
    amount: int
    currency: str
    is_guaranteed: bool
    reported: Json  # request parameters that the response echoes
    invoice: str | None = None

    def render(self) -> Json:
        guaranteed = self.amount if self.is_guaranteed else 0
        amounts = {"": self.amount, "_requested": self.amount, "_guaranteed": guaranteed}
        amounts |= {"_canceled": 0, "_failed": 0, "_refunded": 0}
        return {
            **{
                f"amount{name}": {"currency": self.currency, "value": value}
                for name, value in amounts.items()
            },
            "created": self.created,
            "reported_by": "self",
            **self.reported,
        }
