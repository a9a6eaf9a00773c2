"""The customers and their usage: the truth that the warehouse's table is written from."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import combinations
from random import Random

from billonce_sandbox.stripe import StripeSimulator
from chaos import months
from chaos.features import TAX_PERCENT, Features
from chaos.harness import DatabaseHarness
from chaos.snapshots import Snapshot

# In each of the campaign's currencies.
MINIMUM_CENTS = 50
METHODS = {
    "ok": 12,
    "insufficient_funds": 3,
    "stolen_card": 1,
    "authentication_required": 0.5,
    "bank_debit": 2,
    "bank_debit_fails": 1,
    "bank_debit_fails:account_closed": 0.5,
    "pending_card": 2,
    "pending_card_fails": 1,
    "paypal": 1,
    "cashapp": 0.5,
    "detached": 1,
    None: 0.5,
}
_REDIRECT_METHODS = ("paypal", "cashapp")
_DOLLARS_ONLY = ("bank_debit", *_REDIRECT_METHODS)
# Months that have usage when a history begins, and may not be billed.
TOO_EARLY, NOT_ENDED = "2026-09", "2026-12"
# The one whose Stripe customer is another's. No usage equals their payer's earlier charge.
SHARER, _SHARED_CHARGE_CENTS = "abe", 7777
# The sub-account that a split creates.
_SUB_ACCOUNT = "eve"


@dataclass
class SimulatedCustomer:
    """One real customer. `name` outlasts a change of either id."""

    name: str
    customer_id: str
    stripe_id: str
    # At most one of the two ids ever changes. If both did, nothing would link old and new.
    changing_id: str | None
    method: str | None = "ok"
    cents: dict[str, int] = field(default_factory=dict)
    currency: str = "usd"
    # By period, all the terms that the warehouse has shown, the present ones last.
    terms: dict[str, list[str]] = field(default_factory=lambda: defaultdict(lambda: ["charge"]))
    # Every amount that the warehouse has shown, by period.
    stated: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    # A second row, by period: equal from a join that fans out, or else in conflict.
    second_row: dict[str, int] = field(default_factory=dict)
    # An id or an amount has changed, so what was billed may rightly differ from the source.
    was_restated: bool = False
    # A former id under which the warehouse repeats every row.
    duplicate_id: str | None = None
    has_had_both_ids: bool = False
    has_changed_id: bool = False
    # An operator declared one of its ids a separate account.
    was_released_wrongly: bool = False

    @property
    def can_pay(self) -> bool:
        return self.method in ("ok", "bank_debit", "pending_card", *_REDIRECT_METHODS)


def parse_customer_name(an_id: str) -> str:
    """`ann`, `ann_2` and `cus_ann_3` are one person."""
    return an_id.removeprefix("cus_").partition("_")[0]


class Company:
    def __init__(
        self, harness: DatabaseHarness, stripe: StripeSimulator, random: Random, features: Features
    ) -> None:
        self._harness, self._stripe, self._random, self._features = (
            harness,
            stripe,
            random,
            features,
        )
        self._serial = 1
        # The months that have ended so far.
        self.periods = ["2026-10", "2026-11"] if features.begins_in_october else ["2026-11"]
        self.people: list[SimulatedCustomer] = []
        # By Stripe customer and period, the largest total that the usage table has had.
        self.peak_usage_cents: Counter[tuple[str, str]] = Counter()
        # The periods billed by a release that has no line items.
        self._periods_without_lines: list[str] = []
        if features.snapshot:
            self._load_customers(features.snapshot)
        else:
            self._create_customers()
        self.publish_usage()

    @property
    def not_ended(self) -> str:
        return months.get_next_period(self.periods[-1])

    def find_customer(self, an_id: str) -> SimulatedCustomer | None:
        return next(
            (person for person in self.people if person.name == parse_customer_name(an_id)), None
        )

    def sum_usage_by_currency(self, period: str, share: float = 1) -> dict[str, int]:
        """By currency."""
        totals: Counter[str] = Counter()
        for person in self.people:
            is_external = person.terms[period][-1] == "external"
            totals[person.currency] += 0 if is_external else person.cents.get(period, 0)
        return {currency: int(cents * share) for currency, cents in totals.items()}

    def end_month(self) -> str:
        """The next month's usage arrives."""
        last, period = self.periods[-1], self.not_ended
        self.periods.append(period)
        for person in self.people:
            keeps_terms = self._random.random() < 0.7
            person.terms[period] = [person.terms[last][-1] if keeps_terms else self._choose_terms()]
            if person is self.people[0] or self._random.random() < 0.9:
                person.cents[period] = self._choose_amount()
        self.publish_usage()
        return period

    def publish_usage(self) -> None:
        rows = [
            ("zed", "cus_zed", period, 4900, "usd", "API", "charge")
            for period in (TOO_EARLY, self.not_ended)
        ]
        usage_cents: Counter[tuple[str, str]] = Counter()
        for person in self.people:
            for period, cents in person.cents.items():
                usage_cents[person.stripe_id, period] += max(
                    cents, person.second_row.get(period, 0)
                )
                person.stated[period] |= {cents, person.second_row.get(period, cents)}
                terms = person.terms[period][-1]
                rows += [
                    (each_id, person.stripe_id, period, line_cents, person.currency, product, terms)
                    for each_id in filter(None, (person.customer_id, person.duplicate_id))
                    for product, line_cents in self._build_usage_lines(person, period)
                ]
        self.peak_usage_cents |= usage_cents
        values = ", ".join(["%s"] * len(rows))
        self._harness.execute_sql(
            f"DELETE FROM usage_events_daily; INSERT INTO usage_events_daily VALUES {values}", *rows
        )

    def restate_usage(self, person: SimulatedCustomer, period: str) -> str:
        kind = self._random.choices(["amount", "repeat", "conflict", "gone"], [8, 1, 1, 3])[0]
        person.was_restated = True
        person.second_row.pop(period, None)
        if kind == "amount" or period not in person.cents:
            person.cents[period] = self._choose_amount()
        elif kind == "gone" and person is not self.people[0]:
            del person.cents[period]
        else:
            person.second_row[period] = person.cents[period] + (kind == "conflict")
        self.publish_usage()
        return f"{person.name} in {period}: {person.cents.get(period)}, {person.second_row}"

    def reduce_usage(self, person: SimulatedCustomer, period: str, cents: int) -> None:
        person.was_restated = True
        person.second_row.pop(period, None)
        person.cents[period] -= cents
        self.publish_usage()

    def change_terms(self, person: SimulatedCustomer, period: str) -> str:
        person.terms[period].append(self._choose_terms())
        self.publish_usage()
        return f"{person.name} in {period}: {person.terms[period]}"

    def change_customer_ids(
        self, person: SimulatedCustomer, *, keeps_old_rows: bool = False
    ) -> str:
        old_id = person.customer_id
        self._serial += 1
        person.was_restated = True
        if person.changing_id == "stripe_id":
            person.stripe_id = f"cus_{person.name}_{self._serial}"
            self._add_to_stripe(person)
        elif person.customer_id != person.name and self._random.random() < 0.5:
            person.customer_id = person.name
        else:
            person.customer_id = f"{person.name}_{self._serial}"
        has_both_ids = keeps_old_rows and old_id != person.customer_id
        person.duplicate_id = old_id if has_both_ids else None
        person.has_had_both_ids |= has_both_ids
        person.has_changed_id = True
        self.publish_usage()
        return f"{person.customer_id} at {person.stripe_id}, also as {person.duplicate_id}"

    def split_account(self, person: SimulatedCustomer) -> str | None:
        """Move part of each month's usage to a new id on the same payer."""
        has_script_charge = any(
            charge.customer == person.stripe_id and not charge.intent_id
            for charge in self._stripe.list_charges()
        )
        if person.has_changed_id or has_script_charge or self.find_customer(_SUB_ACCOUNT):
            return None
        sub_account = SimulatedCustomer(
            _SUB_ACCOUNT, _SUB_ACCOUNT, person.stripe_id, None, person.method
        )
        sub_account.currency, person.changing_id = person.currency, None
        sub_account.was_restated = person.was_restated = True
        person.second_row.clear()
        for period in self.periods:
            sub_account.terms[period] = [person.terms[period][-1]]
            if moved_cents := person.cents.get(period, 0) // self._random.choice([2, 3]):
                sub_account.cents[period] = moved_cents
                person.cents[period] -= moved_cents
        self.people.append(sub_account)
        self.publish_usage()
        return f"{person.name} keeps {person.cents}, and {_SUB_ACCOUNT} has {sub_account.cents}"

    def merge_accounts(self, period: str) -> str | None:
        """Move all of one id's usage in `period` to another id on the same payer."""
        pairs = [
            (source, target)
            for source, target in combinations(reversed(self.people), 2)
            if source.stripe_id == target.stripe_id and period in source.cents
        ]
        if not pairs:
            return None
        source, target = self._random.choice(pairs)
        target.cents[period] = target.cents.get(period, 0) + source.cents.pop(period)
        for person in (source, target):
            person.was_restated = True
            person.second_row.pop(period, None)
        self.publish_usage()
        return f"{source.name} into {target.name} in {period}: {target.cents[period]}"

    def set_method(self, person: SimulatedCustomer, method: str | None) -> None:
        for each in (person, *self.people):
            if each.stripe_id == person.stripe_id:
                each.method = method
        if method in _REDIRECT_METHODS:
            self._stripe.set_method(person.stripe_id, "ok", kind=method)
        else:
            self._stripe.set_method(person.stripe_id, method)

    def end_authorization(self, stripe_id: str | None = None) -> str | None:
        """Capture or release what an earlier script only authorized, if anything is left."""
        for charge in self._stripe.list_charges():
            is_open = charge.status == "succeeded" and not (
                charge.captured or charge.amount_refunded
            )
            if is_open and stripe_id in (None, charge.customer):
                end = self._random.choice(
                    [self._stripe.capture_charge, self._stripe.release_authorization]
                )
                end(charge.id)
                return f"{end.__name__} {charge.id}"
        return None

    def choose_payment_method(self, currency: str) -> str | None:
        method = self._random.choices(list(METHODS), list(METHODS.values()))[0]
        return "ok" if currency != "usd" and (method or "").startswith(_DOLLARS_ONLY) else method

    def _build_usage_lines(self, person: SimulatedCustomer, period: str) -> list[tuple[str, int]]:
        cents = person.cents[period]
        lines = [("API", cents)]
        if self._features.lines and cents > 1000 and period not in self._periods_without_lines:
            lines = [("API", cents - 700), ("Seats", 800), ("Discount", -100)]
        if period in person.second_row:
            lines.append(("API", lines[0][1] + person.second_row[period] - cents))
        return lines

    def _create_customers(self) -> None:
        features = self._features
        self._stripe.add_customer("cus_zed")
        self._stripe.set_tax({"DE": TAX_PERCENT})
        size = self._random.choice([2, 2, 3, 3, 4]) - (features.months > 1) - features.shared_payer
        self.people = [
            self._create_customer(name) for name in ("ann", "bob", "cat", "dan")[: size or 1]
        ]
        if features.shared_payer:
            self._add_customer_on_payer(self.people[0])
        for person in self.people:
            self._add_earlier_charge(person)

    def _load_customers(self, snapshot: Snapshot) -> None:
        """The simulator must already have the snapshot's Stripe customers."""
        document = snapshot.read_document()
        self._periods_without_lines = document["periods_without_lines"]
        for customer in document["customers"]:
            person = SimulatedCustomer(
                name=customer["name"],
                customer_id=customer["customer_id"],
                stripe_id=customer["stripe_customer_id"],
                changing_id=customer["changing_id"],
                method=customer["payment_method"],
                cents=customer["usage_cents"],
                currency=customer["currency"],
            )
            person.terms.update({period: [terms] for period, terms in customer["terms"].items()})
            self.people.append(person)

    def _add_to_stripe(self, person: SimulatedCustomer) -> None:
        self._stripe.add_customer(person.stripe_id, None)
        self._stripe.set_email(person.stripe_id, f"{person.name}@example.com")
        self._stripe.set_address(person.stripe_id, "DE")
        if person.method in _REDIRECT_METHODS:
            self._stripe.set_method(person.stripe_id, "ok", kind=person.method)
        else:
            self._stripe.set_method(person.stripe_id, person.method)

    def _create_customer(self, name: str) -> SimulatedCustomer:
        changing_id = self._random.choice(["customer_id", "customer_id", "stripe_id"])
        currency = self._random.choice(self._features.currencies)
        person = SimulatedCustomer(
            name, name, f"cus_{name}", changing_id, self.choose_payment_method(currency)
        )
        person.currency = currency
        self._add_usage(person)
        self._add_to_stripe(person)
        return person

    def _add_customer_on_payer(self, payer: SimulatedCustomer) -> None:
        sharer = SimulatedCustomer(SHARER, SHARER, payer.stripe_id, None, payer.method)
        payer.changing_id, sharer.currency = None, payer.currency
        self._add_usage(sharer)
        self.people.append(sharer)

    def _add_usage(self, person: SimulatedCustomer) -> None:
        terms = self._choose_terms()
        for period in self.periods:
            person.cents[period] = self._choose_amount()
            person.terms[period] = [terms]

    def _add_earlier_charge(self, person: SimulatedCustomer) -> None:
        """The script that billonce replaces has billed this one already, or only authorized."""
        period, is_shared = self.periods[0], person.changing_id is None
        chance = 0.6 if is_shared else 0.1 if person.changing_id == "customer_id" else 0
        if person.name != SHARER and self._random.random() < chance:
            self._stripe.add_charge(
                person.stripe_id,
                _SHARED_CHARGE_CENTS if is_shared else max(person.cents[period], MINIMUM_CENTS),
                person.currency,
                description=f"Billing for {period}",
                captured=self._random.random() < 0.6,
            )

    def _choose_terms(self) -> str:
        return self._random.choice(self._features.terms)

    def _choose_amount(self) -> int:
        ranges = [(4000, 6000), (1, MINIMUM_CENTS - 1), (0, 0), (30_000, 40_000)]
        return self._random.randint(*self._random.choices(ranges, [20, 2, 0.5, 1])[0])
