"""Disputes, inquiries and returned debits, with their fund withdrawals and reinstatements."""

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.after_payment.objects import Dispute
from billonce_sandbox.stripe.objects import Charge
from billonce_sandbox.stripe.wire import Json, build_400_error

_CLOSED_STATUSES = ("lost", "warning_closed", "won")
# The status of the dispute that is opened after each payment, by method behavior.
_STATUS_BY_BEHAVIOR = {
    "ok:dispute": "needs_response",
    "ok:inquiry": "warning_needs_response",
    "bank_debit:returned": "lost",
}
# Evidence that decides a dispute in test mode, and whether it wins. [docs/testing]
_WON_BY_EVIDENCE = {"winning_evidence": True, "losing_evidence": False}


def open_dispute(account: Account, charge: Charge, status: str, amount: int) -> Dispute:
    """Refunds do not reduce the disputed `amount`, so the customer may be repaid twice."""
    charge.disputed = True
    dispute = Dispute(
        id=account.generate_id("du"),
        created=int(account.now),
        charge=charge.id,
        intent_id=charge.intent_id,
        amount=amount,
        currency=charge.currency,
        method_type=charge.method_type,
        status=status,
    )
    account.disputes.add(dispute)
    _emit_dispute_event(account, dispute, "created")
    if not dispute.is_inquiry:
        _withdraw_funds(account, dispute)
    if status in _CLOSED_STATUSES:
        _emit_dispute_event(account, dispute, "closed")
    return dispute


def schedule_test_dispute(account: Account, charge: Charge) -> None:
    if status := _STATUS_BY_BEHAVIOR.get(charge.behaviour):
        account.schedule_effect(0, lambda: open_dispute(account, charge, status, charge.amount))


def resolve_dispute(account: Account, dispute: Dispute, won: bool) -> Dispute:
    """An inquiry that is lost first becomes a chargeback."""
    _require_open(dispute)
    if dispute.is_inquiry and won:
        dispute.status = "warning_closed"
    else:
        if dispute.is_inquiry:
            dispute.status = "needs_response"
            _emit_dispute_event(account, dispute, "updated")
            _withdraw_funds(account, dispute)
        dispute.status = "won" if won else "lost"
    _emit_dispute_event(account, dispute, "closed")
    if dispute.status == "won":
        account.add_balance_transaction(dispute.id, dispute.amount, dispute.currency)
        _emit_dispute_event(account, dispute, "funds_reinstated")
    return dispute


def submit_evidence(account: Account, dispute: Dispute, params: Json) -> Dispute:
    _require_open(dispute)
    dispute.status = "warning_under_review" if dispute.is_inquiry else "under_review"
    _emit_dispute_event(account, dispute, "updated")
    won = _WON_BY_EVIDENCE.get(params["evidence"]["uncategorized_text"])
    if won is not None and not account.livemode:
        account.schedule_effect(0, lambda: resolve_dispute(account, dispute, won))
    return dispute


def _require_open(dispute: Dispute) -> None:
    if dispute.status in _CLOSED_STATUSES:
        raise build_400_error("This dispute is already closed.")


def _withdraw_funds(account: Account, dispute: Dispute) -> None:
    account.add_balance_transaction(dispute.id, -dispute.amount, dispute.currency)
    _emit_dispute_event(account, dispute, "funds_withdrawn")


def _emit_dispute_event(account: Account, dispute: Dispute, change: str) -> None:
    account.emit_events(account.render(dispute), f"charge.dispute.{change}")
