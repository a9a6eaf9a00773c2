"""Invoicing objects. Timestamps are Unix seconds."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import ClassVar, NamedTuple


class Coupon(NamedTuple):
    id: str
    percent_off: Decimal | None
    amount_off: int | None

    @property
    def discount_id(self) -> str:
        return f"di_{self.id}"


@dataclass(slots=True)
class TaxSetup:
    """The account's Stripe Tax settings. A country with a rate is one with a registration."""

    active: bool = False
    percents: dict[str, Decimal] = field(default_factory=dict)
    behavior: str | None = None
    on_by_default: bool = False
    checks_address_at_create: bool = False
    failing: bool = False
    drop_reason: str | None = None
    since: int = 0


class Tax(NamedTuple):
    amount: int
    taxable_amount: int
    behavior: str
    reason: str
    country: str


@dataclass(slots=True)
class Line:
    """An invoice item, and the line that shows it."""

    id: str
    item_id: str
    created: int
    amount: int
    currency: str
    description: str | None
    discountable: bool
    period: tuple[int, int]
    metadata: dict[str, str]
    coupon: Coupon | None = None
    own_discount: int = 0
    invoice_discount: int = 0  # its share of the invoice's coupon
    tax: Tax | None = None


@dataclass(slots=True)
class Invoice:
    id: str
    created: int
    customer: str
    currency: str
    collection_method: str
    due_date: int | None
    coupon: Coupon | None
    automatic_tax: bool
    description: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    subscription_id: str | None = None
    lines: list[Line] = field(default_factory=list)  # oldest first
    status: str = "draft"
    auto_advance: bool = False
    advances_at: int | None = None  # when `auto_advance` next acts
    # Fields from here to `starting_balance` are recomputed for a draft, and frozen at finalization.
    customer_email: str | None = None
    customer_name: str | None = None
    customer_address: dict[str, str | None] | None = None
    tax_status: str | None = None
    subtotal: int = 0
    tax: int = 0
    total: int = 0
    amount_due: int = 0
    starting_balance: int = 0
    ending_balance: int | None = None
    tax_disabled_reason: str | None = None
    number: str | None = None
    intent_id: str | None = None
    payment_ids: list[str] = field(default_factory=list)  # the default one first
    amount_paid: int = 0
    amount_paid_off_stripe: int = 0
    credited: int = 0  # by credit notes, before payment
    credited_after_payment: int = 0
    attempt_count: int = 0
    attempted: bool = False
    times_sent: int = 0
    reached: dict[str, int] = field(default_factory=dict)  # transition timestamp by status

    @property
    def amount_remaining(self) -> int:
        return max(0, self.amount_due - self.amount_paid)

    @property
    def amount_overpaid(self) -> int:
        return max(0, self.amount_paid - self.amount_due)

    @property
    def payable(self) -> bool:
        return self.status in ("open", "uncollectible")


@dataclass(slots=True)
class InvoicePayment:
    kind: ClassVar[str] = "invoice_payment"
    id: str
    created: int
    invoice: str
    currency: str
    amount_requested: int
    intent_id: str | None = None
    record_id: str | None = None  # of a payment outside Stripe
    status: str = "open"
    amount_paid: int | None = None
    ended_at: int | None = None
    is_attached: bool = False  # an intent other than the invoice's default one
