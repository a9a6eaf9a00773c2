"""Collecting from one customer. This is the only code that asks Stripe to move money.

Each step is committed before the next is sent, so a process can die anywhere:

1. read the payment method;
2. open a collection, which moves no money, and store its id;
3. store that an attempt begins, pay that id, and store the outcome.

An invoice is issued in step 2, by `issuing.py`. On net terms it is then emailed, and not paid.
Where the payment method cannot change the invoice, it is read in step 2 as well.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from billonce.billing.cancellation import StopSignal, require_collection_allowed
from billonce.billing.collection import Collections
from billonce.billing.gate import Gate
from billonce.billing.issuing import Issuer
from billonce.billing.refusals import Refusal, count_refusal
from billonce.billing.settle import Settler
from billonce.ledger.ledger import Ledger
from billonce.model import transitions
from billonce.model.payments import MANDATE_ADVICE, MANDATE_DECLINES, Customer
from billonce.model.record import RETRYABLE, UNPAID, BillingRecord, State
from billonce.model.result import RunStoppedError
from billonce.model.rules import Invoicing
from billonce.model.terms import EXTERNAL, INVOICE, is_net, needs_invoice
from billonce.services.stripe.failures import Kind, StripeFailure
from billonce.services.stripe.gateway import Gateway
from billonce.services.stripe.objects import read_decline

# Maximum number of collections that one call may create.
_MAX_COLLECTIONS = 3
_NO_EMAIL = "Stripe has no email address for the customer, so no invoice can be sent."
_NO_INVOICES = Invoicing()


class Collector:
    def __init__(
        self,
        ledger: Ledger,
        gateway: Gateway,
        *,
        namespace: str,
        retry_waits: Sequence[timedelta],
        gate: Gate,
        stop_signal: StopSignal,
        invoicing: Invoicing = _NO_INVOICES,
    ) -> None:
        self._ledger = ledger
        self._records = ledger.records
        self._gateway = gateway
        self._collections = Collections(ledger, gateway)
        self._settler = Settler(ledger, gateway, retry_waits)
        self._namespace = namespace
        self._gate = gate
        self._stop_signal = stop_signal
        self._fallback = invoicing.fallback
        self._issuer = Issuer(
            ledger,
            gateway,
            self._settler,
            namespace=namespace,
            taxed=invoicing.taxed,
            require_clear=self._require_clear,
            may_resend=self._can_resend,
        )

    def collect_bill(self, record: BillingRecord) -> bool:
        """Make at most one attempt. True if Stripe accepted it, even to decline the payment.

        Raises `RunStoppedError`, `Refusal`, or `StripeFailure` if the bill is left unfinished.
        """
        if record.needs_plan or record.state not in UNPAID or record.terms == EXTERNAL:
            return False
        if self._should_issue_invoice_first(record):
            return self._issue_invoice_then_collect(record)
        return self._collect_from_customer(record, self._read_customer(record))

    def _should_issue_invoice_first(self, record: BillingRecord) -> bool:
        """With no fallback, a new bill's invoice does not depend on the payment method."""
        is_new = record.state is State.PLANNED and not (record.collection_id or record.errors)
        return is_new and record.terms == INVOICE and not self._fallback

    def _issue_invoice_then_collect(self, record: BillingRecord) -> bool:
        """The finalize response includes the customer, which saves one request of six."""
        try:
            issued, customer = self._issuer.issue_with_customer(record)
        except Refusal as refusal:
            customer = self._read_customer(refusal.record)
            if customer.exists:
                raise
            return self._collect_from_customer(
                replace(refusal.record, errors=record.errors), customer
            )
        if issued is None or not _has_unpaid_invoice(issued):
            return False
        return self._collect_from_customer(issued, customer or self._read_customer(issued))

    def _collect_from_customer(self, record: BillingRecord, customer: Customer) -> bool:
        if not customer.exists:
            self._settler.end_collection(record, State.FAILED, "customer_missing")
        elif is_net(record.terms):
            return self._send_invoice(record, customer)
        elif customer.payment_method is None:
            return self._stop_charging(record, customer, "no_payment_method", None)
        elif transitions.should_defer_retry(record, customer.payment_method, self._ledger.clock()):
            self._records.save(transitions.schedule_next_check(record, self._ledger.clock()))
        else:
            return self._charge_payment_method(record, customer, customer.payment_method)
        return False

    def _read_customer(self, record: BillingRecord) -> Customer:
        try:
            return self._gateway.retrieve_customer(record)
        except StripeFailure as failure:
            if failure.kind is Kind.REJECTED:
                raise self._record_refusal(record, None, failure) from failure
            raise

    def _send_invoice(self, record: BillingRecord, customer: Customer) -> bool:
        if not customer.has_email:
            self._settler.end_collection(record, State.FAILED, "no_email", _NO_EMAIL)
            return False
        issued = self._issuer.issue_invoice(record)
        if issued and _has_unpaid_invoice(issued):
            issued = self._issuer.send_invoice(issued)
        return issued is not None and issued.state in (State.INVOICED, State.PAID)

    def _charge_payment_method(
        self, record: BillingRecord, customer: Customer, method: str
    ) -> bool:
        if transitions.is_method_exhausted(record, method):
            return self._abandon_payment_method(record, customer, method)
        for _ in range(_MAX_COLLECTIONS):
            prepared = self._ensure_payable_collection(record)
            outcome = prepared and self._attempt_payment(prepared, method)
            if outcome is None or outcome.needs_plan:
                return False
            was_declined = outcome.declines != record.declines
            if outcome.state is State.DECLINED and outcome.retry_at is None:
                self._abandon_payment_method(outcome, customer, method)
            if was_declined or outcome.state not in (State.PLANNED, State.PREPARED):
                return was_declined or outcome.state in (State.PAID, State.PROCESSING)
            # The payment method was not tried: the intent was canceled, or a mandate was missing.
            record = outcome
        return False

    def _abandon_payment_method(
        self, record: BillingRecord, customer: Customer, method: str
    ) -> bool:
        was_declined = record.state in RETRYABLE and method in record.declines
        reason = record.reason if was_declined and record.reason else "method_refused"
        detail = transitions.describe_exhausted_method(record, method)
        if reason in MANDATE_DECLINES:
            detail = f"{detail} A card from India needs an active mandate. {MANDATE_ADVICE}"
        return self._stop_charging(record, customer, reason, detail)

    def _stop_charging(
        self, record: BillingRecord, customer: Customer, reason: str, detail: str | None
    ) -> bool:
        """Stop charging, and issue a payable invoice if the terms or the fallback allow one."""
        # Another invoice would not have this one's credit note.
        if self._fallback and customer.has_email and not record.credit_note_cents:
            ended = self._settler.end_collection(record, State.PLANNED, "fallback", detail)
            if ended is None or ended.state is not State.PLANNED:
                return False
            on_net_terms = self._records.save(replace(ended, terms=self._fallback))
            return on_net_terms is not None and self._send_invoice(on_net_terms, customer)
        if self._fallback and not customer.has_email:
            detail = f"{detail or ''} {_NO_EMAIL}".lstrip()
        if needs_invoice(record.terms):
            issued = self._issuer.issue_invoice(record)
            if issued is None or not _has_unpaid_invoice(issued):
                return False
            record = issued
        self._settler.end_collection(record, State.FAILED, reason, detail)
        return False

    def _ensure_payable_collection(self, record: BillingRecord) -> BillingRecord | None:
        """`None` if there is nothing to confirm."""
        if needs_invoice(record.terms):
            issued = self._issuer.issue_invoice(record)
            return issued if issued and _has_unpaid_invoice(issued) else None
        if record.collection_id and record.declined_without_charge:
            # A second decline without a charge would not change this intent, so it would be
            # undetectable.
            ended = self._settler.end_collection(record, State.PLANNED, "intent_replaced")
            return self._open_collection(ended) if ended and ended.state is State.PLANNED else None
        return record if record.collection_id else self._open_collection(record)

    def _open_collection(self, record: BillingRecord) -> BillingRecord | None:
        self._require_clear()
        try:
            return self._collections.select_for_record(record).open(record, self._namespace)
        except StripeFailure as failure:
            if failure.kind is not Kind.REJECTED:
                raise
            current = self._records.get(record.period, record.customer_id)
            if current is None or not transitions.is_same_bill(current, record):
                return None
            if failure.code != "amount_too_small":
                raise self._record_refusal(current, None, failure) from failure
            self._settler.end_collection(current, State.CARRIED, "amount_too_small")
            return None

    def _attempt_payment(self, record: BillingRecord, method: str) -> BillingRecord | None:
        self._require_clear()
        attempt = self._records.save(transitions.mark_confirming(record, method))
        if attempt is None:
            require_collection_allowed(self._ledger)
            return None
        try:
            intent = self._collections.select_for_record(attempt).pay(
                attempt, self._namespace, self._can_resend
            )
        except StripeFailure as failure:
            return self._handle_payment_failure(record, attempt, failure)
        return self._settler.apply_intent(attempt, intent)

    def _handle_payment_failure(
        self, before: BillingRecord, attempt: BillingRecord, failure: StripeFailure
    ) -> BillingRecord | None:
        reverted = replace(before, version=attempt.version, confirms=attempt.confirms)
        if not (failure.maybe_applied or failure.kind in (Kind.DECLINED, Kind.REJECTED)):
            self._records.save(replace(reverted, detail=f"Not attempted: {failure}"))
            raise failure
        if failure.wants_mandate and (with_mandate := self._refresh_mandate(attempt)):
            # The intent may now show a decline, which must not be taken for the next attempt's.
            return self._settler.end_collection(with_mandate, State.PLANNED, "intent_replaced")
        # A decline may be an idempotent replay of an old response, so the intent is authoritative.
        intent = self._collections.select_for_record(attempt).read(attempt)
        reported_decline = read_decline(failure.error) if failure.kind is Kind.DECLINED else None
        outcome = self._settler.apply_intent(attempt, intent, reported_decline)
        if outcome != attempt:
            return outcome
        if failure.maybe_applied:
            raise failure
        # Earlier versions made intents that forbid redirects, on which Stripe refuses PayPal.
        if intent.forbids_redirects or intent.is_spent:
            return self._settler.end_collection(attempt, State.PLANNED, "intent_replaced")
        if failure.wants_mandate:
            detail = f"The payment method needs an active mandate. {MANDATE_ADVICE} {failure}"
            method = attempt.payment_method
            return self._settler.fail_bill(attempt, "mandate_required", detail, refused_with=method)
        raise self._record_refusal(reverted, attempt.payment_method, failure) from failure

    def _refresh_mandate(self, attempt: BillingRecord) -> BillingRecord | None:
        """`None` unless the method has a mandate that this attempt did not send."""
        customer, method = attempt.stripe_customer_id, attempt.payment_method
        assert customer and method
        mandate = self._gateway.find_latest_mandate(customer, method)
        if mandate is None or mandate == attempt.mandates.get(method):
            return None
        self._records.save_mandate(customer, method, mandate)
        return replace(attempt, mandates={**attempt.mandates, method: mandate})

    def _record_refusal(
        self, record: BillingRecord, method: str | None, failure: StripeFailure
    ) -> Refusal:
        return count_refusal(self._records, record, method, failure)

    def _require_clear(self) -> None:
        self._gate.require_clear()
        self._stop_signal.check()

    def _can_resend(self) -> bool:
        try:
            self._require_clear()
            # Last, as the gate may have waited for Monte Carlo.
            require_collection_allowed(self._ledger)
        except RunStoppedError as stop:
            self._stop_signal.stop(stop)
        return self._stop_signal.can_continue()


def _has_unpaid_invoice(record: BillingRecord) -> bool:
    return record.invoice_number is not None and record.state in UNPAID and not record.needs_plan
