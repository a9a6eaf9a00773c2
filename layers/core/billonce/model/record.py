"""One customer's bill for one month, and the ledger's record of collecting it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from billonce.model.period import Period
from billonce.model.terms import CHARGE


class State(StrEnum):
    PLANNED = "planned"
    HELD = "held"
    PREPARED = "prepared"
    CONFIRMING = "confirming"
    PROCESSING = "processing"
    INVOICED = "invoiced"
    EXTERNAL = "external"
    PAID = "paid"
    RECEIVED = "received"
    DECLINED = "declined"
    FAILED = "failed"
    CARRIED = "carried"
    ZERO = "zero"
    VOID = "void"


# Still owed, with no payment in flight.
UNPAID = frozenset({State.PLANNED, State.PREPARED, State.DECLINED, State.FAILED})
# The last try failed, and a retry may follow.
RETRYABLE = (State.DECLINED, State.FAILED)
IN_FLIGHT = frozenset({State.CONFIRMING, State.PROCESSING})
# Owed, and left for the customer to pay. A month can be closed with these.
AWAITED = frozenset({State.INVOICED, State.EXTERNAL})
# The states whose amounts a period has collected, or may still collect, through Stripe.
COLLECTABLE = UNPAID | IN_FLIGHT | {State.INVOICED, State.PAID}


class Hold(StrEnum):
    """Why a bill is held. This is the order of priority: the first rule that applies is shown."""

    USAGE_MISSING = "usage_missing"
    BILL_CHANGED = "bill_changed"
    AMOUNT_LAPSED = "amount_lapsed"
    EARLIER_CHARGE = "earlier_charge"
    REKEYED = "rekeyed"
    BAD_ROW = "bad_row"
    CONFLICTING_ROWS = "conflicting_rows"
    UNKNOWN_CURRENCY = "unknown_currency"
    INVALID_AMOUNT = "invalid_amount"
    UNKNOWN_TERMS = "unknown_terms"
    DUPLICATE_ID = "duplicate_id"
    PAYER_LIMIT = "payer_limit"
    USAGE_MOVED = "usage_moved"
    CURRENCY_CHANGED = "currency_changed"
    PAYER_TAKEN = "payer_taken"
    JUMP = "jump"
    DROP = "drop"
    WAS_EXTERNAL = "was_external"
    CANNOT_TAX = "cannot_tax"


# The bill may be another id's. `rename` says that it is.
IDENTITY_HOLDS = (Hold.REKEYED, Hold.DUPLICATE_ID, Hold.PAYER_LIMIT, Hold.USAGE_MOVED)
# A release of one of these confirms the id as a separate account on its payer.
NEW_ACCOUNT_HOLDS = (Hold.REKEYED, Hold.DUPLICATE_ID, Hold.PAYER_TAKEN)


@dataclass(frozen=True)
class Bill:
    """What one customer owes for one month. Planning or a person changes it, and Stripe never."""

    period: Period
    customer_id: str
    # Incremented on every change, so a write from a stale copy is a no-op.
    version: int
    state: State
    reason: str | None
    detail: str | None
    # These three can be unknown only in a record that is held, void or zero.
    stripe_customer_id: str | None
    currency: str | None
    amount_cents: int | None
    # The source or an operator changed something. Nothing is collected until the next plan.
    needs_plan: bool
    # See `model/terms.py`. A bill that falls back to an emailed invoice gets its terms.
    terms: str = field(default=CHARGE, kw_only=True)


@dataclass(frozen=True)
class BillingRecord(Bill):
    """A row of the ledger: a bill, and how far its collection has come."""

    intent_id: str | None
    canceled_intent_id: str | None
    charge_id: str | None
    # Counts of consumed idempotency keys.
    creates: int
    confirms: int
    payment_method: str | None
    # Real declines, by payment method.
    declines: Mapping[str, int]
    declined_charge_id: str | None
    # Never to be tried again: for this record, and for any record.
    refused_methods: Sequence[str]
    dead_methods: Sequence[str]
    # When a method that was declined may be tried again.
    retry_at: datetime | None
    # When the sweep next looks at this record.
    due_at: datetime | None
    # The intent shows a decline that made no charge, and `declines` includes it.
    declined_without_charge: bool = False
    # Runs in which Stripe answered with an error, since it last accepted an attempt.
    errors: int = 0
    # The payment method with which Stripe refused this failed bill.
    refused_with: str | None = None
    # By payment method, for those that need one.
    mandates: Mapping[str, str] = field(default_factory=dict)
    # With an invoice, `intent_id` is the intent that Stripe made for it.
    invoice_id: str | None = None
    canceled_invoice_id: str | None = None
    # These three are known once the invoice is finalized.
    invoice_number: str | None = None
    invoice_due_at: datetime | None = None
    tax_cents: int = 0
    # What has been paid of its invoice, by kind of movement.
    paid_with: Mapping[str, int] | None = None
    # When Stripe took the payment, if billonce learned of it only later.
    charged_at: datetime | None = None
    # An invoice on net terms was issued. A transfer may be on its way, so the bill is not charged.
    asked_to_pay: bool = False
    # billonce is voiding the invoice in order to issue another.
    is_replacing: bool = False
    # Paid outside Stripe, with the latest such payment's date and reference.
    received_cents: int = 0
    received_at: datetime | None = None
    received_reference: str | None = None
    # Of a paid bill: the reversed amount that an operator has written off.
    written_off_cents: int = 0

    @property
    def collection_id(self) -> str | None:
        """The one object at Stripe by which the bill can be paid, if it has one."""
        return self.invoice_id or self.intent_id

    @property
    def may_be_paid(self) -> bool:
        """Whether Stripe may have a payment of its collection that the record lacks."""
        return self.confirms > 0 or self.invoice_id is not None

    @property
    def outside_cents_at_stripe(self) -> int:
        """What its invoice shows as paid outside Stripe."""
        return (self.paid_with or {}).get("outside_payment", 0)

    @property
    def credit_note_cents(self) -> int:
        """What credit notes took off its invoice before it was paid."""
        return (self.paid_with or {}).get("credit_note", 0)

    @property
    def is_paid_in_part(self) -> bool:
        parts = self.paid_with or {}
        return bool(self.received_cents or parts.get("payment") or parts.get("outside_payment"))

    @property
    def has_draft(self) -> bool:
        """It has an invoice that is not known to be finalized and right."""
        return self.invoice_id is not None and self.invoice_number is None
