"""The promises that must hold at every moment, judged by the simulator's record.

It imports nothing of the product, and knows only what the campaign itself did.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count

from billonce_sandbox.stripe import StripeSimulator
from chaos import months
from chaos.company import MINIMUM_CENTS, Company, SimulatedCustomer, parse_customer_name
from chaos.expected_books import ExpectedBooks
from chaos.features import TAX_PERCENT, Features
from chaos.halt_oracle import HaltOracle
from chaos.harness import FIRST_PERIOD
from chaos.payments import Collection, list_collections
from chaos.processes import Process

MUTED = "the table is muted"
# The calls by which a customer is charged, or asked to pay.
ASKING = ("intent.confirm", "invoice.finalize", "invoice.pay", "invoice.send")
# A month and a currency.
_Budget = tuple[str, str]


@dataclass(frozen=True)
class Violation:
    promise: str
    what: str


class Oracle:
    def __init__(self, stripe: StripeSimulator, company: Company, features: Features) -> None:
        self.violations: list[Violation] = []
        self.account = ExpectedBooks()
        self.halts = HaltOracle(stripe, self.record_violation)
        # All that the product has logged, returned or raised.
        self.output: list[str] = []
        # The months that a schedule or a person has asked to be billed.
        self.opened: set[str] = set()
        # What an operator has ended: (period, customer id), or (period, None) for all of it.
        self.ended: set[tuple[str, str | None]] = set()
        # The intents that `e24821e` created. Its vault stored no customer id with a payment.
        self.unattributed_intents: set[str] = set()
        self._stripe = stripe
        self._company = company
        self._features = features
        self._ticks = count()
        self._barriers: dict[str, int] = {}
        self._began: dict[Process, int] = {}
        self._last_sent: dict[Process, int] = {}
        self._approved: dict[_Budget, int] = defaultdict(int)
        self._approved_from_the_start: set[_Budget] = set()
        self._most_asked: dict[_Budget, int] = defaultdict(int)
        self._seen: set[tuple[str, int]] = set()
        self._lost: set[str] = set()
        # The intents that a script tried to confirm after `close` had succeeded.
        self._confirmed_after_close: set[str | None] = set()
        # The invoices that a wire left open, and that no run has tried to pay since.
        self._not_asked_since: set[str] = set()
        # By budget, each bill's largest intent or invoice. Stripe forgets a deleted draft.
        self._largest: dict[_Budget, Counter[str]] = defaultdict(Counter)

    def record_violation(self, promise: str, what: str) -> None:
        if all(violation.promise != promise for violation in self.violations):
            self.violations.append(Violation(promise, what))

    def add_barrier(self, barrier: str) -> None:
        self._barriers.setdefault(barrier, next(self._ticks))

    def remove_barrier(self, barrier: str) -> None:
        self._barriers.pop(barrier, None)

    def record_approval(
        self, period: str, totals: Mapping[str, int], *, from_the_start: bool = False
    ) -> None:
        for currency, cents in totals.items():
            self._approved[period, currency] = max(self._approved[period, currency], cents)
            if from_the_start:
                self._approved_from_the_start.add((period, currency))

    def record_bill_end(self, period: str, customer_id: str | None = None) -> None:
        """A payment that is already there is judged first, as it came before the end."""
        self.check_payments()
        if (period, customer_id) not in self.ended:
            self._not_asked_since |= {
                each.id
                for each in list_collections(self._stripe)
                if (each.period, each.customer_id) == (period, customer_id)
                and (each.invoice and each.invoice.amount_paid_off_stripe)
            }
        self.ended.add((period, customer_id))

    def record_void(self, period: str, customer_id: str) -> None:
        self.record_bill_end(period, customer_id)
        self.account.voids.add((period, customer_id))
        if person := self._company.find_customer(customer_id):
            self.account.usage_at_void[period, person.name] = max(person.stated[period], default=0)

    def record_restore(self, records: str, *, keeps_fingerprint: bool) -> None:
        self.halts.record_restore(next(self._ticks), keeps_fingerprint=keeps_fingerprint)
        self._discard_lost_commands(records)

    def record_new_ledger(self) -> None:
        self.halts.record_new_ledger(next(self._ticks))
        self._discard_lost_commands(records="")

    def _discard_lost_commands(self, records: str) -> None:
        """A restore undoes voids. Nor can a later void end a collection that the ledger lost."""
        self.ended.clear()
        self.account.usage_at_void.clear()
        self.account.record_ledger_restore()
        ids = [each.id for each in self._stripe.list_intents()]
        ids += [each.id for each in self._stripe.list_invoices()]
        self._lost |= {each for each in ids if each not in records}

    def record_process_start(self, process: Process) -> None:
        self._began[process] = self._last_sent[process] = next(self._ticks)

    def record_request(self, process: Process, operation: str, object_id: str | None) -> None:
        """P4. A barrier that stood since before a run's last request is one it could have seen."""
        if operation == "invoice.pay" and process.period:
            self._not_asked_since.discard(object_id or "")
        period = self._find_period(object_id) if operation in ASKING else None
        if period and not process.period and (period, None) in self.ended:
            self._confirmed_after_close.add(object_id)
        if operation in ASKING and process.period:
            description = f"{process.name} sent {operation} {object_id}"
            self.halts.check_request(description, period, self._last_sent[process])
            for barrier, since in self._barriers.items():
                # The monitor reads a table's settings only every few minutes.
                known_by = self._began if barrier == MUTED else self._last_sent
                if since < known_by[process]:
                    self.record_violation("P4", f"{description}, but {barrier}.")
        self._last_sent[process] = next(self._ticks)

    def _find_period(self, object_id: str | None) -> str | None:
        tags = {each.id: each.metadata for each in self._stripe.list_intents()}
        tags |= {each.id: each.metadata for each in self._stripe.list_invoices()}
        return tags.get(object_id or "", {}).get("billonce_period")

    def check_payments(self) -> None:
        self._record_largest_amounts()
        found = list_collections(self._stripe)
        ways = Counter((each.name, each.period) for each in found if not self._is_carry_only(each))
        for (name, period), times in ways.items():
            if times > 1:
                self.record_violation(
                    "P1", f"{name} was charged or invoiced {times} times for {period}."
                )
        self._check_payer_limits(found)
        totals: Counter[_Budget] = Counter()
        for each in found:
            if each.customer_id:
                totals[each.period, each.currency] += each.cents
                # An attempt is judged once, although its charge may come long after it.
                for attempt in range(0 if each.invoice else each.attempts, each.attempts + 1):
                    if (each.id, attempt) not in self._seen:
                        self._seen.add((each.id, attempt))
                        self._check_new_attempt(each, attempt)
        for budget, cents in sorted(totals.items()):
            self._most_asked[budget] = max(self._most_asked[budget], cents)
            if cents > (limit := self._get_budget_limit(*budget)):
                self.record_violation(
                    "P3", f"{budget} asked for {cents}, with a budget of {limit}."
                )

    def _check_payer_limits(self, found: list[Collection]) -> None:
        """A payer's bills add up to no more than the usage table ever had for it at one time."""
        by_payer: dict[tuple[str, str], list[Collection]] = defaultdict(list)
        for each in found:
            if each.customer_id:
                by_payer[each.stripe_id, each.period].append(each)
        for (payer, period), bills in by_payer.items():
            # P1 covers two payments under one id.
            if len({each.customer_id for each in bills}) == 1:
                continue
            limit = self._company.peak_usage_cents[payer, period]
            for person in self._company.people:
                if person.stripe_id == payer:
                    limit += max(self._list_possible_carry_totals(person, period))
                    # After a credit, the payer may be billed for that usage under another id.
                    limit -= sum(min(cents, 0) for cents in self.account.changes[person.name])
            if (cents := sum(each.cents for each in bills)) > limit:
                self.record_violation(
                    "payer limit", f"{payer} was asked for {cents} of {limit} in {period}."
                )

    def _is_carry_only(self, collection: Collection) -> bool:
        """Until a `rename`, carries stay with the old id, and can add up to a separate bill."""
        person = self._company.find_customer(collection.name)
        if person is None or person.changing_id != "customer_id":
            return False
        return collection.cents in self._list_possible_carry_totals(person, collection.period)

    def _get_budget_limit(self, period: str, currency: str) -> int:
        expected = self._approved[period, currency]
        if period > FIRST_PERIOD and (period, currency) not in self._approved_from_the_start:
            last = months.get_previous_period(period)
            billed = min(
                self._largest[last, currency].total(), self._get_budget_limit(last, currency)
            )
            billed = max(billed, self._most_asked[last, currency])
            days, last_days = months.count_days(period), months.count_days(last)
            expected = max(expected, billed, -(-billed * days // last_days))
        return expected * 110 // 100

    def _record_largest_amounts(self) -> None:
        """Paid or not, since a call may be lost after the proxy counts it."""
        made = [(e.id, e.metadata, e.currency, e.amount) for e in self._stripe.list_intents()]
        made += [(e.id, e.metadata, e.currency, e.subtotal) for e in self._stripe.list_invoices()]
        for object_id, tags, currency, cents in made:
            if period := tags.get("billonce_period"):
                is_unattributed = object_id in self.unattributed_intents
                bill = object_id if is_unattributed else tags["billonce_customer_id"]
                largest = self._largest[period, currency]
                largest[bill] = max(largest[bill], cents)

    def _check_new_attempt(self, collection: Collection, attempt: int) -> None:
        """Attempt 0 is the issue of an invoice."""
        if (collection.id, attempt) in self.account.hosted:
            return
        period, customer_id = collection.period, collection.customer_id
        month = f"{datetime.fromtimestamp(collection.created, UTC):%Y-%m}"
        if not FIRST_PERIOD <= period < month or period not in self.opened:
            self.record_violation("P5", f"{period} was billed in {month}.")
        person = self._company.find_customer(collection.name)
        # A wire for part of an invoice leaves it open, so an earlier attempt may yet pay the rest.
        is_excepted = collection.id in self._lost | self._not_asked_since
        is_void = (period, customer_id) in self.ended and not is_excepted
        # A script's confirm may already have passed the vault when `close` commits.
        is_closed = (
            (period, None) in self.ended if person else collection.id in self._confirmed_after_close
        )
        if is_void or is_closed:
            self.record_violation(
                "voids hold", f"{customer_id} was billed for {period} after it was ended."
            )
        if person:
            self._check_amount(person, collection)
            terms = set(person.terms[period])
            if terms == {"external"} or (attempt and not terms & {"charge", "invoice"}):
                self.record_violation(
                    "right terms", f"{collection.id} goes against {customer_id}'s {terms}."
                )

    def _check_amount(self, person: SimulatedCustomer, collection: Collection) -> None:
        cents, period = collection.cents, collection.period
        usage = {cents - extra for extra in self._list_possible_carry_totals(person, period)}
        has_had_no_usage = person.was_restated or period not in person.cents
        stated = person.stated[period] | ({0} if has_had_no_usage else set())
        if collection.currency != person.currency or not usage & stated:
            self.record_violation(
                "right amounts", f"{person.name} never owed {cents} {collection.currency}."
            )
        if invoice := collection.invoice:
            # Each line's tax is rounded.
            tax = cents * TAX_PERCENT if self._features.tax else 0
            if abs(100 * invoice.tax - tax) > (50 * len(invoice.lines) if tax else 0):
                self.record_violation(
                    "right amounts", f"{invoice.id} has tax of {invoice.tax} on {cents}."
                )

    def _list_possible_carry_totals(self, person: SimulatedCustomer, period: str) -> set[int]:
        """Every sum that adjustments and carries can bring to this month's bill."""
        changes = self.account.changes[person.name]
        # A credit can put any month's usage under the minimum.
        carried_under = MINIMUM_CENTS - sum(cents for cents in changes if cents < 0)
        parts = [{cents} for cents in changes] + [
            {cents for cents in stated if cents < carried_under}
            for earlier, stated in person.stated.items()
            if earlier < period
        ]
        if any(
            parse_customer_name(each.customer_id) == person.name for each in self.account.refunds
        ):
            # A refund repays what a small bill left of a credit. If that bill is then restated,
            # it keeps the part that it took.
            parts.append({-cents for cents in person.stated[period] if cents < carried_under})
        sums = {0}
        for choices in parts:
            sums |= {known + cents for known in sums for cents in choices}
        return sums
