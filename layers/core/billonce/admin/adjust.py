"""Adjustments: debits and credits applied to a later period's bill."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import timedelta
from typing import Literal

from billonce.admin.arguments import Cents, Name, PeriodText, Reason
from billonce.admin.context import AdminContext
from billonce.admin.lookup import require_record
from billonce.billing.catch_up import run_catch_up_for_command
from billonce.billing.gate import Gate
from billonce.billing.plan import require_usage_ready, stage_usage
from billonce.billing.repayments import find_repaid_customers
from billonce.db import Connection
from billonce.ledger.adjustments import Adjustment, Drift
from billonce.ledger.command_history import find_adjustment
from billonce.ledger.ledger import Ledger
from billonce.model.errors import BadInput, Refused
from billonce.model.formatting import format_count
from billonce.model.money import CURRENCIES, format_money, is_chargeable
from billonce.model.period import Period
from billonce.model.record import BillingRecord
from billonce.model.result import Cause, RunStoppedError
from billonce.model.results.actions import AdjustmentRow, AdjustResult, DriftResult, SkippedDrift

_MAX_LISTED_ROWS = 200
# Longer than an orchestrator's retry window, and shorter than a monthly adjustment's interval.
_REPEAT_WINDOW = timedelta(days=7)
_DRIFT_CHANGED_MESSAGE = "The drift has changed since it was shown. Run the command again."


def adjust(
    context: AdminContext,
    *,
    customer_id: Name,
    amount_cents: Cents,
    reason: Reason,
    period: PeriodText | None = None,
    again: bool = False,
) -> AdjustResult:
    """Add an adjustment in the currency of the customer's record in `period` (default: latest).

    Unless `again` is set, an existing adjustment with the same customer, `amount_cents` and
    `reason` is returned instead. Without `period`, one from any period within `_REPEAT_WINDOW`
    matches, because a newer period may have opened since.
    """
    ledger = context.ledger
    record = require_record(context, period, customer_id)
    customer_ids = {customer_id, record.customer_id}
    any_period_since = None if period else context.clock() - _REPEAT_WINDOW
    with ledger.database.transaction() as transaction:
        ledger.planning.acquire_plan_lock(transaction)
        if not again and (
            stored := find_adjustment(
                transaction, customer_ids, record.period, amount_cents, reason, any_period_since
            )
        ):
            return AdjustResult(
                **asdict(stored.adjustment),
                to_period=str(stored.to_period),
                repeated=True,
                message=f"{stored.adjustment.customer_id} already has"
                f" {_describe_adjustment(stored.adjustment)} for {stored.from_period} with this"
                f" reason, on the bill for {stored.to_period}. Nothing was added. To add another,"
                " use --again, another --period or another --reason.",
            )
        adjustment = _build_adjustment(record, amount_cents)
        target = _insert_adjustments(
            ledger, transaction, [adjustment], "manual", record.period, reason
        )
    return AdjustResult(
        **asdict(adjustment),
        to_period=str(target),
        repeated=False,
        message=f"{record.customer_id} gets {_describe_adjustment(adjustment)} on the bill for"
        f" {target}." + ("" if period else f" It corrects {record.period}, their latest month."),
    )


def _build_adjustment(record: BillingRecord, amount_cents: int) -> Adjustment:
    currency = record.currency or ""
    if record.stripe_customer_id is None or currency not in CURRENCIES:
        raise Refused(
            f"{record.customer_id!r} has no Stripe customer or currency in {record.period}."
        )
    if not amount_cents or not is_chargeable(abs(amount_cents), currency):
        raise BadInput(f"Stripe cannot charge or credit {format_money(amount_cents, currency)}.")
    return Adjustment(record.customer_id, record.stripe_customer_id, currency, amount_cents)


def _describe_adjustment(adjustment: Adjustment) -> str:
    kind = "debit" if adjustment.amount_cents > 0 else "credit"
    return f"a {kind} of {format_money(abs(adjustment.amount_cents), adjustment.currency)}"


def from_drift(
    context: AdminContext,
    *,
    period: PeriodText,
    reason: Reason | None = None,
    fingerprint: Name | None = None,
) -> DriftResult:
    """Propose drift adjustments, or apply the proposal that `fingerprint` identifies."""
    ledger = context.ledger
    closed = ledger.periods.require(period).closed_at is not None
    if fingerprint and not reason:
        raise BadInput("An adjustment needs a --reason.")
    with _convert_stop_to_refusal(context, period):
        billing = context.billing
        Gate(ledger, billing.new_monitor(), period, context.rules.gate_seconds).require_clear()
        require_usage_ready(billing, period)
        if closed:
            # Runs skip closed periods, and late usage may have been charged externally since.
            with billing.open_gateway(period, "adjust") as gateway:
                run_catch_up_for_command(billing, gateway, period)

        def find_drifts(connection: Connection, repaid: Collection[str] = ()) -> list[Drift]:
            terms = context.rules.invoicing.default_terms
            ledger.planning.build_proposal(
                connection, period, context.rules.jump, default_terms=terms
            )
            return ledger.adjustments.list_unadjusted_drift(
                connection, period, closed=closed, repaid=repaid
            )

        with stage_usage(billing, period) as transaction:
            drifts = find_drifts(transaction)
            target = ledger.adjustments.get_first_unbilled_period(transaction, period)
        credited = [
            each.customer_id for each in _propose_adjustments(drifts) if each.amount_cents < 0
        ]
        if repaid := find_repaid_customers(billing, period, credited):
            with stage_usage(billing, period) as transaction:
                drifts = find_drifts(transaction, repaid)
        proposed = _propose_adjustments(drifts)
        current_fingerprint = hashlib.sha256(repr(proposed).encode()).hexdigest()[:16]
        # Empty `drifts` may mean a repeated call, which is a no-op.
        if fingerprint and fingerprint != current_fingerprint and drifts:
            raise Refused(_DRIFT_CHANGED_MESSAGE)
        if apply := bool(fingerprint and proposed):
            with stage_usage(billing, period) as transaction:
                # The lock also serializes this command, so a second call sees the first's rows.
                ledger.planning.acquire_plan_lock(transaction)
                if _propose_adjustments(find_drifts(transaction, repaid)) != proposed:
                    raise Refused(_DRIFT_CHANGED_MESSAGE)
                target = _insert_adjustments(
                    ledger, transaction, proposed, "drift", period, reason or ""
                )
    skipped = [drift for drift in drifts if drift.obstacle]
    verb = "Made" if apply else "Found"
    return DriftResult(
        period=str(period),
        to_period=str(target),
        applied=apply,
        fingerprint=current_fingerprint,
        count=len(proposed),
        totals=_sum_by_currency(proposed),
        adjustments=[
            AdjustmentRow(**asdict(item))
            for item in sorted(proposed, key=lambda a: -abs(a.amount_cents))[:_MAX_LISTED_ROWS]
        ],
        skipped_count=len(skipped),
        skipped=[
            SkippedDrift(customer_id=d.customer_id, why=d.obstacle or "")
            for d in skipped[:_MAX_LISTED_ROWS]
        ],
        message=f"{verb} {format_count(len(proposed), 'adjustment')} for the bills of {target}."
        if proposed
        else f"{period} has no drift left that can be adjusted.",
    )


@contextmanager
def _convert_stop_to_refusal(context: AdminContext, period: Period) -> Iterator[None]:
    """Convert `RunStoppedError` to `Refused`: usage that stops a run cannot be adjusted."""
    try:
        yield
    except RunStoppedError as stop:
        if stop.cause is Cause.NO_USAGE:
            raise Refused(f"{stop.reason} So no drift is known.") from stop
        raise Refused(f"{stop.reason} Nothing was adjusted.") from stop


def _propose_adjustments(drifts: Sequence[Drift]) -> list[Adjustment]:
    return [
        Adjustment(d.customer_id, d.stripe_customer_id, d.currency, d.usage_cents - d.billed_cents)
        for d in drifts
        if d.obstacle is None
    ]


def _sum_by_currency(adjustments: Sequence[Adjustment]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for adjustment in adjustments:
        totals[adjustment.currency] += adjustment.amount_cents
    return dict(totals)


def _insert_adjustments(
    ledger: Ledger,
    connection: Connection,
    adjustments: Sequence[Adjustment],
    kind: Literal["manual", "drift"],
    period: Period,
    reason: str,
) -> Period:
    target = ledger.adjustments.get_first_unbilled_period(connection, period)
    for adjustment in adjustments:
        ledger.adjustments.add_adjustment(
            connection, adjustment, kind=kind, period=period, target=target, reason=reason
        )
        ledger.controls.audit(
            connection,
            "adjust",
            reason,
            period=period,
            customer_id=adjustment.customer_id,
            amount_cents=adjustment.amount_cents,
            currency=adjustment.currency,
        )
    return target
