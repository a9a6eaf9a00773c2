"""The fields of Stripe's objects that billing reads."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from billonce.model.descriptions import has_template_match, is_exact_match
from billonce.model.invoices import Invoice
from billonce.model.period import Period
from billonce.model.tags import Tags

# The payment method is permanently invalid or blocked, so it is not retried in any period.
_DEAD_METHOD_CODES = frozenset(
    {
        "incorrect_number",
        "lost_card",
        "pickup_card",
        "stolen_card",
        "revocation_of_authorization",
        "revocation_of_all_authorizations",
        "account_closed",
        "debit_not_authorized",
        "no_account",
        "invalid_authorization",
        "invalid_billing_agreement",
    }
)
_HARD_CODES = _DEAD_METHOD_CODES | {
    "authentication_required",
    "compliance_violation",
    "highest_risk_level",
    "india_recurring_payment_mandate_canceled",
    "stop_payment_order",
    "transaction_not_allowed",
}
# How a card from India is declined when it has no active mandate.
MANDATE_DECLINES = ("transaction_not_allowed", "india_recurring_payment_mandate_canceled")
MANDATE_ADVICE = (
    "Have the customer authorize one in a SetupIntent, and let the Stripe key read SetupIntents."
)
# Nacha lets a returned ACH debit be sent again twice, and only if it lacked funds.
_ACH_TYPES = ("us_bank_account", "bank_account")
_ACH_SUBMISSIONS = 3
_PAYMENT_STATUSES = {
    "succeeded": "succeeded",
    "processing": "pending",
    "requires_capture": "authorized",
}


@dataclass(frozen=True)
class Decline:
    code: str
    advice: str | None
    payment_method: str | None
    method_type: str | None = None
    has_charge: bool = True

    @property
    def is_hard(self) -> bool:
        if self.method_type in _ACH_TYPES and self.code != "insufficient_funds":
            return True
        return self.code in _HARD_CODES or self.advice == "do_not_try_again"

    def is_final(self, declines: int) -> bool:
        """Whether the method's own rules forbid another attempt after this many declines."""
        return self.is_hard or (self.method_type in _ACH_TYPES and declines >= _ACH_SUBMISSIONS)

    @property
    def kills_method(self) -> bool:
        return self.code in _DEAD_METHOD_CODES


@dataclass(frozen=True)
class Customer:
    exists: bool
    payment_method: str | None
    has_email: bool = False


class ChargeOrigin(StrEnum):
    """What created an untagged charge. Only `ONE_OFF` can hold a bill."""

    ONE_OFF = "one_off"
    SUBSCRIPTION = "subscription"
    BILLONCE_INVOICE = "billonce_invoice"


@dataclass(frozen=True)
class Charge:
    # The intent's id, for a pending payment that has no charge yet.
    id: str
    # `succeeded` (and captured), `authorized` (and not captured), `pending` or `failed`.
    status: str
    amount_cents: int
    currency: str
    stripe_customer_id: str | None
    intent_id: str | None
    tags: Tags | None
    description: str | None
    created: int
    refunded_cents: int = 0
    disputed: bool = False
    decline: Decline | None = None
    # If it pays one, `intent_id` is the invoice's id, and the amount is before tax.
    invoice: Invoice | None = None

    @property
    def charge_id(self) -> str | None:
        return None if self.id == self.intent_id else self.id

    @property
    def is_payment(self) -> bool:
        """Whether money has moved, or will unless the payment fails."""
        return self.status in ("succeeded", "pending")

    @property
    def has_refund(self) -> bool:
        return self.refunded_cents > 0

    def find_matching_templates(self, period: Period, descriptions: Iterable[str]) -> list[str]:
        """Return the templates in `descriptions` that match this untagged charge for `period`."""
        if self.tags or not self.description:
            return []
        return [text for text in descriptions if has_template_match(self.description, text, period)]

    def find_exact_templates(self, period: Period, descriptions: Iterable[str]) -> list[str]:
        """Return the templates that match the whole description. Empty until `charge_id` is set."""
        return [
            text
            for text in self.find_matching_templates(period, descriptions)
            if self.charge_id and is_exact_match(self.description or "", text, period)
        ]


@dataclass(frozen=True)
class Intent:
    """The payment status of a collection. For an invoice, the id and amount are the invoice's."""

    id: str
    status: str
    amount_cents: int
    currency: str
    stripe_customer_id: str | None
    tags: Tags | None
    created: int
    # The latest attempt's charge and, if that failed, why.
    charge_id: str | None
    decline: Decline | None
    forbids_redirects: bool = False
    description: str | None = None
    invoice: Invoice | None = None
    # The invoice is open, but Stripe has canceled its intent and will take no attempt on it.
    is_spent: bool = False

    @classmethod
    def from_deleted_draft(cls, invoice_id: str, currency: str) -> Intent:
        return cls(invoice_id, "canceled", 0, currency, None, None, 0, None, None)

    def as_canceled(self) -> Intent:
        return replace(self, status="canceled")

    @property
    def can_be_confirmed(self) -> bool:
        return self.status.startswith("requires_") and self.status != "requires_capture"

    def as_charge(self) -> Charge | None:
        """The payment, if one has succeeded, is pending or is authorized."""
        status = _PAYMENT_STATUSES.get(self.status)
        return self.as_charge_with(status) if status else None

    def as_charge_with(self, status: str) -> Charge:
        return Charge(
            self.charge_id or self.id,
            status,
            self.amount_cents,
            self.currency,
            self.stripe_customer_id,
            self.id,
            self.tags,
            self.description,
            self.created,
            invoice=self.invoice,
        )
