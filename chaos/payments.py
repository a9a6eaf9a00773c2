"""What the Stripe simulator has taken or asked for, read without the product."""

from dataclasses import dataclass

from billonce_sandbox.stripe import StripeSimulator
from billonce_sandbox.stripe.invoices.objects import Invoice
from billonce_sandbox.stripe.objects import Charge, Intent
from chaos.company import parse_customer_name


@dataclass(frozen=True)
class Collection:
    """A payment that is made or pending, or an invoice that can be paid."""

    # The invoice's, or else the intent's, or else the charge's.
    id: str
    # `paid`, `pending` or `open`.
    status: str
    stripe_id: str
    # None for an earlier script's charge, which has no tags.
    customer_id: str | None
    period: str
    currency: str
    # Before tax.
    cents: int
    created: int
    attempts: int
    # The charge that took money, if one has.
    charge: Charge | None
    invoice: Invoice | None = None

    @property
    def name(self) -> str:
        return parse_customer_name(self.customer_id or self.stripe_id)

    @property
    def charge_ids(self) -> set[str]:
        """Those by which the product may know its payment."""
        return {self.id, self.charge.id} if self.charge else {self.id}

    @property
    def tax_cents(self) -> int:
        return self.invoice.tax if self.invoice else 0


def list_collections(stripe: StripeSimulator) -> list[Collection]:
    intents = {intent.id: intent for intent in stripe.list_intents()}
    taken = {
        charge.intent_id or charge.id: charge
        for charge in stripe.list_charges()
        if charge.captured and charge.status != "failed"
    }
    found = [
        _build_direct_collection(charge, charge, 0)
        for charge in taken.values()
        if not charge.intent_id
    ]
    found += [
        _build_direct_collection(intent, taken.get(intent.id), intent.confirms)
        for intent in intents.values()
        # Nothing can stop a pending payment, and some have no charge.
        if not intent.invoice and (intent.id in taken or intent.status == "processing")
    ]
    return found + [
        _build_invoice_collection(
            invoice, intents.get(invoice.intent_id or ""), taken.get(invoice.intent_id or "")
        )
        for invoice in stripe.list_invoices()
        if invoice.status not in ("draft", "void")
    ]


def _build_direct_collection(
    payment: Charge | Intent, charge: Charge | None, attempts: int
) -> Collection:
    is_paid = charge is not None and charge.status == "succeeded"
    return Collection(
        id=payment.id,
        status="paid" if is_paid else "pending",
        stripe_id=payment.customer or "",
        customer_id=payment.metadata.get("billonce_customer_id"),
        period=payment.metadata.get("billonce_period") or (payment.description or "")[-7:],
        currency=payment.currency,
        cents=payment.amount,
        created=payment.created,
        attempts=attempts,
        charge=charge if is_paid else None,
    )


def _build_invoice_collection(
    invoice: Invoice, intent: Intent | None, charge: Charge | None
) -> Collection:
    is_pending = intent is not None and intent.status == "processing"
    return Collection(
        id=invoice.id,
        status="paid" if invoice.status == "paid" else "pending" if is_pending else "open",
        stripe_id=invoice.customer,
        customer_id=invoice.metadata["billonce_customer_id"],
        period=invoice.metadata["billonce_period"],
        currency=invoice.currency,
        cents=invoice.subtotal,
        created=invoice.created,
        attempts=intent.confirms if intent else 0,
        charge=charge if charge and charge.status == "succeeded" else None,
        invoice=invoice,
    )
