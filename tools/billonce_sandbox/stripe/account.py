"""The objects and scheduled effects of one Stripe account. The caller holds the lock."""

import heapq
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from billonce_sandbox.stripe.after_payment.objects import (
    BalanceTransaction,
    CreditNote,
    Event,
    PaymentRecord,
    Refund,
)
from billonce_sandbox.stripe.invoices.objects import Coupon, Invoice, InvoicePayment, TaxSetup
from billonce_sandbox.stripe.listing import Collection
from billonce_sandbox.stripe.methods import (
    DEBIT_TYPES,
    Mandate,
    Method,
    SetupIntent,
    get_method_type,
)
from billonce_sandbox.stripe.objects import Charge, Customer, Dispute, Intent, Resource
from billonce_sandbox.stripe.rules import MINIMUMS
from billonce_sandbox.stripe.tokens import TOKENS
from billonce_sandbox.stripe.wire import ApiError, Json, build_400_error, build_not_found_error

# Ids are deterministic, so that a seed is reproducible. Like Stripe's, they are not chronological.
_ID_SCRAMBLER = 0x9E3779B97F4A7C15


class Account:
    def __init__(self, livemode: bool) -> None:
        self.livemode = livemode
        self.accept_any_customer = False
        self.debit_days: float = 4
        self.declines_have_charge = True
        self.pending_cards_have_charge = False
        self.confirm_refusal: str | None = None
        self.is_activated = True
        self.no_method_status = 400
        self.tax = TaxSetup()
        self.switched_off: set[str] = set()
        self.minimums = dict(MINIMUMS)
        self.now = 0.0
        self.customers: dict[str, Customer] = {}
        self.methods: dict[str, Method] = {}
        self.mandates: dict[str, Mandate] = {}
        self.setup_intents: Collection[SetupIntent] = Collection(
            "setup_intent", payment_method="payment_method", customer="customer"
        )
        self.intents: Collection[Intent] = Collection("payment_intent", customer="customer")
        self.charges: Collection[Charge] = Collection(
            "charge", payment_intent="intent_id", customer="customer"
        )
        self.disputes: Collection[Dispute] = Collection(
            "dispute", charge="charge", payment_intent="intent_id"
        )
        self.coupons: dict[str, Coupon] = {}
        self.invoices: Collection[Invoice] = Collection(
            "invoice", customer="customer", status="status", collection_method="collection_method"
        )
        self.invoice_payments: Collection[InvoicePayment] = Collection(
            "invoice_payment", invoice="invoice", payment_intent="intent_id", status="status"
        )
        self.refunds: Collection[Refund] = Collection(
            "refund", charge="charge", payment_intent="intent_id"
        )
        self.credit_notes: Collection[CreditNote] = Collection(
            "credit_note", invoice="invoice", customer="customer"
        )
        self.payment_records: dict[str, PaymentRecord] = {}
        self.events: Collection[Event] = Collection("event", type="type")
        self.balance_transactions: list[BalanceTransaction] = []
        self._serial = count(1)
        self._due: list[tuple[float, int, Callable[[], object]]] = []

    def generate_id(self, prefix: str) -> str:
        return f"{prefix}_{next(self._serial) * _ID_SCRAMBLER % 2**64:016x}"

    def schedule_effect(self, seconds: float, event: Callable[[], object]) -> None:
        heapq.heappush(self._due, (self.now + seconds, next(self._serial), event))

    def advance_to(self, now: float) -> None:
        """Run each effect that is due by `now`, with `self.now` set to its due time."""
        while self._due and self._due[0][0] <= now:
            self.now, _, event = heapq.heappop(self._due)
            event()
        self.now = now

    def emit_events(self, document: Json, *types: str, **extra_fields: Json) -> None:
        data = json.dumps({"object": document, **extra_fields})
        for name in types:
            self.events.add(Event(self.generate_id("evt"), int(self.now), name, data))

    @contextmanager
    def track_customer_update(self, customer_id: str) -> Iterator[Customer]:
        """Yield the customer, and emit `customer.updated` if the block changes it."""
        customer = self.get_customer(customer_id)
        before = self.render(customer)
        yield customer
        after = self.render(customer)
        if changed := {name: value for name, value in before.items() if after[name] != value}:
            self.emit_events(after, "customer.updated", previous_attributes=changed)

    def add_balance_transaction(self, source: str, amount: int, currency: str) -> None:
        self.balance_transactions.append(BalanceTransaction(source, amount, currency))

    def add_customer(self, customer_id: str) -> Customer:
        customer = self.customers[customer_id] = Customer(customer_id, int(self.now))
        return customer

    def set_method(
        self, customer: Customer, behaviour: str | None, slot: str, kind: str | None = None
    ) -> str | None:
        """Create a method and set it as the only default. Existing methods stay attached."""
        if slot not in ("invoice_default", "default_source"):
            raise ValueError(f"Unknown slot: {slot}")
        customer.invoice_default = customer.default_source = None
        if behaviour is None:
            return None
        source_prefix = "ba" if get_method_type(behaviour, kind) in DEBIT_TYPES else "card"
        method_id = self.generate_id("pm" if slot == "invoice_default" else source_prefix)
        self.methods[method_id] = Method(method_id, customer.id, behaviour, kind)
        setattr(customer, slot, method_id)
        return method_id

    def get_customer(self, customer_id: str, param: str = "id") -> Customer:
        """Find a customer, even a deleted one."""
        if customer_id not in self.customers:
            if not (self.accept_any_customer and customer_id.startswith("cus_")):
                raise build_not_found_error("customer", customer_id, param)
            customer = self.add_customer(customer_id)
            # In both slots, so that a script that creates bare charges can bill it too.
            customer.invoice_default = self.set_method(customer, "ok", "default_source")
        return self.customers[customer_id]

    def get_active_customer(self, customer_id: str) -> Customer:
        customer = self.get_customer(customer_id, "customer")
        if customer.deleted:
            raise build_not_found_error("customer", customer_id, "customer")
        return customer

    def resolve_payment_method(
        self, customer_id: str | None, method_id: str, param: str, intent: Intent | None = None
    ) -> Method:
        """Return a method that `customer_id` may use. A test token creates a new method."""
        if not self.livemode and (token := TOKENS.get(method_id)):
            method = Method(self.generate_id("pm"), None, token.behaviour, token.variety)
            method.needs_mandate = method.type in DEBIT_TYPES
            self.methods[method.id] = method
            return method
        if method_id not in self.methods:
            raise build_not_found_error("PaymentMethod", method_id, param)
        method = self.methods[method_id]
        if method.behaviour == "detached":
            raise build_400_error(
                "This PaymentMethod was detached or used up, and cannot be used again."
            )
        if method.customer not in (customer_id, None):
            message = f"{method_id} does not belong to this customer."
            raise ApiError(400, message, param=param, payment_intent=intent and self.render(intent))
        return method

    def add_mandate(self, method: Method) -> Mandate:
        mandate = Mandate(self.generate_id("mandate"), method.id)
        self.mandates[mandate.id] = mandate
        method.mandates.append(mandate)
        return mandate

    def render(self, resource: Resource) -> Json:
        document = {"id": resource.id, "object": resource.kind, **resource.render()}
        has_no_mode = "deleted" in document or resource.kind == "refund"
        return document if has_no_mode else {**document, "livemode": self.livemode}

    def find_resource(self, object_id: str) -> Resource | None:
        return (
            self.customers.get(object_id)
            or self.methods.get(object_id)
            or self.intents.find(object_id)
            or self.charges.find(object_id)
            or self.mandates.get(object_id)
            or self.setup_intents.find(object_id)
            or self.refunds.find(object_id)
            or self.disputes.find(object_id)
        )
