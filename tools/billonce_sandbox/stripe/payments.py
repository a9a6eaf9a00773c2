"""PaymentIntent and Charge write operations."""

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.attempts import attempt_charge
from billonce_sandbox.stripe.eligibility import (
    check_confirm,
    check_method,
    get_allowed_method_types,
)
from billonce_sandbox.stripe.invoices.transitions import sync_invoice_with_intent
from billonce_sandbox.stripe.methods import Method
from billonce_sandbox.stripe.objects import Charge, Intent, merge_metadata
from billonce_sandbox.stripe.rules import CONFIRM_LIMIT, check_amount, check_maximum
from billonce_sandbox.stripe.wire import ApiError, Json, build_400_error

_OPEN_STATUSES = ("requires_payment_method", "requires_confirmation", "requires_action")


def create_intent(account: Account, params: Json) -> Intent:
    intent = Intent(account.generate_id("pi"), int(account.now), params["amount"], "", {})
    automatic = params.get("automatic_payment_methods", {"enabled": True})
    if automatic["enabled"] and "allowed_payment_method_types" not in params:
        intent.allow_redirects = automatic.get("allow_redirects", "always")
    else:
        intent.allow_redirects = None
    intent.capture_method = params.get("capture_method", intent.capture_method)
    _apply_intent_params(account, intent, params)
    intent.customer = params.get("customer")
    if params.get("confirm"):
        check_confirm(account, intent, params)
    account.intents.add(intent)
    return confirm_intent(account, intent, params) if params.get("confirm") else intent


def update_intent(account: Account, intent: Intent, params: Json) -> Intent:
    if params.keys() - {"description", "expand", "metadata", "receipt_email"}:
        _require_open(account, intent, "update")
    _apply_intent_params(account, intent, params)
    if "customer" in params:
        account.intents.update_indexed_field(intent, "customer", params["customer"])
    return intent


def cancel_intent(account: Account, intent: Intent, params: Json) -> Intent:
    if intent.status != "requires_capture":
        _require_open(account, intent, "cancel")
    intent.status = "canceled"
    intent.canceled_at = int(account.now)
    intent.cancellation_reason = params.get("cancellation_reason")
    sync_invoice_with_intent(account, intent)
    return intent


def confirm_intent(account: Account, intent: Intent, params: Json) -> Intent:
    _require_open(account, intent, "confirm")
    if intent.confirms >= CONFIRM_LIMIT:
        cancel_intent(account, intent, {"cancellation_reason": "automatic"})
        raise _build_state_error(
            account, intent, "It was confirmed too often, and is now canceled."
        )
    check_confirm(account, intent, params)
    method = _resolve_confirm_method(account, intent, params)
    check_method(account, intent, method, params)
    amount = params.get("amount_to_confirm", intent.amount)
    check_amount(amount, intent.currency, account.minimums)
    check_maximum(amount, intent.currency, method.brand)

    intent.confirms += 1
    intent.confirmed_at = int(account.now)
    intent.payment_method = method.id
    intent.last_payment_error = None
    unattended = params.get("off_session") or params.get("error_on_requires_action")
    if method.behaviour == "authentication_required" and not unattended:
        intent.status, intent.return_url = "requires_action", params.get("return_url")
        return intent
    charge = Charge(
        id=_generate_charge_id(account, method),
        created=int(account.now),
        customer=intent.customer,
        amount=amount,
        currency=intent.currency,
        description=intent.description,
        metadata=intent.metadata,
        intent_id=intent.id,
        payment_method=method.id,
        captured=intent.capture_method != "manual",
        method_type=method.type,
    )
    intent.status = "processing"
    if error := attempt_charge(account, charge, method, params):
        raise ApiError(402, **error, payment_intent=account.render(intent))
    return intent


def create_charge(account: Account, params: Json) -> Charge:
    currency = params["currency"].lower()
    check_amount(params["amount"], currency, account.minimums)
    if "customer" not in params:
        raise build_400_error("Must provide a customer.", "parameter_missing", "customer")
    customer = account.get_active_customer(params["customer"])
    if not (source := params.get("source", customer.default_source)):
        message = "This customer has no default source."
        raise ApiError(402, message, type="card_error", code="missing", param="card")
    if source.startswith("pm_"):
        raise build_400_error("A PaymentMethod needs a PaymentIntent.", param="source")
    method = account.resolve_payment_method(customer.id, source, "source")
    check_maximum(params["amount"], currency, method.brand)
    _check_descriptor(params)
    charge = Charge(
        id=_generate_charge_id(account, method),
        created=int(account.now),
        customer=customer.id,
        amount=params["amount"],
        currency=currency,
        description=params.get("description") or None,
        metadata=merge_metadata({}, params),
        payment_method=method.id,
        method_type=method.type,
    )
    if error := attempt_charge(account, charge, method, params):
        raise ApiError(402, **error)
    return charge


def _generate_charge_id(account: Account, method: Method) -> str:
    return account.generate_id("ch" if method.type == "card" else "py")


def _resolve_confirm_method(account: Account, intent: Intent, params: Json) -> Method:
    default_source = (
        account.get_active_customer(intent.customer).default_source if intent.customer else None
    )
    method_id = params.get("payment_method") or intent.payment_method or default_source
    if method_id is None:
        raise _build_state_error(account, intent, "It has no payment method to confirm with.")
    return account.resolve_payment_method(intent.customer, method_id, "payment_method", intent)


def _apply_intent_params(account: Account, intent: Intent, params: Json) -> None:
    """Validate `params`, then apply all of them except `customer`."""
    amount = params.get("amount", intent.amount)
    currency = params.get("currency", intent.currency).lower()
    check_amount(amount, currency, account.minimums)
    _check_descriptor(params)
    customer_id = (
        account.get_active_customer(params["customer"]).id
        if "customer" in params
        else intent.customer
    )
    if "payment_method" in params:
        method = account.resolve_payment_method(
            customer_id, params["payment_method"], "payment_method"
        )
        intent.status, intent.payment_method = "requires_confirmation", method.id
    intent.amount, intent.currency = amount, currency
    intent.description = params.get("description", intent.description) or None
    intent.metadata = merge_metadata(intent.metadata, params)
    if "allowed_payment_method_types" in params:
        intent.allowed_payment_method_types = params["allowed_payment_method_types"]
    intent.payment_method_types = get_allowed_method_types(account, intent, params)


def _check_descriptor(params: Json) -> None:
    if "statement_descriptor" in params and "card" in params.get(
        "allowed_payment_method_types", ["card"]
    ):
        raise build_400_error(
            "Cards take statement_descriptor_suffix.", param="statement_descriptor"
        )


def _require_open(account: Account, intent: Intent, verb: str) -> None:
    if intent.status not in _OPEN_STATUSES:
        raise _build_state_error(account, intent, f"You cannot {verb} it: it is {intent.status}.")


def _build_state_error(account: Account, intent: Intent, reason: str) -> ApiError:
    return ApiError(
        400,
        f"PaymentIntent {intent.id} is in the wrong state. {reason}",
        code="payment_intent_unexpected_state",
        payment_intent=account.render(intent),
    )
