"""Syncs the Stripe objects of a period that the ledger lacks, for example after a restore.

It uses Stripe's list endpoints, since search is eventually consistent. Each list has a high-water
mark in the period's row, and a `witness`: the id of one listed object, which identifies the
account.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from billonce.billing.adoption import Adopter, is_recorded
from billonce.billing.context import Billing
from billonce.billing.identity_check import IdentityCheck
from billonce.billing.invoice_catch_up import InvoiceAdopter, suppress_unused_invoice_denial
from billonce.billing.list_cursor import ListCursor
from billonce.billing.outside_charges import OutsideCharges
from billonce.billing.settle import Settler
from billonce.billing.unexplained_charges import get_list_start, hold_matching_bills
from billonce.ledger.ledger import Ledger
from billonce.model.errors import NeedsMoreTime
from billonce.model.invoices import Invoice
from billonce.model.payments import Charge, Intent
from billonce.model.period import Period
from billonce.model.record import BillingRecord
from billonce.model.rules import Rules
from billonce.services.stripe.failures import StripeFailure
from billonce.services.stripe.gateway import Gateway
from billonce.services.stripe.lists import Page, Range, read_ranges

# An object can appear in a list shortly after its `created` time.
OVERLAP_SECONDS = 300
# billonce creates no intent before `period.end`, apart from clock skew. An earlier script's intent
# matters only while it is pending with no charge, which for a card lasts 26 hours.
_INTENT_LOOKBACK = timedelta(days=2)
_MAX_INVOICE_SCANS = 10
# With a shorter timeout, every rerun of a command could stop within `OVERLAP_SECONDS`.
_MIN_PROGRESS_SECONDS = 60


def run_catch_up_for_command(billing: Billing, gateway: Gateway, period: Period) -> None:
    """Raises `NeedsMoreTime`, so the command must be safe to repeat up to here."""
    may_stop = billing.seconds_left() >= _MIN_PROGRESS_SECONDS

    def require_time() -> None:
        if may_stop and billing.seconds_left() <= 0:
            raise NeedsMoreTime(
                f"Reading Stripe's payments for {period} needs more time. Its place is saved, so"
                " run the same command again."
            )

    CatchUp(billing.ledger, gateway, period, billing.rules, require_time).run()


class CatchUp:
    def __init__(
        self,
        ledger: Ledger,
        gateway: Gateway,
        period: Period,
        rules: Rules,
        after_page: Callable[[], object] = lambda: None,
    ) -> None:
        self._ledger = ledger
        self._gateway = gateway
        self._period = period
        ledger.periods.save_descriptions(period, rules.earlier_descriptions)
        self._opened = ledger.periods.require(period)
        # Every program that bills this period shares its marks, so each must look for them all.
        self._descriptions = sorted(self._opened.descriptions)
        self._adopter = Adopter(ledger, gateway, period, rules.retry_waits)
        self._identity_check = IdentityCheck(ledger)
        self._rules = rules
        self._after_page = after_page
        self._outside = OutsideCharges(
            ledger, gateway, self._adopter, period, self._descriptions, rules.earlier_descriptions
        )

    def run(self) -> bool:
        """Return True if the period must be planned again before any charge."""
        period, gateway = self._period, self._gateway
        if self._descriptions != self._opened.catch_up.get("wordings", []):
            # A payment from before the marks may match a new description.
            self._reset_cursor("charges", intents={}, wordings=self._descriptions)
        self._reset_cursor_if_witness_missing("intents", gateway.retrieve_intent)
        self._reset_cursor_if_witness_missing("charges", gateway.retrieve_charge)
        # A remaining witness was found, and was listed after this check had passed.
        marks = self._opened.catch_up
        if not any(marks.get(listing, {}).get("witness") for listing in ("intents", "charges")):
            self._identity_check.require_same_account(gateway)
        found = False
        for intents in self._iter_pages(
            "intents", gateway.fetch_intent_page, period.end - _INTENT_LOOKBACK
        ):
            found |= self._sync_intents(intents)
        found |= self._sync_invoices()
        for charges in self._iter_pages(
            "charges", gateway.fetch_charge_page, get_list_start(self._ledger, period)
        ):
            found |= self._sync_charges(charges)
        found |= self._outside.refresh_unsettled_charges(self._sync_charges)
        found |= self._outside.adopt_matching_charges(self._after_page)
        found |= hold_matching_bills(self._ledger, gateway, period, self._after_page)
        # `found` excludes payments that another process, such as `reconcile --adopt`, recorded
        # first.
        found |= self._ledger.periods.require(period).found_payment
        return found or self._ledger.earlier_charges.has_unheld_matching_bill(period)

    def _reset_cursor_if_witness_missing(self, listing: str, read: Callable[[str], object]) -> None:
        """A cursor saved with another account's key would skip this account's older payments."""
        witness = self._opened.catch_up.get(listing, {}).get("witness")
        if witness and self._gateway.retrieve_if_exists(read, witness) is None:
            self._reset_cursor(listing)

    def _reset_cursor(self, listing: str, **extra_fields: object) -> None:
        self._ledger.periods.save_catch_up(self._period, **{listing: {}}, **extra_fields)
        self._opened = self._ledger.periods.require(self._period)

    def _iter_pages[Listed: (Charge, Intent, Invoice)](
        self, listing: str, fetch: Callable[[Range], Page[Listed]], since: datetime
    ) -> Iterator[list[Listed]]:
        """The cursor is saved when the next page is requested, so a crash skips no page."""
        stored = self._opened.catch_up.get(listing, {})
        position = ListCursor(stored, int(since.timestamp()), OVERLAP_SECONDS)
        # Finish an interrupted scan first, then scan the objects created since.
        for _ in range(2 if position.is_mid_reading else 1):
            for page, unread in read_ranges(
                fetch, position.get_unread_ranges(), self._rules.workers
            ):
                if page:
                    yield page
                    position.record_page(page, unread)
                    self._save_cursor(listing, position)
                    self._after_page()
            position.finish_scan()
            self._save_cursor(listing, position)

    def _save_cursor(self, listing: str, position: ListCursor) -> None:
        self._ledger.periods.save_catch_up(self._period, **{listing: position.as_stored()})

    def _select_owned_objects[Listed: (Charge, Intent, Invoice)](
        self, page: Sequence[Listed]
    ) -> list[tuple[Listed, BillingRecord | None]]:
        """Raises `RunStoppedError` at a second ledger's object, of any period, in the page."""
        owned = [
            (item, item.tags.customer_id)
            for item in page
            if item.tags
            and item.tags.namespace == self._opened.namespace
            and self._identity_check.check_ownership(item)
            and item.tags.period == str(self._period)
        ]
        records = self._ledger.records.get_many(self._period, {name for _, name in owned})
        for item, name in owned:
            self._identity_check.detect_restore(item, records.get(name))
        return [(item, records.get(name)) for item, name in owned]

    def _sync_invoices(self) -> bool:
        """Invoices are synced regardless of the current settings, which may have changed."""
        ledger, gateway, found = self._ledger, self._gateway, False
        settler = Settler(ledger, gateway, self._rules.retry_waits)
        invoice_adopter = InvoiceAdopter(ledger.records, gateway, settler, self._adopter)
        since = self._period.end - _INTENT_LOOKBACK
        with suppress_unused_invoice_denial(ledger, self._rules):
            for scans_left in reversed(range(_MAX_INVOICE_SCANS)):
                try:
                    self._reset_cursor_if_witness_missing(
                        "invoices", gateway.invoices.retrieve_payment
                    )
                    for page in self._iter_pages("invoices", gateway.fetch_invoice_page, since):
                        for invoice, record in self._select_owned_objects(page):
                            found |= invoice_adopter.adopt_or_cancel_invoice(invoice, record)
                    break
                except StripeFailure as failure:
                    # A page ended with a draft that has been deleted since.
                    if failure.code == "resource_missing":
                        self._reset_cursor("invoices")
                    if failure.code != "resource_missing" or not scans_left:
                        raise
        return found

    def _sync_intents(self, page: Sequence[Intent]) -> bool:
        found = False
        for intent, record in self._select_owned_objects(page):
            if charge := intent.as_charge():
                found |= not is_recorded(record, charge) and self._adopter.adopt_charge(charge)
            elif intent.can_be_confirmed and (record is None or record.intent_id != intent.id):
                found |= self._adopter.adopt_or_cancel_intent(intent, record)
        for intent in page:
            if intent.status == "processing":
                by_intent = replace(intent, charge_id=None).as_charge_with("pending")
                found |= self._outside.record_charges([by_intent])
        return found

    def _sync_charges(self, page: Sequence[Charge]) -> bool:
        found = self._outside.record_charges(page)
        for charge in page:
            self._record_unusable_method(charge)
        unfailed_charges = [charge for charge in page if charge.status != "failed"]
        for charge, record in self._select_owned_objects(unfailed_charges):
            found |= not is_recorded(record, charge) and self._adopter.adopt_charge(charge)
        return found

    def _record_unusable_method(self, charge: Charge) -> None:
        """Record a permanently declined method, so that it is not retried after a restore."""
        decline, customer = charge.decline, charge.stripe_customer_id
        if charge.tags and customer and decline and decline.kills_method and decline.payment_method:
            declined_at = datetime.fromtimestamp(charge.created, UTC)
            self._ledger.records.block_payment_method(
                customer, decline.payment_method, decline.code, declined_at
            )
