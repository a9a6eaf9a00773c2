"""A payment attempt: its outcome, its charge if any, and its settlement time."""

from functools import partial

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.after_payment.disputes import schedule_test_dispute
from billonce_sandbox.stripe.invoices.transitions import (
    emit_payment_failed,
    sync_invoice_with_intent,
)
from billonce_sandbox.stripe.methods import DEBIT_TYPES, Method
from billonce_sandbox.stripe.objects import Charge, Intent
from billonce_sandbox.stripe.rules import MANDATE_CANCELED, VISA_RETRIES, build_decline_error
from billonce_sandbox.stripe.wire import Json

_DAY_SECONDS = 86_400
# The pre-debit notification period for Indian cards. [docs/india-recurring-payments]
_CARD_NOTICE_SECONDS = 26 * 3600


def attempt_charge(account: Account, charge: Charge, method: Method, params: Json) -> Json | None:
    """Settle `charge` now or schedule its settlement. Return the error of an immediate decline."""
    charge.behaviour = method.behaviour
    error = _evaluate_decline(account, method, method.behaviour)
    delay_seconds = _get_settlement_delay(account, method)
    if method.type == "card" and method.needs_mandate and params.get("off_session"):
        mandate = account.mandates.get(params.get("mandate", ""))
        if mandate and mandate.active:
            delay_seconds = _CARD_NOTICE_SECONDS
        else:
            reason = MANDATE_CANCELED if mandate else "transaction_not_allowed"
            error, delay_seconds = _evaluate_decline(account, method, reason), None
    if method.customer is None:
        method.behaviour, method.variety = "detached", method.variety or method.type
    if delay_seconds is None:
        _settle_charge(account, charge, error)
        return error
    if method.type in DEBIT_TYPES or account.pending_cards_have_charge or not charge.intent_id:
        _store_charge(account, charge)
    account.schedule_effect(delay_seconds, partial(_settle_charge, account, charge, error))
    return None


def capture_charge(account: Account, charge: Charge) -> None:
    charge.captured = True
    account.add_balance_transaction(charge.id, charge.amount, charge.currency)
    schedule_test_dispute(account, charge)
    if intent := _find_intent(account, charge):
        intent.status, intent.amount_received = "succeeded", charge.amount
        sync_invoice_with_intent(account, intent)


def _get_settlement_delay(account: Account, method: Method) -> float | None:
    if method.behaviour == "bank_debit:never":
        return float("inf")
    if method.type in DEBIT_TYPES:
        return account.debit_days * _DAY_SECONDS
    return _CARD_NOTICE_SECONDS if method.behaviour.startswith("pending_card") else None


def _evaluate_decline(account: Account, method: Method, behaviour: str) -> Json | None:
    window_start = account.now - 30 * _DAY_SECONDS
    method.declined_at = [timestamp for timestamp in method.declined_at if timestamp > window_start]
    if method.brand == "visa" and len(method.declined_at) > VISA_RETRIES:
        error = {**build_decline_error("generic_decline"), "advice_code": "do_not_try_again"}
    elif behaviour.partition(":")[0] in ("ok", "bank_debit", "pending_card"):
        return None
    else:
        error = build_decline_error(behaviour)
        method.declined_at.append(account.now)
    return {**error, "payment_method": account.render(method)}


def _settle_charge(account: Account, charge: Charge, error: Json | None) -> None:
    intent = _find_intent(account, charge)
    if not (error and intent) or (
        account.declines_have_charge and error["code"] != MANDATE_CANCELED
    ):
        _store_charge(account, charge)
    if error is None:
        charge.status = "succeeded"
        if charge.captured:
            capture_charge(account, charge)
        elif intent:
            intent.status = "requires_capture"
        return
    charge.status, charge.captured = "failed", False
    charge.failure_code, charge.decline_code = error["code"], error.get("decline_code")
    if account.charges.find(charge.id):
        error["charge"] = charge.id
    if intent:
        intent.status, intent.payment_method = "requires_payment_method", None
        intent.last_payment_error = {**error, "payment_method_type": charge.method_type}
        emit_payment_failed(account, intent)


def _store_charge(account: Account, charge: Charge) -> None:
    """Store `charge`. Until this call, `latest_charge` is null or an earlier attempt's charge."""
    if account.charges.find(charge.id):
        return
    charge.created = int(account.now)
    account.charges.add(charge)
    if intent := _find_intent(account, charge):
        intent.latest_charge = charge.id


def _find_intent(account: Account, charge: Charge) -> Intent | None:
    return account.intents.get(charge.intent_id) if charge.intent_id else None
