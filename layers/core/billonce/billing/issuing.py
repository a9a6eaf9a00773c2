"""Making a bill's invoice payable. Each step is committed before the next is sent:

1. create a draft, and store its id;
2. add the lines, and check the subtotal and the tax;
3. store that finalizing begins, finalize, and store the invoice's number.

Nobody can pay a draft. So a draft that an earlier try left is never finished: it is deleted, and
another is made. If it turns out to have been finalized, it is the bill's invoice.
"""

from collections.abc import Callable
from dataclasses import replace

from billonce.billing.cancellation import require_collection_allowed
from billonce.billing.collection.invoices import InvoiceCollection
from billonce.billing.refusals import count_refusal
from billonce.billing.settle import Settler
from billonce.ledger.ledger import Ledger
from billonce.model import invoice_transitions, transitions
from billonce.model.holds import CANNOT_TAX_DETAIL
from billonce.model.idempotency import derive_invoice_key
from billonce.model.invoice_lines import build_invoice_lines
from billonce.model.invoices import NO_TAX_LOCATION, Invoice, InvoiceMismatch
from billonce.model.payments import Customer
from billonce.model.record import BillingRecord, Hold, State
from billonce.services.stripe.failures import Kind, StripeFailure
from billonce.services.stripe.gateway import Gateway
from billonce.services.stripe.invoice_calls import LINES_PER_CALL

# Maximum number of drafts that one call may create.
_MAX_DRAFTS = 3

_OnCustomer = Callable[[Customer], object] | None


class Issuer:
    """Once billing must stop, `require_clear` raises and `may_resend` returns False."""

    def __init__(
        self,
        ledger: Ledger,
        gateway: Gateway,
        settler: Settler,
        *,
        namespace: str,
        taxed: bool,
        require_clear: Callable[[], None],
        may_resend: Callable[[], bool],
    ) -> None:
        self._ledger = ledger
        self._records = ledger.records
        self._invoices = gateway.invoices
        self._collection = InvoiceCollection(ledger, gateway, taxed=taxed)
        self._settler = settler
        self._namespace = namespace
        self._taxed = taxed
        self._require_clear = require_clear
        self._may_resend = may_resend

    def issue_invoice(self, record: BillingRecord) -> BillingRecord | None:
        """Return the updated record, which has a payable invoice, or is paid or held.

        `None` after a concurrent update. Raises as `Collector.collect_bill` does.
        """
        return self._issue_with_retries(record, None)

    def issue_with_customer(
        self, record: BillingRecord
    ) -> tuple[BillingRecord | None, Customer | None]:
        """As `issue_invoice`, with the customer from the latest finalize response, if any."""
        customers: list[Customer] = []
        issued = self._issue_with_retries(record, customers.append)
        return issued, customers[-1] if customers else None

    def send_invoice(self, record: BillingRecord) -> BillingRecord | None:
        """After a crash the customer may get a second email, of the same invoice."""
        assert record.invoice_id and record.invoice_number
        self._require_clear()
        # No attempt is stored first, so the ledger cannot refuse this one.
        require_collection_allowed(self._ledger)
        key = derive_invoice_key(record, self._namespace, "send", record.errors)
        try:
            self._invoices.send_invoice(record.invoice_id, key, self._may_resend)
        except StripeFailure as failure:
            if failure.kind is not Kind.REJECTED:
                raise
            return self._handle_refusal(record, failure, is_email=True)
        return self._records.save(invoice_transitions.mark_invoiced(record, self._ledger.clock()))

    def _issue_with_retries(
        self, record: BillingRecord, on_customer: _OnCustomer
    ) -> BillingRecord | None:
        current: BillingRecord | None = record
        for _ in range(_MAX_DRAFTS):
            if current and current.has_draft:
                current = self._discard_draft(current)
            if current is None or current.needs_plan or current.invoice_id:
                return current
            if current.state not in (State.PLANNED, State.FAILED):
                return current
            current = self._issue_new(current, on_customer)
        return current

    def _discard_draft(self, record: BillingRecord) -> BillingRecord | None:
        refreshed = self._settler.refresh_record(record)
        if refreshed and refreshed.has_draft:
            return self._settler.end_collection(refreshed, State.PLANNED, "invoice_replaced")
        return refreshed

    def _issue_new(self, record: BillingRecord, on_customer: _OnCustomer) -> BillingRecord | None:
        self._require_clear()
        try:
            draft = self._collection.open(record, self._namespace)
        except StripeFailure as failure:
            if failure.kind is not Kind.REJECTED:
                raise
            current = self._records.get(record.period, record.customer_id)
            if current is None or not transitions.is_same_bill(current, record):
                return None
            return self._handle_refusal(current, failure)
        if draft is None:
            return None
        try:
            filled = self._add_lines(draft)
        except StripeFailure as failure:
            if failure.kind is not Kind.REJECTED:
                raise
            return self._handle_refusal(draft, failure)
        if fault := filled.find_mismatch(draft):
            return self._reject_mismatched_invoice(draft, filled, fault)
        return self._finalize_draft(draft, on_customer)

    def _add_lines(self, draft: BillingRecord) -> Invoice:
        assert draft.invoice_id
        usage = self._ledger.lines.list_lines(draft.period, draft.customer_id)
        adjustments = self._ledger.adjustments.list_invoice_lines(draft)
        lines = build_invoice_lines(draft, usage, adjustments, taxed=self._taxed)
        for first in range(0, len(lines), LINES_PER_CALL):
            key = derive_invoice_key(draft, self._namespace, "lines", first)
            batch = lines[first : first + LINES_PER_CALL]
            invoice = self._invoices.add_lines(draft.invoice_id, batch, key)
        return invoice

    def _finalize_draft(
        self, draft: BillingRecord, on_customer: _OnCustomer
    ) -> BillingRecord | None:
        assert draft.invoice_id
        self._require_clear()
        attempt = self._records.save(invoice_transitions.mark_finalizing(draft))
        if attempt is None:
            require_collection_allowed(self._ledger)
            return None
        try:
            payment = self._invoices.finalize_invoice(
                draft.invoice_id, self._may_resend, on_customer
            )
        except StripeFailure as failure:
            return self._handle_finalize_failure(draft, attempt, failure)
        outcome = self._settler.apply_intent(attempt, payment)
        assert payment.invoice
        # Stripe may drop the tax as it finalizes. Such an invoice is voided.
        if outcome == attempt and (fault := payment.invoice.find_mismatch(attempt)):
            return self._reject_mismatched_invoice(attempt, payment.invoice, fault)
        return outcome

    def _handle_finalize_failure(
        self, draft: BillingRecord, attempt: BillingRecord, failure: StripeFailure
    ) -> BillingRecord | None:
        if failure.maybe_applied:
            outcome = self._settler.refresh_record(attempt)
            if outcome == attempt:
                raise failure
            return outcome
        reverted = replace(draft, version=attempt.version, confirms=attempt.confirms)
        saved = self._records.save(replace(reverted, detail=f"Not finalized: {failure}"))
        if failure.kind is not Kind.REJECTED:
            raise failure
        return saved and self._handle_refusal(saved, failure)

    def _reject_mismatched_invoice(
        self, record: BillingRecord, invoice: Invoice, fault: InvoiceMismatch
    ) -> BillingRecord | None:
        """An invoice that does not match its bill counts as a refusal by Stripe."""
        if invoice.status != "draft":
            # It is payable, so void it now and not when the run resolves its refusals.
            voided = self._settler.end_collection(record, State.PLANNED, "invoice_replaced")
            if voided is None or voided.state is not State.PLANNED:
                return voided
            record = voided
        return self._handle_refusal(record, StripeFailure(Kind.REJECTED, *fault, {}))

    def _handle_refusal(
        self, record: BillingRecord, failure: StripeFailure, *, is_email: bool = False
    ) -> BillingRecord | None:
        if failure.code == NO_TAX_LOCATION:
            ended = self._settler.end_collection(record, State.PLANNED, "invoice_replaced")
            if ended is None or ended.state is not State.PLANNED:
                return ended
            held = transitions.change_state(ended, State.HELD, Hold.CANNOT_TAX, CANNOT_TAX_DETAIL)
            return self._records.save(held)
        # Refusals for an invoice's status have no code, so only the invoice can explain one.
        if record.invoice_id and (refreshed := self._settler.refresh_record(record)) != record:
            return refreshed
        raise count_refusal(self._records, record, None, failure, is_email=is_email) from failure
