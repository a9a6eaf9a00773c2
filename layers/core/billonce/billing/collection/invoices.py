"""Collecting a bill by an invoice. `billing/issuing.py` takes it from a draft to a payable one."""

from collections.abc import Callable
from functools import cache

from billonce.billing.collection.creating import create_and_save
from billonce.ledger.ledger import Ledger
from billonce.model.idempotency import derive_invoice_key
from billonce.model.invoice_transitions import mark_drafted
from billonce.model.payments import Intent
from billonce.model.record import BillingRecord
from billonce.model.tags import Tags
from billonce.model.terms import INVOICE
from billonce.services.stripe.failures import StripeFailure
from billonce.services.stripe.gateway import Gateway


class InvoiceCollection:
    def __init__(self, ledger: Ledger, gateway: Gateway, *, taxed: bool = False) -> None:
        self._ledger = ledger
        self._get_ledger_id = cache(ledger.identity.get_ledger_id)
        self._gateway = gateway
        self._invoices = gateway.invoices
        self._taxed = taxed

    def open(self, record: BillingRecord, namespace: str) -> BillingRecord | None:
        tags = Tags(record.customer_id, str(record.period), namespace, self._get_ledger_id())

        def create_draft(record: BillingRecord) -> BillingRecord:
            key = derive_invoice_key(record, namespace, "create", record.creates)
            draft = self._invoices.create_draft(record, tags, key, taxed=self._taxed)
            return mark_drafted(record, draft.id)

        return create_and_save(
            self._ledger, record, create_draft, self._gateway.list_invoices, namespace
        )

    def pay(self, attempt: BillingRecord, namespace: str, may_resend: Callable[[], bool]) -> Intent:
        assert attempt.terms == INVOICE, "Only these terms allow an invoice to be charged."
        key = derive_invoice_key(attempt, namespace, "pay", attempt.confirms)
        return self._invoices.pay_invoice(attempt, key, may_resend)

    def read(self, record: BillingRecord) -> Intent:
        assert record.invoice_id and record.currency
        try:
            return self._invoices.retrieve_payment(record.invoice_id)
        except StripeFailure as failure:
            if failure.code != "resource_missing" or not self._is_deleted_draft(record):
                raise
        return Intent.from_deleted_draft(record.invoice_id, record.currency)

    def cancel(self, record: BillingRecord) -> Intent:
        payment = self.read(record)
        return self._invoices.cancel_invoice(payment) if payment.invoice else payment

    def _is_deleted_draft(self, record: BillingRecord) -> bool:
        """Only a draft can be deleted. With another account's key, every invoice is missing."""
        return record.invoice_number is None and self._gateway.has_customer(record)
