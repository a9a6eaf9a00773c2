"""The fields of a Stripe invoice that billing reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from billonce.model.money import format_money
from billonce.model.record import Bill
from billonce.model.tags import Tags

# Stripe's own code for an address that it cannot tax.
NO_TAX_LOCATION = "customer_tax_location_invalid"
PAYABLE = ("open", "uncollectible")


class InvoiceMismatch(NamedTuple):
    code: str
    message: str


@dataclass(frozen=True)
class Invoice:
    id: str
    # `draft`, `open`, `uncollectible`, `paid` or `void`.
    status: str
    currency: str
    stripe_customer_id: str | None
    tags: Tags | None
    terms: str
    created: int
    # The sum of its lines.
    subtotal_cents: int
    # Less than the subtotal if a discount applies, or if tax is counted as part of the price.
    before_tax_cents: int
    total_cents: int
    # Why Stripe Tax was asked for and gave no tax: `requires_location_inputs` or `failed`.
    tax_failure: str | None = None
    number: str | None = None
    due_at: datetime | None = None
    # The intent that paid it or, until one has, the one that Stripe made for it.
    intent_id: str | None = None
    paid_at: datetime | None = None
    # What has been paid of it, by kind of movement.
    paid_with: Mapping[str, int] = field(default_factory=dict)
    # How it was paid, unless that was by a payment.
    paid_reason: str | None = None
    # Whoever has the link can see and pay the invoice, so it is never stored or logged.
    link: str | None = field(default=None, repr=False, compare=False)

    @property
    def tax_cents(self) -> int:
        return self.total_cents - self.before_tax_cents

    def find_mismatch(self, bill: Bill) -> InvoiceMismatch | None:
        """Return why this invoice must not be issued for `bill`, or `None` if it matches."""
        if self.tax_failure == "requires_location_inputs":
            return InvoiceMismatch(NO_TAX_LOCATION, "Stripe Tax cannot tell where the customer is.")
        if self.tax_failure:
            return InvoiceMismatch("tax_failed", "Stripe Tax could not work out the tax.")
        invoiced_values = (self.stripe_customer_id, self.currency, self.subtotal_cents)
        if invoiced_values != (bill.stripe_customer_id, bill.currency, bill.amount_cents):
            subtotal = format_money(self.subtotal_cents, self.currency)
            return InvoiceMismatch(
                "wrong_subtotal", f"The invoice has {subtotal}, which is not the bill."
            )
        if self.before_tax_cents != self.subtotal_cents:
            return InvoiceMismatch(
                "wrong_total",
                "The invoice would ask for less than the bill before tax. In Stripe's tax"
                " settings, set the default tax behavior to exclusive.",
            )
        return None
