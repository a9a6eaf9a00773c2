"""Closes a finalized invoice without a charge: void, write-off, external payment or credit."""

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.invoices import transitions
from billonce_sandbox.stripe.invoices.objects import Invoice
from billonce_sandbox.stripe.objects import Intent
from billonce_sandbox.stripe.payments import cancel_intent
from billonce_sandbox.stripe.wire import Json, build_400_error


def require_payable_intent(account: Account, invoice: Invoice) -> Intent:
    """Return the intent. Raise a 400 with no code if `invoice` is unpayable or processing."""
    if not invoice.payable or invoice.intent_id is None:
        raise build_400_error("This invoice is not open.")
    intent = account.intents.get(invoice.intent_id)
    if intent.status == "processing":
        raise build_400_error("This invoice has a payment that is still pending.")
    return intent


def void_invoice(account: Account, invoice: Invoice, params: Json) -> Invoice:
    """The amounts stay as they were. That the balance is restored is assumed."""
    _cancel_intent(account, invoice, "void_invoice")
    balances = account.get_customer(invoice.customer).balances
    balances[invoice.currency] = balances.get(invoice.currency, 0) + invoice.starting_balance
    transitions.set_status(account, invoice, "void")
    return invoice


def mark_uncollectible(account: Account, invoice: Invoice, params: Json) -> Invoice:
    if invoice.status == "uncollectible":
        raise build_400_error("This invoice is already uncollectible.")
    require_payable_intent(account, invoice)
    transitions.set_status(account, invoice, "uncollectible")
    return invoice


def pay_out_of_band(account: Account, invoice: Invoice) -> Invoice:
    """Assumed: it is as if a payment record for all that remains were attached."""
    apply_external_payment(account, invoice, account.generate_id("pr"), invoice.amount_remaining)
    return invoice


def apply_external_payment(account: Account, invoice: Invoice, record_id: str, amount: int) -> None:
    """Apply an external payment. An overpayment is credited to the customer balance."""
    _set_amount_requested(account, invoice, invoice.amount_remaining - amount)
    invoice.amount_paid_off_stripe += amount
    payment = transitions.add_payment(account, invoice, record_id=record_id)
    payment.amount_requested = amount
    transitions.apply_payment(account, payment, amount)
    balances = account.get_customer(invoice.customer).balances
    balances[invoice.currency] = balances.get(invoice.currency, 0) - invoice.amount_overpaid


def apply_pre_payment_credit(account: Account, invoice: Invoice, amount: int) -> None:
    """Apply a credit note's `pre_payment_amount`. A negative `amount` reverses it."""
    _set_amount_requested(account, invoice, invoice.amount_remaining - amount)
    invoice.credited += amount
    invoice.amount_due -= amount
    if not invoice.amount_remaining:
        transitions.set_status(account, invoice, "paid")


def _set_amount_requested(account: Account, invoice: Invoice, remaining: int) -> None:
    """Set the default payment's amount to `remaining`. Assumed: at zero it is canceled."""
    if remaining > 0:
        require_payable_intent(account, invoice).amount = remaining
        transitions.get_default_payment(account, invoice).amount_requested = remaining
    else:
        _cancel_intent(account, invoice, "automatic")


def _cancel_intent(account: Account, invoice: Invoice, reason: str) -> None:
    if (intent := require_payable_intent(account, invoice)).status != "canceled":
        cancel_intent(account, intent, {"cancellation_reason": reason})
