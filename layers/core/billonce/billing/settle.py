"""Syncs a record with the status of its payment at Stripe. Nothing here charges."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta

from billonce.billing.collection import Collections
from billonce.ledger.ledger import Ledger
from billonce.model import transitions
from billonce.model.invoice_transitions import apply_invoice_status
from billonce.model.payments import Decline, Intent
from billonce.model.record import BillingRecord, State
from billonce.services.stripe.gateway import Gateway

# A compare-and-set fails only when another writer made progress, so a few attempts suffice.
_MAX_WRITE_ATTEMPTS = 5


class Settler:
    """Each method returns the updated record, or `None` if concurrent writes prevent that."""

    def __init__(self, ledger: Ledger, gateway: Gateway, retry_waits: Sequence[timedelta]) -> None:
        self._ledger = ledger
        self._records = ledger.records
        self._gateway = gateway
        self._collections = Collections(ledger, gateway)
        self._waits = retry_waits

    def refresh_record(self, record: BillingRecord) -> BillingRecord | None:
        """Fetch and apply the payment's status.

        An attempt that Stripe does not show stays unknown.
        """
        if record.collection_id is None:
            return self._refresh_earlier_charge(record)
        return self.apply_intent(record, self._collections.select_for_record(record).read(record))

    def settle_attempt(self, record: BillingRecord) -> BillingRecord | None:
        """As `refresh_record`, but an earlier run's unknown attempt becomes retryable.

        That applies if Stripe does not show the attempt. A retry is safe even if the first attempt
        still takes effect, as both confirm one intent.
        """
        settled = self.refresh_record(record)
        if settled and settled.state is State.CONFIRMING and settled.version == record.version:
            return self._records.save(transitions.change_state(settled, State.PREPARED))
        return settled

    def apply_intent(
        self, record: BillingRecord, intent: Intent, reported_decline: Decline | None = None
    ) -> BillingRecord | None:
        """Record an intent that was read after the record was."""
        after = apply_invoice_status if record.invoice_id else transitions.apply_intent_status
        for _ in range(_MAX_WRITE_ATTEMPTS):
            changed = after(record, intent, self._ledger.clock(), self._waits, reported_decline)
            if changed == record:
                return record
            decline = reported_decline or intent.decline
            if decline and decline.kills_method and changed.declines != record.declines:
                assert changed.stripe_customer_id and changed.payment_method
                self._records.block_payment_method(
                    changed.stripe_customer_id, changed.payment_method, decline.code
                )
            if saved := self._records.save(changed):
                return saved
            current = self._records.get(record.period, record.customer_id)
            if current is None or current.collection_id != intent.id:
                return current
            # `intent` may be older than the concurrent write, so fetch it again.
            record, intent, reported_decline = (
                current,
                self._collections.select_for_record(current).read(current),
                None,
            )
        return None

    def end_collection(
        self,
        record: BillingRecord,
        state: State,
        reason: str,
        detail: str | None = None,
        *,
        save: Callable[[BillingRecord], BillingRecord | None] | None = None,
    ) -> BillingRecord | None:
        """Move to a state that has no collection, once Stripe shows the record's own canceled.

        If it turns out to have been paid, or to be pending, that is recorded instead.
        A failed bill keeps its invoice, which the customer can still pay on Stripe's page.
        `save` commits the final record, for a caller that writes more in that transaction.
        """
        if record.invoice_number and state is State.PLANNED:
            # After a crash, `is_replacing` distinguishes billonce's void from a manual one.
            marked = self._records.save(replace(record, is_replacing=True))
            if marked is None:
                return None
            record = marked
        if record.collection_id and not (record.invoice_number and state is State.FAILED):
            intent = self._collections.select_for_record(record).cancel(record)
            if intent.status != "canceled":
                return self.apply_intent(record, intent)
            record = transitions.detach_collection(record)
        ended = transitions.change_state(record, state, reason, detail)
        if state is State.FAILED:
            ended = transitions.schedule_next_check(ended, self._ledger.clock())
        return (save or self._records.save)(ended)

    def fail_bill(
        self, record: BillingRecord, reason: str, detail: str, *, refused_with: str | None
    ) -> BillingRecord | None:
        """Fail a refused bill. It awaits a new method or, with no `refused_with`, an operator."""
        failed = self.end_collection(record, State.FAILED, reason, detail)
        if failed is None or failed.state is not State.FAILED:
            return failed
        due_at = failed.due_at if refused_with else None
        return self._records.save(replace(failed, refused_with=refused_with, due_at=due_at))

    def _refresh_earlier_charge(self, record: BillingRecord) -> BillingRecord | None:
        """An earlier script's bank debit has no intent."""
        if record.state is not State.PROCESSING or record.charge_id is None:
            return record
        charge = self._gateway.retrieve_charge(record.charge_id)
        self._records.record_outside_charge(record.period, charge)
        if charge.status == "succeeded":
            return self._records.save(transitions.mark_paid(record, charge.id))
        if charge.status == "pending":
            return self._records.save(
                transitions.mark_processing(record, charge.id, self._ledger.clock())
            )
        unpaid = transitions.change_state(record, State.PLANNED, "earlier_charge_failed")
        return self._records.save(replace(unpaid, charge_id=None, needs_plan=True))
