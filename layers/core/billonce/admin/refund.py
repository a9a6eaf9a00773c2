"""Full and partial refunds, each made at most once.

Stripe has no draft refunds, and its idempotency keys expire after 24 hours. So a refund is stored
before it is sent, its id is both the idempotency key and a metadata value, and the payment's
refunds are listed before any send.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta

from billonce.admin.arguments import Cents, Name, PeriodText, Reason
from billonce.admin.context import AdminContext
from billonce.admin.halts import require_not_halted
from billonce.admin.lookup import require_record
from billonce.admin.operator_calls import open_operator_gateway
from billonce.admin.refund_calculation import (
    build_refund,
    find_existing_refund,
    find_replacement_refund,
    require_undisputed,
)
from billonce.billing.poll import record_reversals
from billonce.model.errors import BadInput, BillonceError, Refused
from billonce.model.follow_ups import FollowUp
from billonce.model.formatting import format_utc_time
from billonce.model.money import format_money
from billonce.model.period import Period
from billonce.model.record import BillingRecord, State
from billonce.model.results.actions import RefundResult
from billonce.model.reversals import Refund, Reversal
from billonce.services.stripe.failures import Kind, StripeFailure
from billonce.services.stripe.gateway import Gateway
from billonce.services.stripe.operator_calls import OperatorCall

# One hour less than Stripe's idempotency key retention of 24 hours.
_RESEND_WINDOW = timedelta(hours=23)
# A call may take effect 23 hours late. A restore can hide a resend, so assume the latest.
_ABANDON_AFTER = _RESEND_WINDOW + timedelta(hours=23)
_PAYMENT_CHANGED_MESSAGE = (
    "The payment or its credits have changed since the refund was worked out. Start again."
)


@dataclass(frozen=True)
class _RefundRequest:
    cents: int
    again: bool
    # The refund id that `question` returned.
    shown_id: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class _PaymentSnapshot:
    """The ledger and Stripe state from which a refund is computed."""

    # The refund in state `sending` (outcome unknown) before Stripe was read.
    in_doubt: Refund | None
    at_stripe: Sequence[Reversal]
    adjustments: Sequence[object]

    def find_unresolved_refund(self, refunds_by_id: Mapping[str, Refund]) -> Refund | None:
        """Return `in_doubt` if it is still `sending` in `refunds_by_id` (current rows)."""
        found = refunds_by_id.get(self.in_doubt.id) if self.in_doubt else None
        return found if found and found.state == "sending" else None


def question(
    context: AdminContext,
    *,
    period: PeriodText,
    customer_id: Name,
    amount_cents: Cents,
    again: bool = False,
) -> RefundResult:
    """Preview `refund`. Moves no money, and records only reversals that Stripe reports."""
    with _lock_payment(context, period, customer_id) as (record, gateway):
        snapshot = _load_payment_snapshot(context, gateway, record, amount_cents)
        selected = _select_refund(
            context, gateway, record, snapshot, _RefundRequest(amount_cents, again)
        )
    return _build_refund_result(
        record, selected, "exists" if selected.state == "made" else "proposed"
    )


def refund(
    context: AdminContext,
    *,
    period: PeriodText,
    customer_id: Name,
    amount_cents: Cents,
    reason: Reason,
    again: bool = False,
    refund_id: Name | None = None,
) -> RefundResult:
    """`amount_cents` excludes tax. With `refund_id` from `question`, make only that refund."""
    ledger, request = context.ledger, _RefundRequest(amount_cents, again, refund_id, reason)
    with _lock_payment(context, period, customer_id) as (record, gateway):
        snapshot = _load_payment_snapshot(context, gateway, record, amount_cents)
        selected = _select_refund(context, gateway, record, snapshot, request)
        if selected.state == "made":
            return _build_refund_result(record, selected, "exists")
        if refund_id not in (None, selected.id):
            raise Refused("The payment has changed since the refund was shown. Start again.")
        assert selected.call
        call, failure = OperatorCall(**selected.call), None
        # A stored call is in a table that less trusted roles can write.
        if not call.is_exact_refund(record.invoice_id or record.charge_id, amount_cents):
            raise Refused(f"The ledger's refund {selected.id} is for another payment or amount.")
        # Mint the key first, so that a vault outage leaves no refund in `sending`. The key is
        # short-lived, so a command that stalls after its commit sends nothing.
        with open_operator_gateway(context, period, call) as sender:
            is_resend = _commit_refund(context, record, snapshot, selected, reason)
            try:
                sender.send_operator_call(call)
            except StripeFailure as error:
                failure = error
        # An earlier send may still take effect, regardless of this response.
        was_refused = failure and not (failure.maybe_applied or is_resend)
        if was_refused:
            ledger.reversals.abandon_refund(selected)
        record_reversals(ledger, gateway, record)
    outcome = next(each for each in ledger.reversals.list_refunds(record) if each.id == selected.id)
    if outcome.state == "made":
        return _build_refund_result(record, outcome, "made")
    if outcome.state == "unmade":
        raise BillonceError(f"No refund was made. {failure or 'Stripe shows it as failed.'}")
    if failure and failure.kind is Kind.REJECTED:
        raise BillonceError(f"Stripe refused the refund, which an earlier try also sent. {failure}")
    raise BillonceError(
        f"Whether the refund was made is not known. {failure or 'Stripe does not list it yet.'}"
        " Run the same command again: it will not refund twice."
    )


@contextmanager
def lock_abandonable_refund(context: AdminContext, follow_up: FollowUp) -> Iterator[Refund | None]:
    """Yield the `sending` refund of `follow_up`, or `None`, locked and safe to abandon."""
    if follow_up.kind != "refund_unknown":
        yield None
        return
    reversals = context.ledger.reversals
    with _lock_payment(context, follow_up.period, follow_up.customer_id) as (record, gateway):
        record_reversals(context.ledger, gateway, record)
        sent = next(
            each for each in reversals.list_refunds(record) if each.id == follow_up.reference
        )
        if sent.state != "sending":
            outcome = "was made" if sent.state == "made" else "failed"
            raise Refused(f"Stripe shows that this refund {outcome}, and it is now recorded.")
        _require_safe_to_abandon(context, record, sent)
        yield sent


@contextmanager
def _lock_payment(
    context: AdminContext, period: Period, customer_id: str
) -> Iterator[tuple[BillingRecord, Gateway]]:
    # Raises before any read or write if the vault does not support operator keys.
    assert context.operator_keys
    require_not_halted(context)
    record = require_record(context, period, customer_id)
    if record.state is not State.PAID or record.charge_id is None:
        method_text = (
            "was paid with no charge" if record.state is State.PAID else f"is {record.state}"
        )
        raise Refused(
            f"{record.customer_id!r} {method_text} in {period}, so Stripe has nothing to refund."
        )
    with context.ledger.try_payment_lock(record) as lock:
        if lock is None:
            raise Refused("Another command is working on this payment. Try again in a moment.")
        with context.billing.open_gateway(period, "refund") as gateway:
            yield record, gateway


def _load_payment_snapshot(
    context: AdminContext, gateway: Gateway, record: BillingRecord, cents: int
) -> _PaymentSnapshot:
    if cents <= 0:
        raise BadInput("--amount must be above zero.")
    reversals = context.ledger.reversals
    in_doubt = next(
        (each for each in reversals.list_refunds(record) if each.state == "sending"), None
    )
    at_stripe = gateway.reversals.list_for_charge(record.charge_id, record.invoice_id)
    reversals.record_reversals(record, at_stripe)
    return _PaymentSnapshot(in_doubt, at_stripe, reversals.get_adjustment_fingerprint(record))


def _select_refund(
    context: AdminContext,
    gateway: Gateway,
    record: BillingRecord,
    snapshot: _PaymentSnapshot,
    request: _RefundRequest,
) -> Refund:
    """Return a completed refund that satisfies `request`, or else the refund to send."""
    reversals, in_doubt = context.ledger.reversals, snapshot.in_doubt
    refunds_by_id = {each.id: each for each in reversals.list_refunds(record)}
    # With `again`, only `reason` distinguishes a repeated command from an additional refund.
    repeated_id = reversals.find_succeeded_refund_id(record, request.cents, request.reason)
    for refund_id in (request.shown_id, repeated_id, in_doubt and in_doubt.id):
        found = refunds_by_id.get(refund_id) if refund_id else None
        if found and found.state == "made" and found.amount_cents == request.cents:
            return found
    unsettled = snapshot.find_unresolved_refund(refunds_by_id)
    if unsettled and _should_resend(context, record, snapshot, unsettled, request):
        return unsettled
    cents, again = request.cents, request.again
    return build_refund(
        context, gateway, record, snapshot.at_stripe, cents, again=again, replacing=unsettled
    )


def _should_resend(
    context: AdminContext,
    record: BillingRecord,
    snapshot: _PaymentSnapshot,
    in_doubt: Refund,
    request: _RefundRequest,
) -> bool:
    """Return True to resend `in_doubt`, False to abandon it. Raise `Refused` if neither is safe."""
    if in_doubt.amount_cents == request.cents:
        if other := find_replacement_refund(in_doubt, snapshot.at_stripe):
            raise Refused(
                f"{_describe_unknown_outcome(in_doubt, record)}"
                " Stripe has another refund of that amount, from"
                f" {format_utc_time(other.requested_at)}, so"
                " nothing was sent. Give the first up with"
                f" `accept`, after {_format_abandon_time(in_doubt)},"
                " and cancel any credit that comes back."
                " If both are due, then use --again."
            )
        if _can_resend(context, in_doubt):
            require_undisputed(snapshot.at_stripe)
            return True
    _require_safe_to_abandon(context, record, in_doubt)
    if request.again:
        return False
    existing = find_existing_refund(snapshot.at_stripe, request.cents)
    warning = (
        " The payment already has a refund of the amount that you ask for." if existing else ""
    )
    raise Refused(
        f"{_describe_unknown_outcome(in_doubt, record)}"
        f" Stripe does not list it.{warning} Check the payment"
        " in Stripe, and add --again to give that refund up and make this one."
    )


def _can_resend(context: AdminContext, sent: Refund) -> bool:
    return sent.state == "sending" and context.clock() < sent.requested_at + _RESEND_WINDOW


def _require_safe_to_abandon(context: AdminContext, record: BillingRecord, sent: Refund) -> None:
    deadline = context.operator_keys.get_approval_deadline(**sent.call) if sent.call else None
    if deadline and context.clock() < deadline:
        raise Refused(
            f"{_describe_unknown_outcome(sent, record)} Stripe"
            " queued it for approval. Approve it in the Dashboard,"
            f" or wait until {format_utc_time(deadline)}."
        )
    if context.clock() < sent.requested_at + _ABANDON_AFTER:
        wait = "Run that command again, or wait" if _can_resend(context, sent) else "Wait"
        raise Refused(
            f"{_describe_unknown_outcome(sent, record)} Stripe may"
            f" yet make it. {wait} until {_format_abandon_time(sent)}."
        )


def _format_abandon_time(sent: Refund) -> str:
    return format_utc_time(sent.requested_at + _ABANDON_AFTER)


def _describe_unknown_outcome(sent: Refund, record: BillingRecord) -> str:
    assert record.currency
    return (
        f"A refund of {format_money(sent.amount_cents, record.currency)} was sent at"
        f" {format_utc_time(sent.requested_at)}, and its outcome is unknown."
    )


def _commit_refund(
    context: AdminContext,
    record: BillingRecord,
    snapshot: _PaymentSnapshot,
    selected: Refund,
    reason: str,
) -> bool:
    """Store `selected`, abandoning any unresolved refund. Return True if it was already stored.

    `snapshot` is revalidated: the payment lock can be lost, and does not block plans or
    adjustments.
    """
    ledger = context.ledger
    with ledger.database.transaction() as transaction:
        ledger.planning.acquire_plan_lock(transaction)
        refunds_by_id = {
            each.id: each for each in ledger.reversals.list_refunds(record, transaction)
        }
        stored = refunds_by_id.pop(selected.id, None)
        if replaced := snapshot.find_unresolved_refund(refunds_by_id):
            del refunds_by_id[replaced.id]
        active_ids = {each.id for each in refunds_by_id.values() if each.state != "unmade"}
        if active_ids - {each.refund_id for each in snapshot.at_stripe}:
            raise Refused(_PAYMENT_CHANGED_MESSAGE)
        if stored and _can_resend(context, stored):
            return True
        if (
            stored
            or ledger.reversals.get_adjustment_fingerprint(record, transaction)
            != snapshot.adjustments
        ):
            raise Refused(_PAYMENT_CHANGED_MESSAGE)
        if replaced:
            _require_safe_to_abandon(context, record, replaced)
            ledger.reversals.abandon_refund(replaced, transaction)
        ledger.reversals.add_refund(transaction, record, replace(selected, state="sending"), reason)
        ledger.controls.audit_bill(transaction, "refund", reason, record, selected.total_cents)
    return False


def _build_refund_result(record: BillingRecord, selected: Refund, outcome: str) -> RefundResult:
    currency = record.currency
    assert currency
    tax, settled = (
        selected.total_cents - selected.amount_cents,
        selected.credit_cents + selected.drift_cents,
    )
    description = format_money(selected.total_cents, currency)
    if tax:
        description += f" ({format_money(selected.amount_cents, currency)} and its tax)"
    description += f" to {record.customer_id} for {record.period}"
    method_text = (
        f", by a credit note on invoice {record.invoice_number}" if record.invoice_id else ""
    )
    credit_text = (
        f"It repays {format_money(settled, currency)} of credit, which no bill will then give."
        if settled
        else "It repays no waiting credit."
    )
    message = {
        "proposed": f"Refund {description}{method_text}? {credit_text}",
        "made": f"Refunded {description}{method_text}. {credit_text}",
        "exists": f"The payment already has a refund of {description}."
        " To make another, add --again, with a new reason.",
    }[outcome]
    return RefundResult(
        period=str(record.period),
        customer_id=record.customer_id,
        outcome=outcome,
        refund_id=selected.id,
        currency=currency,
        amount_cents=selected.amount_cents,
        tax_cents=tax,
        settles_cents=settled,
        message=message,
    )
