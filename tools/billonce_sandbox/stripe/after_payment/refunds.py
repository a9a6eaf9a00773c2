"""Refund creation and status transitions."""

from functools import partial

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.after_payment.objects import Refund
from billonce_sandbox.stripe.methods import DEBIT_TYPES
from billonce_sandbox.stripe.objects import Charge, merge_metadata
from billonce_sandbox.stripe.wire import Json, build_400_error

_DAY_SECONDS = 86_400
# [docs/payments/ach-direct-debit, docs/payments/sepa-debit]
_REFUND_WINDOW_DAYS = {"sepa_debit": 180, "us_bank_account": 180}
# The delay before a test card's refund changes status. Stripe documents only "some time".
_TEST_CARD_SECONDS = 5


def create_refund(account: Account, params: Json) -> Refund:
    """As recorded, an unknown charge is a 404, although it is no part of the path."""
    if "charge" in params:
        return refund_charge(account, account.charges.get(params["charge"]), params)
    intent = account.intents.get(params["payment_intent"])
    if intent.latest_charge is None:
        raise build_400_error(f"PaymentIntent {intent.id} has no successful charge to refund.")
    return refund_charge(account, account.charges.get(intent.latest_charge), params)


def refund_charge(account: Account, charge: Charge, params: Json) -> Refund:
    amount = params.get("amount", charge.amount - charge.amount_refunded)
    _check_refundable(account, charge, amount)
    is_debit = charge.method_type in DEBIT_TYPES
    new_refund = Refund(
        id=account.generate_id("re" if charge.id.startswith("ch_") else "pyr"),
        created=int(account.now),
        charge=charge.id,
        intent_id=charge.intent_id,
        customer=charge.customer,
        amount=amount,
        currency=charge.currency,
        metadata=merge_metadata({}, params),
        reason=params.get("reason"),
        status="pending" if is_debit or charge.behaviour == "ok:refund_pending" else "succeeded",
    )
    account.refunds.add(new_refund)
    charge.amount_refunded += amount
    account.add_balance_transaction(new_refund.id, -amount, new_refund.currency)
    account.emit_events(account.render(new_refund), "refund.created")
    account.emit_events(account.render(charge), "charge.refunded")
    if new_refund.status == "pending":
        delay_seconds = account.debit_days * _DAY_SECONDS if is_debit else _TEST_CARD_SECONDS
        account.schedule_effect(delay_seconds, partial(_mark_refund_succeeded, account, new_refund))
    elif charge.behaviour == "ok:refund_fails":
        account.schedule_effect(
            _TEST_CARD_SECONDS, partial(mark_refund_failed, account, new_refund)
        )
    return new_refund


def mark_refund_failed(account: Account, failed: Refund) -> None:
    """Reverse the balance transaction. Assumed: the charge can then be refunded again."""
    if failed.status == "failed":
        return
    failed.status = "failed"
    account.charges.get(failed.charge).amount_refunded -= failed.amount
    account.add_balance_transaction(failed.id, failed.amount, failed.currency)
    account.emit_events(
        account.render(failed), "refund.updated", "charge.refund.updated", "refund.failed"
    )


def _mark_refund_succeeded(account: Account, pending: Refund) -> None:
    if pending.status == "pending":
        pending.status = "succeeded"
        account.emit_events(account.render(pending), "refund.updated", "charge.refund.updated")


def _check_refundable(account: Account, charge: Charge, amount: int) -> None:
    """Errors with a code, and the excess-amount error, match recordings. Others are assumed."""
    refundable = charge.amount - charge.amount_refunded
    if charge.status != "succeeded" or not charge.captured:
        raise build_400_error(f"Charge {charge.id} has taken no money to refund.")
    if not all(
        each.is_charge_refundable for each in account.disputes.filter_by("charge", charge.id)
    ):
        raise build_400_error(f"Charge {charge.id} is charged back.", "charge_disputed")
    if not refundable:
        raise build_400_error(f"Charge {charge.id} is refunded already.", "charge_already_refunded")
    if not 0 < amount <= refundable:
        raise build_400_error(
            f"Cannot refund {amount}: {charge.id} has {refundable} left.", param="amount"
        )
    if charge.method_type == "us_bank_account" and amount < charge.amount:
        raise build_400_error("An ACH debit can be refunded only in full.", param="amount")
    days = _REFUND_WINDOW_DAYS.get(charge.method_type)
    if days and account.now - charge.created > days * _DAY_SECONDS:
        raise build_400_error(f"A bank debit can be refunded for {days} days.")
