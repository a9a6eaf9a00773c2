"""Paying an invoice. Every attempt is a confirm of its one intent."""

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.invoices import closing
from billonce_sandbox.stripe.invoices.issuing import finalize_invoice
from billonce_sandbox.stripe.invoices.objects import Invoice
from billonce_sandbox.stripe.methods import Method
from billonce_sandbox.stripe.objects import Intent
from billonce_sandbox.stripe.payments import confirm_intent
from billonce_sandbox.stripe.wire import ApiError, Json, build_400_error


def pay_invoice(account: Account, invoice: Invoice, params: Json) -> Invoice:
    """Assumed: a draft stays finalized when the payment is then refused or declined."""
    if invoice.status == "draft" and finalize_invoice(account, invoice, {}).status == "paid":
        return invoice
    if invoice.status == "paid":
        raise build_400_error("Invoice is already paid")
    intent = closing.require_payable_intent(account, invoice)
    if params.get("paid_out_of_band"):
        return closing.pay_out_of_band(account, invoice)
    if intent.status == "canceled":
        raise build_400_error("This invoice can no longer be paid: its PaymentIntent was canceled.")
    _attempt_payment(
        account, invoice, intent, _resolve_payment_method(account, invoice, params), params
    )
    if intent.status == "requires_action":
        # Assumed: the 402 omits the intent, whose status stays `requires_action`.
        message = "The customer must authenticate this payment, on the invoice's PaymentIntent."
        raise ApiError(
            402, message, type="card_error", code="invoice_payment_intent_requires_action"
        )
    return invoice


def _attempt_payment(
    account: Account, invoice: Invoice, intent: Intent, method: Method, params: Json
) -> None:
    # Unlike a standalone intent, an invoice's intent is not declined if it needs authentication.
    requires_action = method.behaviour == "authentication_required"
    confirm_params = {
        "payment_method": method.id,
        "off_session": params.get("off_session", True) and not requires_action,
    }
    if params.get("mandate"):
        confirm_params["mandate"] = params["mandate"]
    try:
        confirm_intent(account, intent, confirm_params)
    finally:
        if intent.confirms:  # Manual attempts after the first are not counted.
            invoice.attempted, invoice.attempt_count = True, 1


def _resolve_payment_method(account: Account, invoice: Invoice, params: Json) -> Method:
    customer = account.get_active_customer(invoice.customer)
    param = "source" if "source" in params else "payment_method"
    method_id = params.get(param) or customer.invoice_default or customer.default_source
    if method_id is None:
        message = "Neither the customer nor the invoice has a `default_payment_method`."
        raise ApiError(account.no_method_status, message)
    if param == "source" and method_id.startswith("pm_"):  # assumed, as for a bare charge
        raise build_400_error("Send a PaymentMethod as payment_method.", param="source")
    return account.resolve_payment_method(customer.id, method_id, param)
