"""Items that need operator review, each with the commands that resolve it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC
from itertools import groupby

from billonce.admin.context import AdminContext
from billonce.admin.permissions import build_approval_command
from billonce.ledger.periods import OpenedPeriod
from billonce.ledger.review_items import ReviewGroup, ReviewRecord
from billonce.model import suggested_commands
from billonce.model.advice import Command
from billonce.model.follow_ups import FollowUp
from billonce.model.formatting import format_count
from billonce.model.halts import describe_halts
from billonce.model.money import CURRENCIES
from billonce.model.period import Period
from billonce.model.record import State
from billonce.model.result import Cause
from billonce.model.results.status import FollowUpRow, WaitingItem, WaitingRecord
from billonce.model.suggested_commands import REASON, build_command

PAUSE_IS_OVER = (
    "The last run was stopped by a pause, which has since been lifted. A run clears this."
)

_COMMANDS_BY_CAUSE = {
    Cause.NEEDS_APPROVAL: ("plan", "approve", "run"),
    Cause.SPEND_CAP: ("reconcile", "approve", "run"),
}
_DOCTOR_CAUSES = (
    Cause.GATE_UNAVAILABLE,
    Cause.VAULT_UNAVAILABLE,
    Cause.KEY_REJECTED,
    Cause.STRIPE_UNAVAILABLE,
    Cause.ERROR,
)


def _build_item(
    kind: str, period: Period | None, description: str, *commands: Command
) -> WaitingItem:
    return WaitingItem(
        kind=kind, period=str(period) if period else None, what=description, commands=[*commands]
    )


def list_global_items(context: AdminContext) -> Iterator[WaitingItem]:
    if halts := context.ledger.identity.list_active_halts():
        description = describe_halts(halts)
        yield _build_item(
            Cause.LEDGER_HALTED.value, None, description, build_command("resume", None, *REASON)
        )
    if pause := context.ledger.controls.get_current_pause():
        description = (
            f"{pause.paused_by} paused billing on {pause.paused_at:%Y-%m-%d}: {pause.reason}"
        )
        yield _build_item("paused", None, description, build_command("resume", None, *REASON))
    for request in context.ledger.requests.list_pending():
        description = (
            f"{request.requested_by} asked for this, and it needs a second person before"
            f" {request.expires_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC. {request.reason or ''}"
        )
        yield _build_item(
            "second_person", None, description.rstrip(), build_approval_command(request)
        )
    skipped = context.ledger.attention.get_skipped_adjustments()
    if skipped.customer_id is not None:
        description = (
            f"A later month was billed without {format_count(skipped.adjustments, 'adjustment')}."
            " Each waits for its customer's next bill in its own currency."
        )
        yield _build_item(
            "passed_over",
            None,
            description,
            build_command("status", None, "--customer", skipped.customer_id),
        )
    if (position := context.ledger.polls.get_cursor()) and position.lasting_failure:
        description = (
            f"Stripe cannot be polled for refunds and disputes. {position.lasting_failure}"
        )
        yield _build_item(
            "not_polled", None, description, build_command("doctor"), build_command("sweep")
        )


def summarize_follow_ups(follow_ups: Iterable[FollowUp]) -> Iterator[WaitingItem]:
    """Yield one summary item per period."""
    for period, period_follow_ups in groupby(follow_ups, lambda each: each.period):
        kinds = Counter(each.kind.replace("_", " ") for each in period_follow_ups)
        breakdown = ", ".join(f"{kind}: {count:,}" for kind, count in kinds.items())
        description = f"{format_count(kinds.total(), 'follow-up')} ({breakdown})."
        yield _build_item("follow_up", period, description, build_command("status", period))


def build_follow_up_row(each: FollowUp) -> FollowUpRow:
    fields = {name: value for name, value in vars(each).items() if name != "was_notified"}
    fields["period"] = str(each.period)
    return FollowUpRow(**fields, what=each.what, commands=each.commands)


def list_unopened_period_items(
    context: AdminContext, opened_periods: list[OpenedPeriod]
) -> Iterator[WaitingItem]:
    """Yield an item for each period that has ended since billing began and was never opened."""
    latest = Period.from_datetime(context.clock()).previous
    opened = {each.period for each in opened_periods}
    # A mistyped run opens a month too, so only one that began collecting marks the start.
    collected = (each.period for each in opened_periods if each.collecting_since)
    period = context.rules.first_period or min(collected, default=latest)
    while period <= latest:
        if period not in opened:
            description = "The month has ended, and has not been billed."
            yield _build_item(
                "unopened",
                period,
                description,
                build_command("plan", period),
                build_command("run", period),
            )
        period = period.next


def list_period_items(context: AdminContext, opened: OpenedPeriod) -> Iterator[WaitingItem]:
    period, attention = opened.period, context.ledger.attention
    yield from _list_last_run_items(context, opened)
    # Failed bills of a closed period were left open deliberately. They appear in the aging report.
    if not opened.closed_at:
        yield from (
            _build_group_item(period, group) for group in attention.list_record_groups(period)
        )
    if drifted_count := attention.count_drifted(period):
        description = (
            f"Usage was restated after billing for {format_count(drifted_count, 'customer')}."
        )
        yield _build_item(
            "drift", period, description, suggested_commands.suggest_drift_command(period)
        )
    if (
        reconciliation := context.ledger.reconciliations.get_latest(period)
    ) and not reconciliation.is_clean:
        description = f"As last reconciled, {reconciliation.summary}"
        yield _build_item("unexplained", period, description, build_command("reconcile", period))


def is_pause_lifted(context: AdminContext, opened: OpenedPeriod) -> bool:
    return opened.cause is Cause.PAUSED and not context.ledger.controls.get_current_pause()


def _list_last_run_items(context: AdminContext, opened: OpenedPeriod) -> Iterator[WaitingItem]:
    ledger, period, cause = context.ledger, opened.period, opened.cause
    if cause is None or ledger.controls.get_current_pause():
        return
    if cause is Cause.LEDGER_HALTED:
        if not ledger.identity.list_active_halts():
            description = "The last run was stopped by a halt, which has since been confirmed."
            yield _build_item("decided", period, description, build_command("run", period))
        return
    if cause is Cause.HOLDS:
        totals = ledger.records.get_totals(period)
        if totals.count(State.PLANNED) or not totals.count(State.HELD):
            description = "Holds have been decided since the last run."
            yield _build_item("decided", period, description, build_command("run", period))
        return
    doctor = [build_command("doctor")] if cause in _DOCTOR_CAUSES else []
    commands = (build_command(name, period) for name in _COMMANDS_BY_CAUSE.get(cause, ("run",)))
    if cause is Cause.CLOSED_IN_VAULT:
        yield _build_item(
            cause.value, period, opened.reason or "", build_command("close", period, *REASON)
        )
        return
    description = PAUSE_IS_OVER if cause is Cause.PAUSED else opened.reason or ""
    yield _build_item(cause.value, period, description, *doctor, *commands)
    if cause is Cause.INCIDENT:
        for alert in ledger.attention.list_open_alerts(period):
            waive = build_command("waive", None, alert.alert_id, "--until", "DATE", *REASON)
            yield _build_item(
                "alert", period, f"Resolve the alert, or waive it: {alert.title}", waive
            )


def _build_group_item(period: Period, group: ReviewGroup) -> WaitingItem:
    count_text, reason = format_count(group.records, "customer"), group.reason.replace("_", " ")
    listing = build_command("status", period)
    if group.state == State.FAILED:
        description = f"{count_text} could not be charged ({reason}). No retry is scheduled."
        return _build_item("failed", period, description, listing)
    description = (
        f"{count_text} held ({reason}). {suggested_commands.get_hold_advice(group.reason)}"
    )
    return _build_item(
        "held",
        period,
        description,
        listing,
        *suggested_commands.suggest_bulk_hold_commands(period, group.reason),
    )


def build_waiting_record(period: Period, row: ReviewRecord) -> WaitingRecord:
    """Build the result row for a held or failed record, with its advice and commands."""
    if row.state == State.FAILED:
        has_invoice = row.invoice_number is not None
        advice = suggested_commands.get_failure_advice(row.reason, has_invoice=has_invoice)
        commands = suggested_commands.suggest_failure_commands(
            period, row.customer_id, has_invoice=has_invoice
        )
    else:
        advice = suggested_commands.get_hold_advice(row.reason)
        has_terms = row.stripe_customer_id is not None and row.currency in CURRENCIES
        commands = suggested_commands.suggest_hold_commands(
            period,
            row.customer_id,
            row.reason,
            has_terms=has_terms,
            charge_id=row.charge_id,
            other_id=row.other_customer_id,
        )
    fields = row._asdict()
    del fields["invoice_number"], fields["other_customer_id"]
    return WaitingRecord(period=str(period), **fields, advice=advice, commands=commands)
