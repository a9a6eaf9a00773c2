"""Loads a snapshot's JSON into the Stripe simulator.

The JSON never changes, and only this module maps it to the simulator's internals. An attribute
that is renamed needs an entry in `_ATTRIBUTE_BY_KEY`. A new attribute needs a default value.
"""

import json
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from billonce_sandbox.stripe import StripeSimulator, attempts, endpoints
from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.after_payment.objects import (
    BalanceTransaction,
    CreditLine,
    CreditNote,
    Dispute,
    Event,
    PaymentRecord,
    Refund,
)
from billonce_sandbox.stripe.invoices.objects import Invoice, InvoicePayment, Line, Tax
from billonce_sandbox.stripe.methods import Mandate, Method, SetupIntent
from billonce_sandbox.stripe.objects import Charge, Customer, Intent
from billonce_sandbox.stripe.simulator import _compute_fingerprint
from billonce_sandbox.stripe.wire import Json, Reply, Request

# Any other JSON key is the attribute's name.
_ATTRIBUTE_BY_KEY = {
    "auto_advance_at": "advances_at",
    "behavior": "behaviour",
    "confirm_count": "confirms",
    "default_payment_method": "invoice_default",
    "invoice_count": "invoices_numbered",
    "invoice_item": "item_id",
    "line_discount": "own_discount",
    "payment_intent": "intent_id",
    "payment_record": "record_id",
    "payments": "payment_ids",
    "post_payment_credit_notes_amount": "credited_after_payment",
    "pre_payment_credit_notes_amount": "credited",
    "send_count": "times_sent",
    "status_transitions": "reached",
    "subtype": "variety",
}


def load_stripe_state(stripe: StripeSimulator, state: Json) -> None:
    stripe.accept_any_customer = state["accept_any_customer"]
    stripe.set_tax(state["tax_percent_by_country"])
    with stripe._lock_account() as account:
        account.tax.since = state["tax_active_since"]
        account._serial = count(state["next_serial"])
        _load_customers(account, state)
        _load_payments(account, state)
        _load_invoices(account, state)
        for event in state["events"]:
            account.events.add(_build_object(Event, event, data=json.dumps(event["data"])))
        # The list is sorted, so it is a valid heap.
        account._due = [
            (effect["due_at"], effect["serial"], _build_effect(account, effect))
            for effect in state["scheduled"]
        ]
        for entry in state["idempotency_keys"]:
            request = Request(entry["operation"], entry["key"], 0, entry["object_id"])
            reply = Reply(entry["status"], entry["headers"], json.dumps(entry["body"]).encode())
            fingerprint = _compute_fingerprint(request, entry["params"])
            stripe._keys.store_reply(entry["key"], fingerprint, entry["created"], reply)


def _build_object[T](object_type: Callable[..., T], document: Json, **overrides: Any) -> T:
    attributes = {_ATTRIBUTE_BY_KEY.get(key, key): value for key, value in document.items()}
    return object_type(**attributes | overrides)


def _load_customers(account: Account, state: Json) -> None:
    for customer in state["customers"]:
        account.customers[customer["id"]] = _build_object(Customer, customer)
    for mandate in state["mandates"]:
        account.mandates[mandate["id"]] = _build_object(Mandate, mandate)
    for method in state["payment_methods"]:
        mandates = [account.mandates[mandate_id] for mandate_id in method["mandates"]]
        account.methods[method["id"]] = _build_object(Method, method, mandates=mandates)
    for setup_intent in state["setup_intents"]:
        account.setup_intents.add(_build_object(SetupIntent, setup_intent))


def _load_payments(account: Account, state: Json) -> None:
    for intent in state["payment_intents"]:
        account.intents.add(_build_object(Intent, intent))
    for charge in state["charges"]:
        account.charges.add(_build_object(Charge, charge))
    for dispute in state["disputes"]:
        account.disputes.add(_build_object(Dispute, dispute))
    for refund in state["refunds"]:
        account.refunds.add(_build_object(Refund, refund))
    for transaction in state["balance_transactions"]:
        account.balance_transactions.append(_build_object(BalanceTransaction, transaction))


def _load_invoices(account: Account, state: Json) -> None:
    for invoice in state["invoices"]:
        lines = [
            _build_object(Line, line, period=tuple(line["period"]), tax=_build_tax(line))
            for line in invoice["lines"]
        ]
        account.invoices.add(_build_object(Invoice, invoice, lines=lines, coupon=None))
    for payment in state["invoice_payments"]:
        account.invoice_payments.add(_build_object(InvoicePayment, payment))
    for note in state["credit_notes"]:
        credits = [_build_object(CreditLine, line, tax=_build_tax(line)) for line in note["lines"]]
        account.credit_notes.add(_build_object(CreditNote, note, lines=credits))
    for record in state["payment_records"]:
        account.payment_records[record["id"]] = _build_object(PaymentRecord, record)


def _build_tax(line: Json) -> Tax | None:
    return Tax(**line["tax"]) if line["tax"] else None


def _build_effect(account: Account, effect: Json) -> Callable[[], object]:
    match effect["type"]:
        case "settle_charge":
            # A pending card payment's charge is not in `account.charges` until it settles.
            document = effect["charge"]
            charge = account.charges.find(document["id"]) or _build_object(Charge, document)
            return partial(attempts._settle_charge, account, charge, effect["error"])
        case "execute_request":
            request = (effect["operation"], effect["object_id"], effect["params"])
            return partial(endpoints.execute_operation, account, *request)
        case effect_type:
            raise ValueError(f"Unknown type of scheduled effect: {effect_type!r}")
