"""Polls Stripe for post-payment changes in any period. It never charges.

Events are used only for their object ids. Each id is queued, and its object is then fetched.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta

from billonce.billing.context import Billing
from billonce.billing.settle import Settler
from billonce.ledger.ledger import Ledger
from billonce.ledger.polls import ChangedObject, PollCursor
from billonce.model.errors import BillonceError
from billonce.model.record import BillingRecord, State
from billonce.services.stripe.failures import Kind, StripeFailure
from billonce.services.stripe.gateway import Gateway

logger = logging.getLogger(__name__)

# With a sweep every 15 minutes, nothing waits more than an hour.
POLL_INTERVAL = timedelta(minutes=40)
# Events become visible out of order, and the high-water mark uses this host's clock.
_OVERLAP = timedelta(minutes=15)
# Stripe keeps events for 30 days.
_MAX_POLL_GAP = timedelta(days=28)
_LISTS = ("refunds", "disputes", "credit_notes")


def is_poll_due(ledger: Ledger) -> bool:
    position, now = ledger.polls.get_cursor(), ledger.clock()
    if position is None:
        return False
    if position.reading_began_at or position.failures:
        return True
    if position.mark is None:
        return now >= ledger.periods.require(position.first_period).opened_at + POLL_INTERVAL
    return not position.mark <= now < position.mark + POLL_INTERVAL


def poll_stripe(billing: Billing, has_time: Callable[[], bool] = lambda: True) -> str | None:
    """Return the error message, if any. The next poll resumes one that timed out."""
    ledger = billing.ledger
    with ledger.try_poll_lock() as lock:
        position = ledger.polls.get_cursor() if lock and billing.can_poll else None
        if position is None:
            return None
        try:
            with billing.open_gateway(position.last_period, "poll") as gateway:
                _Poll(billing, gateway, has_time).run(position)
        except BillonceError as failure:
            logger.warning("Stripe could not be polled: %s", failure)
            ledger.polls.record_failure(str(failure))
            return str(failure)
    return None


def record_reversals(ledger: Ledger, gateway: Gateway, record: BillingRecord) -> None:
    """The caller holds the bill's payment lock."""
    ledger.reversals.record_reversals(
        record, gateway.reversals.list_for_charge(record.charge_id, record.invoice_id)
    )


class _Poll:
    def __init__(self, billing: Billing, gateway: Gateway, has_time: Callable[[], bool]) -> None:
        self._ledger = billing.ledger
        self._polls = billing.ledger.polls
        self._gateway = gateway
        self._settler = Settler(billing.ledger, gateway, billing.rules.retry_waits)
        self._has_time = has_time
        self._refusal: StripeFailure | None = None

    def run(self, position: PollCursor) -> None:
        self._require_own_account()
        began, now = position.reading_began_at, self._ledger.clock()
        if began is None or not began <= now < began + _MAX_POLL_GAP:
            self._polls.begin_poll()
            position = replace(position, reading_began_at=now, positions={})
        if self._enqueue_changes(position, now) and self._process_changes():
            self._polls.finish_poll(str(self._refusal) if self._refusal else None)
        if self._refusal:
            raise self._refusal

    def _require_own_account(self) -> None:
        """Another account's events would move the mark past this one's."""
        charge_id = self._polls.get_any_charge_id()
        if (
            charge_id
            and self._gateway.retrieve_if_exists(self._gateway.retrieve_charge, charge_id) is None
        ):
            raise BillonceError(
                f"Stripe does not show the charge {charge_id}."
                " Check that the Stripe key is for the right account and mode."
            )

    def _enqueue_changes(self, position: PollCursor, now: datetime) -> bool:
        """False if time ran out."""
        mark = position.mark
        # After a restore, a month can be opened that is earlier than the lists were read for.
        opened_at = self._ledger.periods.require(position.first_period).opened_at
        if mark and opened_at < mark <= now < mark + _MAX_POLL_GAP:
            return self._enqueue_listed_changes(position, "events", mark - _OVERLAP)
        self._polls.add_all_unpaid()
        # A dispute can be decided months after it began, so the lists are read from the start.
        lists = _LISTS if self._ledger.records.has_any_invoice() else _LISTS[:2]
        return all(
            self._enqueue_listed_changes(position, each, position.first_period.start)
            for each in lists
        )

    def _enqueue_listed_changes(self, position: PollCursor, listing: str, since: datetime) -> bool:
        after = position.positions.get(listing, "")
        if after is None:
            return True
        for page in self._gateway.reversals.iter_changed_pages(
            listing, int(since.timestamp()), after or None
        ):
            self._polls.add_page(listing, page.last_id, page.object_ids, page.reversed_ids)
            if not self._has_time():
                return False
        self._polls.add_page(listing, None)
        return True

    def _process_changes(self) -> bool:
        """False if time ran out."""
        for page in self._polls.iter_change_pages():
            self._polls.delete_changes([change.object_id for change in page if not change.bills])
            for change in (change for change in page if change.bills):
                try:
                    self._process_change(change)
                except StripeFailure as failure:
                    # A rejected request must not block the other objects. Its object stays queued.
                    if failure.kind is not Kind.REJECTED:
                        raise
                    self._refusal = failure
                if not self._has_time():
                    return False
        return True

    def _process_change(self, change: ChangedObject) -> None:
        recorded = False
        for period, customer_id in change.bills:
            record = self._ledger.records.get(period, customer_id)
            self._gateway.pace.wait()
            if record and change.object_id == record.stripe_customer_id:
                self._retry_if_new_method(record)
                continue
            if record and record.state is not State.PAID:
                record = self._settler.refresh_record(record)
            if record and record.state is State.PAID:
                with self._ledger.try_payment_lock(record) as lock:
                    if lock is None:
                        return
                    record_reversals(self._ledger, self._gateway, record)
                    recorded = True
        self._polls.delete_changes([change.object_id], reversals_recorded=recorded)

    def _retry_if_new_method(self, record: BillingRecord) -> None:
        """Applies only if `record.due_at` is set, so a finished bill is never reopened."""
        customer = self._gateway.retrieve_customer(record)
        is_new = customer.payment_method not in (None, record.payment_method)
        if record.due_at and (is_new or (record.reason == "no_email" and customer.has_email)):
            self._ledger.records.save(replace(record, due_at=self._ledger.clock()))
