"""Recording payments received outside Stripe, and canceling other collection of that amount."""

from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, date, datetime, time, timedelta

from billonce.admin.arguments import Cents, Name, PeriodText, Reason
from billonce.admin.context import AdminContext
from billonce.admin.lookup import build_conflict_error, refresh_record_from_stripe, require_record
from billonce.admin.operator_calls import open_operator_gateway
from billonce.billing.settle import Settler
from billonce.model.advice import Advice
from billonce.model.errors import BadInput, BillonceError, Refused
from billonce.model.idempotency import derive_invoice_key
from billonce.model.money import CURRENCIES, format_money
from billonce.model.receipts import apply_receipt, get_already_reported_cents
from billonce.model.record import IN_FLIGHT, BillingRecord, State
from billonce.model.results.actions import ReceiveResult
from billonce.model.suggested_commands import REASON, build_command
from billonce.model.terms import is_net
from billonce.services.stripe import operator_calls
from billonce.services.stripe.failures import StripeFailure
from billonce.services.stripe.objects import Json
from billonce.services.stripe.operator_calls import OperatorCall

# Maximum UTC offset (+14:00). `date` may be this far ahead of the clock.
_MAX_UTC_OFFSET = timedelta(hours=14)
# Stripe's idempotency keys expire after 24 hours. A command stalled that long would duplicate
# another's calls.
_REPORT_TIMEOUT = timedelta(hours=1)


def receive(
    context: AdminContext,
    *,
    period: PeriodText,
    customer_id: Name,
    amount_cents: Cents,
    date: date,
    reference: Reason,
) -> ReceiveResult:
    """Idempotent: `date` and `reference` identify a receipt. A negative amount reverses it."""
    ledger, report_deadline = context.ledger, context.clock() + _REPORT_TIMEOUT
    received_at = datetime.combine(date, time(), UTC)
    if not amount_cents:
        raise BadInput("--amount is zero.")
    if not period.start <= received_at <= context.clock() + _MAX_UTC_OFFSET:
        raise BadInput(f"--date {date} is not between the start of {period} and today.")
    record = require_record(context, period, customer_id)
    customer_id, currency = record.customer_id, record.currency
    if currency is None or currency not in CURRENCIES or record.amount_cents is None:
        raise Refused(
            f"{customer_id!r} has no bill that can be read. {record.detail or ''}".strip()
        )
    with ExitStack() as exit_stack:
        settler = None
        if record.collection_id or record.charge_id:
            gateway = exit_stack.enter_context(context.billing.open_gateway(period, "receive"))
            settler = Settler(ledger, gateway, context.rules.retry_waits)
            record = refresh_record_from_stripe(context, gateway, record)
        # Queried after the last read of `record`, so that its version check covers the result.
        is_new = _is_new_receipt(
            ledger.receivables.list_receipts(record, received_at, reference), amount_cents, currency
        )
        shown_cents = get_already_reported_cents(record, amount_cents) if is_new else 0
        if is_new:
            record = _record_receipt(context, settler, record, amount_cents, received_at, reference)
        if settler:
            record = _report_receipt_to_stripe(context, settler, record, report_deadline)
    open_cents = ledger.receivables.get_balance(record).open_cents
    prefix = "Recorded" if is_new else "Already recorded:"
    open_message = f"{format_money(open_cents, currency)} is still open, and will not be charged."
    outcome = open_message if open_cents > 0 else "Nothing is open."
    if shown_cents:
        outcome += (
            f" Its invoice already showed {format_money(shown_cents, currency)} of this as paid"
            " outside Stripe. If that was another payment, record it too."
        )
    return ReceiveResult(
        period=str(period),
        customer_id=customer_id,
        state=record.state.value,
        currency=currency,
        amount_cents=amount_cents,
        open_cents=open_cents,
        recorded=is_new,
        message=f"{prefix} {format_money(amount_cents, currency)} from {customer_id} for {period},"
        f" received on {date}. {outcome}",
    )


def _is_new_receipt(recorded_amounts: Sequence[int], cents: int, currency: str) -> bool:
    known_cents = sum(recorded_amounts)
    is_repeated_undo = cents < 0 and cents in recorded_amounts and known_cents != -cents
    if known_cents == cents or is_repeated_undo:
        return False
    if cents < 0 and known_cents != -cents:
        raise Refused("The bill has no receipt of that amount, date and reference to undo.")
    if cents > 0 and known_cents:
        raise Refused(
            f"{format_money(known_cents, currency)} is already recorded with that date and"
            " reference. Undo it with the negative amount, or give another reference."
        )
    return True


def _record_receipt(
    context: AdminContext,
    settler: Settler | None,
    record: BillingRecord,
    cents: int,
    received_at: datetime,
    reference: str,
) -> BillingRecord:
    ledger = context.ledger
    _validate_receipt(context, record, cents)
    if (
        settler
        and record.collection_id
        and not (record.invoice_number or record.state is State.PAID)
    ):
        # Use `FAILED`, not `PLANNED`, so that no run charges it before the receipt is saved.
        ended = settler.end_collection(
            record, State.FAILED, "receipt", "A receipt was being recorded."
        )
        if ended is None or ended.state is not State.FAILED:
            raise build_conflict_error(record)
        record = ended
    open_cents = ledger.receivables.get_balance(record).open_cents
    changed = apply_receipt(
        record, cents, received_at, reference, open_cents=open_cents, now=context.clock()
    )
    with ledger.database.transaction() as transaction:
        saved = ledger.records.save(changed, transaction)
        if saved is None:
            raise build_conflict_error(record)
        if shown_cents := get_already_reported_cents(record, cents):
            ledger.receivables.convert_to_receipt(
                transaction, record, shown_cents, received_at, reference
            )
        ledger.controls.audit_bill(transaction, "receive", reference, record, cents)
    return saved


def _validate_receipt(context: AdminContext, record: BillingRecord, cents: int) -> None:
    assert record.currency
    bill_label = f"{record.customer_id!r} in {record.period}"
    if record.state in IN_FLIGHT:
        raise Refused(
            f"A payment by {bill_label} is pending at Stripe. Try again once it has settled."
        )
    if record.state is State.HELD:
        raise Refused(
            f"{bill_label} is held, and a receipt would fix its amount. Pause billing, release it"
            " at the right amount, and then record the receipt."
        )
    is_partial = 0 < cents < (record.amount_cents or 0)
    if is_partial and record.state is State.PLANNED and is_net(record.terms):
        raise Refused(f"{bill_label} has no invoice yet to ask for the rest. Run billing first.")
    if cents < 0 and record.received_cents + cents < record.outside_cents_at_stripe:
        raise Refused("Stripe's invoice already shows that receipt, so it cannot be undone.")
    balance = context.ledger.receivables.get_balance(record)
    # The earlier receipt's call may still be in flight, and a combined call would count it twice.
    if (unreported_cents := _get_unreported_cents(record)) and 0 < cents < balance.open_cents:
        raise Refused(
            f"Invoice {record.invoice_number} does not show an earlier receipt of"
            f" {format_money(unreported_cents, record.currency)} yet. Repeat that receipt's"
            " command, and then this one."
        )
    unpaid_cents = max(sum(balance), 0)
    unpaid_cents += get_already_reported_cents(record, cents)
    if cents > unpaid_cents:
        voided = (
            " Its invoice was voided, and any tax with it." if record.canceled_invoice_id else ""
        )
        customer_option = ("--customer", record.customer_id)
        credit = build_command(
            "adjust",
            record.period,
            *customer_option,
            "--amount",
            str(unpaid_cents - cents),
            *REASON,
        )
        raise Refused(
            Advice(
                f"{bill_label} has {format_money(unpaid_cents, record.currency)} unpaid,"
                " which is less than"
                f" {format_money(cents, record.currency)}.{voided} Record the rest against"
                " another month, or credit it to the next bill with ",
                credit,
                ".",
            )
        )


def _get_unreported_cents(record: BillingRecord) -> int:
    """Return the received cents that the open Stripe invoice does not reflect yet."""
    unreported_cents = record.received_cents - record.outside_cents_at_stripe
    return max(unreported_cents, 0) if record.state is State.INVOICED else 0


def _report_receipt_to_stripe(
    context: AdminContext, settler: Settler, record: BillingRecord, report_deadline: datetime
) -> BillingRecord:
    """Reduce the invoice's amount due by the unreported cents. Idempotent."""
    unreported_cents = _get_unreported_cents(record)
    if not unreported_cents:
        return record
    assert (
        record.invoice_id and record.stripe_customer_id and record.currency and record.received_at
    )
    period = record.period
    namespace = context.ledger.periods.require(period).namespace
    key = derive_invoice_key(
        record, namespace, f"receipt {unreported_cents}", record.received_cents
    )

    def send_before_deadline(call: OperatorCall) -> Json | None:
        # Mint the short-lived key before the deadline check, so a stall after it sends nothing.
        with open_operator_gateway(context, period, call) as sender:
            return sender.send_operator_call(call) if context.clock() < report_deadline else None

    failure = None
    try:
        if context.ledger.receivables.get_balance(record).open_cents <= 0:
            # This call can succeed only once, so a new key safely bypasses a cached error response.
            send_before_deadline(
                operator_calls.build_paid_out_of_band_call(
                    record.invoice_id, f"{key}-{record.version}"
                )
            )
        else:
            payment_call = operator_calls.build_payment_record_call(
                record.stripe_customer_id,
                record.currency,
                unreported_cents,
                record.received_at,
                key,
                reference=record.invoice_number or record.invoice_id,
            )
            if reported := send_before_deadline(payment_call):
                # A repeated command may have attached another payment record, created before the
                # idempotency key expired.
                with context.ledger.try_payment_lock(record) as lock:
                    if (
                        lock
                        and (refreshed := settler.refresh_record(record))
                        and _get_unreported_cents(refreshed) == unreported_cents
                    ):
                        send_before_deadline(
                            operator_calls.build_attach_payment_call(
                                record.invoice_id, reported["id"]
                            )
                        )
    except StripeFailure as error:
        failure = error
    current = settler.refresh_record(record) or record
    if _get_unreported_cents(current):
        raise BillonceError(
            f"The receipt is recorded, but invoice {record.invoice_number} still asks for it."
            f" {failure or 'Stripe does not show it yet.'} Run the same command again."
        )
    return current
