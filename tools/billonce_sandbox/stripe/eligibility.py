"""Validation of a confirm request. A failure returns 400 before any payment attempt."""

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.methods import METHOD_TYPES, REDIRECT_TYPES, Method
from billonce_sandbox.stripe.objects import Intent
from billonce_sandbox.stripe.wire import Json, build_400_error, build_not_found_error


def check_confirm(account: Account, intent: Intent, params: Json) -> None:
    """Cross-field rules: docs/changelog/2023-08-16/automatic-payment-methods."""
    if account.confirm_refusal is not None:
        raise build_400_error(account.confirm_refusal)
    if intent.allow_redirects is None:
        return
    if params.get("error_on_requires_action"):
        raise build_400_error(
            "error_on_requires_action cannot be used with automatic payment methods."
        )
    if intent.allow_redirects == "always" and not (
        params.get("off_session") or "return_url" in params
    ):
        raise build_400_error("An intent with automatic payment methods needs a return_url.")


def get_allowed_method_types(account: Account, intent: Intent, params: Json) -> list[str]:
    allowed_types = params.get("allowed_payment_method_types", intent.allowed_payment_method_types)
    if allowed_types is None:
        allowed_types = METHOD_TYPES if intent.allow_redirects or intent.invoice else ["card"]
    excluded_types = REDIRECT_TYPES if intent.allow_redirects == "never" else ()
    return [
        name
        for name in allowed_types
        if name not in excluded_types and name not in account.switched_off
    ]


def check_method(account: Account, intent: Intent, method: Method, params: Json) -> None:
    if method.type not in get_allowed_method_types(account, intent, params):
        message = f"This PaymentIntent does not allow the type {method.type}."
        raise build_400_error(
            message, "payment_intent_incompatible_payment_method", "payment_method"
        )
    name, _, code = method.behaviour.partition(":")
    if name == "refused":
        raise build_400_error(f"This payment method cannot be charged ({code}).", code)
    _check_mandate(account, method, params)


def _check_mandate(account: Account, method: Method, params: Json) -> None:
    mandates = method.mandates
    if "mandate" in params:
        if params["mandate"] not in account.mandates:
            raise build_not_found_error("mandate", params["mandate"], "mandate")
        mandates = [account.mandates[params["mandate"]]]
        if mandates[0].payment_method != method.id:
            message = "This mandate is for another payment method."
            raise build_400_error(message, "payment_intent_mandate_invalid", "mandate")
    elif method.type == "acss_debit":
        raise build_400_error("A payment by acss_debit needs a mandate.")
    elif method.refused_without_mandate and params.get("off_session"):
        raise build_400_error("An off-session payment with a card issued in India needs a mandate.")
    # Otherwise a card without a valid mandate is declined, not refused.
    if method.type == "card" or not (mandates or method.needs_mandate):
        return
    if not any(mandate.active for mandate in mandates):
        raise build_400_error("This payment method has no active mandate.")
