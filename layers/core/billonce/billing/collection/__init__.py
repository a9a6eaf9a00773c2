"""The ways in which a bill can be paid. A bill has at most one collection at a time."""

from billonce.billing.collection.intents import IntentCollection
from billonce.billing.collection.interface import Collection
from billonce.billing.collection.invoices import InvoiceCollection
from billonce.ledger.ledger import Ledger
from billonce.model.record import BillingRecord
from billonce.model.terms import needs_invoice
from billonce.services.stripe.gateway import Gateway

__all__ = ["Collection", "Collections"]


class Collections:
    def __init__(self, ledger: Ledger, gateway: Gateway) -> None:
        self._intents = IntentCollection(ledger, gateway)
        self._invoices = InvoiceCollection(ledger, gateway)

    def select_for_record(self, record: BillingRecord) -> Collection:
        """The kind that the bill has or, if it has none, the kind that it should get."""
        is_invoice = record.invoice_id if record.collection_id else needs_invoice(record.terms)
        return self._invoices if is_invoice else self._intents
