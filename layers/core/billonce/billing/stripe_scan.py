"""A reconciliation's scan of Stripe, which is resumable after any page or payment."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from typing import Any

from billonce.billing.adoption import Adopter
from billonce.billing.context import Billing
from billonce.billing.invoice_catch_up import suppress_unused_invoice_denial
from billonce.billing.repayments import read_disputes
from billonce.billing.unexplained_charges import resolve_origin
from billonce.ledger.comparison import Comparison, ListedCharge
from billonce.ledger.periods import OpenedPeriod
from billonce.model.payments import Charge
from billonce.model.tags import Tags
from billonce.services.stripe.gateway import Gateway
from billonce.services.stripe.lists import Page, Range, StripeObject, read_ranges

# Invoices come after the charges, so that each of those finds its invoice.
_STEPS = (
    "charges",
    "unlisted charges",
    "invoices",
    "unlisted invoices",
    "origins",
    "orphans",
    "end",
)


@dataclass
class ScanCursor:
    """It is stored as JSON."""

    # The result's timestamp is that of its first page.
    began_at: str
    step: str = _STEPS[0]
    # What that step has still to read, once it has begun: ranges of a list, or ids.
    unread: list[Any] | None = None
    last_orphan: str = ""
    adopted: int = 0

    @property
    def is_at_end(self) -> bool:
        return self.step == _STEPS[-1]


class StripeScan:
    def __init__(
        self,
        billing: Billing,
        gateway: Gateway,
        opened: OpenedPeriod,
        comparison: Comparison,
        position: ScanCursor,
    ) -> None:
        self._ledger = billing.ledger
        self._rules = billing.rules
        self._gateway = gateway
        self._opened = opened
        self._period = opened.period
        self._comparison = comparison
        self._position = position
        self._own_descriptions = set(billing.rules.earlier_descriptions)
        self._descriptions = self._own_descriptions.union(opened.descriptions)

    def run_steps(self, max_lookups: int, *, adopt: bool, reason: str | None) -> Generator[None]:
        """Yields at each checkpoint, where the cursor is consistent with the comparison."""
        position = self._position
        work = (
            self._list_charges(),
            self._fetch_unlisted_charges(max_lookups),
            self._list_invoices(),
            self._fetch_unlisted_invoices(max_lookups),
            self._resolve_origins(),
            self._adopt_orphans(reason) if adopt else iter(()),
        )
        for index in range(_STEPS.index(position.step), len(work)):
            yield from work[index]
            position.step, position.unread = _STEPS[index + 1], None

    def _list_charges(self) -> Iterator[None]:
        for page in self._iter_pages(self._gateway.fetch_charge_page):
            self._ledger.earlier_charges.untagged.store_charges(page)
            # Any untagged charge may be one that a record adopted under an earlier setting.
            classified = map(self._classify_charge, page)
            relevant = (each for each in classified if each.names_period or not each.charge.tags)
            self._comparison.add_charges(map(self._add_disputed_cents, relevant))
            yield

    def _fetch_unlisted_charges(self, max_count: int) -> Iterator[None]:
        for charge_id in self._iter_unlisted_ids(
            self._comparison.find_unlisted_charge_ids, max_count
        ):
            if charge := self._gateway.retrieve_if_exists(self._gateway.retrieve_charge, charge_id):
                self._comparison.add_charges(
                    [self._add_disputed_cents(self._classify_charge(charge))]
                )
            yield

    def _list_invoices(self) -> Iterator[None]:
        with suppress_unused_invoice_denial(self._ledger, self._rules):
            for page in self._iter_pages(self._gateway.fetch_invoice_page):
                self._comparison.add_invoices(
                    each for each in page if self._has_period_tags(each.tags)
                )
                yield

    def _fetch_unlisted_invoices(self, max_count: int) -> Iterator[None]:
        for invoice_id in self._iter_unlisted_ids(
            self._comparison.find_unlisted_invoice_ids, max_count
        ):
            payment = self._gateway.retrieve_if_exists(
                self._gateway.invoices.retrieve_payment, invoice_id
            )
            if payment and payment.invoice:
                self._comparison.add_invoices([payment.invoice])
            yield
        self._comparison.match_invoice_charges()

    def _resolve_origins(self) -> Iterator[None]:
        """Each origin is stored in the ledger, so this step needs no cursor to resume."""
        for match in self._comparison.find_unchecked_matches(self._period):
            # Yielding after a refused lookup would let a resumed step repeat it indefinitely.
            if resolve_origin(self._ledger, self._gateway, match):
                yield

    def _iter_pages[Item: StripeObject](
        self, fetch: Callable[[Range], Page[Item]]
    ) -> Iterator[list[Item]]:
        position = self._position
        if position.unread is None:
            position.unread = [Range(int(self._period.start.timestamp()))]
        unread = [Range(*each) for each in position.unread]
        for page, position.unread in read_ranges(fetch, unread, self._rules.workers):
            yield page

    def _iter_unlisted_ids(
        self, unlisted: Callable[[int], list[str]], max_count: int
    ) -> Iterator[str]:
        """The ids are selected once.

        Otherwise an id that Stripe lacks would repeat indefinitely.
        """
        if self._position.unread is None:
            self._position.unread = unlisted(max_count)
        while self._position.unread:
            yield self._position.unread.pop(0)

    def _has_period_tags(self, tags: Tags | None) -> bool:
        return tags is not None and tags.is_for_period(self._period, self._opened.namespace)

    def _classify_charge(self, charge: Charge) -> ListedCharge:
        if charge.tags:
            return ListedCharge(charge, self._has_period_tags(charge.tags))
        own = self._own_descriptions
        matches = charge.find_matching_templates(self._period, self._descriptions)
        is_inexact_match = not charge.find_exact_templates(self._period, own)
        return ListedCharge(
            charge,
            bool(matches),
            matches,
            is_inexact_match,
            is_inexact_match and bool(own & {*matches}),
        )

    def _add_disputed_cents(self, listed: ListedCharge) -> ListedCharge:
        charge = listed.charge
        if (disputes := read_disputes(self._gateway, charge)) is None:
            # Without permission to read disputes, assume that the unrefunded amount is disputed.
            return listed._replace(disputed_cents=charge.amount_cents - charge.refunded_cents)
        return listed._replace(disputed_cents=sum(each.taken_cents for each in disputes))

    def _adopt_orphans(self, reason: str | None) -> Iterator[None]:
        adopter = Adopter(self._ledger, self._gateway, self._period, self._rules.retry_waits)
        for orphan in self._comparison.iter_orphan_charges(
            self._period, self._position.last_orphan
        ):
            self._position.adopted += self._adopt_orphan(adopter, orphan, reason)
            self._position.last_orphan = orphan.charge_id
            yield

    def _adopt_orphan(self, adopter: Adopter, orphan: Any, reason: str | None) -> bool:
        """An untagged charge is adopted by a run's rule, which holds its bill if it is not."""
        ledger, period, charge = self._ledger, self._period, _build_untagged_charge(orphan)
        if orphan.tagged_for is None and orphan.names_period:
            ledger.records.record_outside_charge(period, charge, orphan.descriptions)
        if not orphan.adoptable:
            return False
        self._gateway.pace.wait()
        payment = self._refetch_charge(orphan, charge)
        if not (payment and adopter.adopt_charge(payment, orphan.customer_id)):
            return False
        ledger.controls.audit(
            None,
            "adopt",
            f"{charge.id}: {reason}" if reason else charge.id,
            period=period,
            customer_id=orphan.customer_id,
            amount_cents=charge.amount_cents,
            currency=charge.currency,
        )
        return True

    def _refetch_charge(self, orphan: Any, listed: Charge) -> Charge | None:
        """None if it was refunded, or has failed, since its page was read."""
        gateway = self._gateway
        if orphan.invoice_id:
            return gateway.invoices.retrieve_payment(orphan.invoice_id).as_charge()
        now = gateway.retrieve_if_exists(gateway.retrieve_charge, listed.id)
        if now is None or not now.is_payment or now.refunded_cents != listed.refunded_cents:
            return None
        name = orphan.tagged_for
        ledger_id = now.tags.ledger_id if now.tags else None
        tags = name and Tags(name, str(self._period), self._opened.namespace, ledger_id)
        return replace(listed, tags=tags)


def _build_untagged_charge(row: Any) -> Charge:
    return Charge(
        id=row.charge_id,
        status=row.status,
        amount_cents=row.amount_cents,
        currency=row.currency,
        stripe_customer_id=row.stripe_customer_id,
        intent_id=row.intent_id,
        tags=None,
        description=None,
        created=row.created,
        refunded_cents=row.refunded_cents,
    )
