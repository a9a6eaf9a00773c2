"""Adopts or cancels each invoice of the period that its record does not reference."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from billonce.billing.adoption import Adopter
from billonce.billing.settle import Settler
from billonce.ledger.ledger import Ledger
from billonce.ledger.records import Records
from billonce.model import invoice_transitions
from billonce.model.invoices import Invoice
from billonce.model.record import BillingRecord, State
from billonce.model.rules import Rules
from billonce.model.terms import EXTERNAL, is_net
from billonce.services.stripe.failures import Kind, StripeFailure
from billonce.services.stripe.gateway import Gateway


def is_invoicing_used(ledger: Ledger, rules: Rules) -> bool:
    return rules.invoicing.may_make_invoices or ledger.records.has_any_invoice()


@contextmanager
def suppress_unused_invoice_denial(ledger: Ledger, rules: Rules) -> Iterator[None]:
    """Ignore a permission error while invoicing is unused: that key created no invoice."""
    try:
        yield
    except StripeFailure as failure:
        if failure.kind is not Kind.KEY_REJECTED or is_invoicing_used(ledger, rules):
            raise


class InvoiceAdopter:
    def __init__(
        self, records: Records, gateway: Gateway, settler: Settler, adopter: Adopter
    ) -> None:
        self._records = records
        self._gateway = gateway
        self._settler = settler
        self._adopter = adopter

    def adopt_or_cancel_invoice(self, listed: Invoice, record: BillingRecord | None) -> bool:
        """Attach `listed` to `record`, or make it unpayable. True if a payment was adopted."""
        gateway = self._gateway
        if listed.status == "void" or (record and record.invoice_id == listed.id):
            return False
        # A list does not show a payment that is pending.
        payment = gateway.retrieve_if_exists(gateway.invoices.retrieve_payment, listed.id)
        if payment is None:
            return False
        assert payment.invoice
        if payment.can_be_confirmed and record and self._try_adopt_invoice(payment.invoice, record):
            return False
        charge = gateway.invoices.cancel_invoice(payment).as_charge()
        return charge is not None and self._adopter.adopt_charge(charge)

    def _try_adopt_invoice(self, invoice: Invoice, stale_record: BillingRecord) -> bool:
        # The record's own collection may be the one that this invoice replaced.
        record = (
            self._settler.refresh_record(stale_record)
            if stale_record.collection_id
            else stale_record
        )
        if record and record.invoice_id == invoice.id:
            return True
        if record is None or not _can_adopt_invoice(record, invoice):
            return False
        drafted = invoice_transitions.mark_drafted(record, invoice.id)
        adopted = self._records.save(replace(drafted, terms=invoice.terms))
        return adopted is not None and self._settler.refresh_record(adopted) is not None


def _can_adopt_invoice(record: BillingRecord, invoice: Invoice) -> bool:
    """An invoice on net terms is kept, even if the bill's terms would now charge it."""
    is_unstarted = record.state in (State.PLANNED, State.FAILED) and record.collection_id is None
    keeps_net_terms = is_net(invoice.terms) and not (
        is_net(record.terms) or record.terms == EXTERNAL
    )
    return (
        is_unstarted
        and not record.needs_plan
        and invoice.status != "draft"
        and invoice.find_mismatch(record) is None
        and (keeps_net_terms or invoice.terms == record.terms)
    )
