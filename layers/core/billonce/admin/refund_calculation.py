"""Refund calculation: tax, refundable limit, and the credit that the refund repays.

The usage table is not an input. The drift query compares refunds with the usage when it runs.
"""

from collections.abc import Sequence
from datetime import timedelta

from billonce.admin.context import AdminContext
from billonce.model.errors import Refused
from billonce.model.idempotency import derive_refund_key
from billonce.model.money import format_money
from billonce.model.record import BillingRecord
from billonce.model.reversals import Refund, Reversal
from billonce.services.stripe import operator_calls
from billonce.services.stripe.gateway import Gateway
from billonce.services.stripe.operator_calls import OperatorCall

# Maximum clock skew between Stripe and this host.
_MAX_CLOCK_SKEW = timedelta(minutes=5)


def build_refund(
    context: AdminContext,
    gateway: Gateway,
    record: BillingRecord,
    at_stripe: Sequence[Reversal],
    cents: int,
    *,
    again: bool,
    replacing: Refund | None = None,
) -> Refund:
    """Return the refund to send or, unless `again`, an existing refund of the same amount.

    `replacing` is a refund with an unknown outcome, which is counted as abandoned.
    """
    assert record.currency and record.charge_id
    effective_refunds = _filter_effective_refunds(at_stripe)
    if not again and (existing := find_existing_refund(at_stripe, cents)):
        return existing
    require_undisputed(at_stripe)
    ledger = context.ledger
    # The id is not random, so that a resend after a restore has the same one.
    unmade_count = sum(each.state == "unmade" for each in ledger.reversals.list_refunds(record))
    refund_id = derive_refund_key(
        record.charge_id, cents, len(at_stripe), unmade_count + bool(replacing)
    )
    call, total = _build_refund_call(gateway, record, refund_id, cents, effective_refunds)
    if not again and (existing := find_existing_refund(at_stripe, total)):
        return existing
    refundable_cents = gateway.retrieve_charge(record.charge_id).amount_cents - sum(
        e.taken_cents for e in at_stripe
    )
    if total > refundable_cents:
        raise _build_excess_refund_error(total, refundable_cents, record.currency)
    granted_cents, pending_cents = ledger.reversals.get_credits(record)
    credit = min(cents, pending_cents + (replacing.credit_cents if replacing else 0))
    if credit < cents and granted_cents > pending_cents and not again:
        raise Refused(
            f"A later bill has already taken a credit of"
            f" {format_money(granted_cents - pending_cents, record.currency)} for"
            f" {record.period}, or a debit"
            " offsets it, so a refund could repay it twice. If this one is for something else,"
            " add --again."
        )
    return Refund(refund_id, "sending", cents, total, credit, 0, vars(call), context.clock())


def require_undisputed(at_stripe: Sequence[Reversal]) -> None:
    if any(each.is_undecided for each in at_stripe):
        raise Refused(
            "The payment is disputed. If the dispute were lost after a refund, the customer would"
            " be repaid twice. Answer it in Stripe first."
        )


def find_replacement_refund(in_doubt: Refund, at_stripe: Sequence[Reversal]) -> Refund | None:
    """Find a later equal refund: made directly in Stripe, or lost in a ledger restore."""
    later = [
        each
        for each in _filter_effective_refunds(at_stripe)
        # billonce replaces a refund only days later; a manual replacement can be immediate.
        if each.created_at - in_doubt.requested_at
        >= (_MAX_CLOCK_SKEW if each.refund_id else -_MAX_CLOCK_SKEW)
    ]
    return _find_refund_by_amount(later, in_doubt.amount_cents) or _find_refund_by_amount(
        later, in_doubt.total_cents
    )


def find_existing_refund(at_stripe: Sequence[Reversal], cents: int) -> Refund | None:
    return _find_refund_by_amount(_filter_effective_refunds(at_stripe), cents)


def _filter_effective_refunds(at_stripe: Sequence[Reversal]) -> list[Reversal]:
    return [each for each in at_stripe if each.kind == "refund" and each.taken_cents]


def _find_refund_by_amount(effective_refunds: Sequence[Reversal], cents: int) -> Refund | None:
    for each in effective_refunds:
        before_tax = each.before_tax_cents or each.amount_cents
        if cents in (before_tax, each.amount_cents):
            name = each.refund_id or each.id
            return Refund(name, "made", before_tax, each.amount_cents, 0, 0, None, each.created_at)
    return None


def _build_refund_call(
    gateway: Gateway,
    record: BillingRecord,
    refund_id: str,
    cents: int,
    effective_refunds: Sequence[Reversal],
) -> tuple[OperatorCall, int]:
    """Return the Stripe call and the total cents that it refunds, including tax."""
    assert record.charge_id and record.currency
    if record.invoice_id is None:
        return operator_calls.build_charge_refund_call(refund_id, record.charge_id, cents), cents
    lines = gateway.reversals.fetch_creditable_lines(record.invoice_id)
    repaid = sum(each.before_tax_cents or each.amount_cents for each in effective_refunds)
    if cents > (refundable_cents := min(sum(lines.values()), (record.amount_cents or 0) - repaid)):
        raise _build_excess_refund_error(cents, refundable_cents, record.currency)
    note = operator_calls.build_credit_note(record.invoice_id, cents, lines)
    total = gateway.reversals.preview_credit_note_total(note)
    return operator_calls.build_credit_note_call(refund_id, note, total), total


def _build_excess_refund_error(cents: int, refundable_cents: int, currency: str) -> Refused:
    return Refused(
        f"{format_money(cents, currency)} is more than the"
        f" {format_money(max(refundable_cents, 0), currency)}"
        " that is left to refund. --amount is before tax."
    )
