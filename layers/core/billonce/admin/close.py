"""Closing a period. A closed period is never charged."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from billonce.admin.arguments import PeriodText, Reason
from billonce.admin.context import AdminContext
from billonce.admin.lookup import build_conflict_error
from billonce.admin.vault_controls import open_vault_controls
from billonce.admin.void import require_not_partially_paid, save_void
from billonce.billing.catch_up import run_catch_up_for_command
from billonce.billing.plan import plan_period
from billonce.billing.settle import Settler
from billonce.db import Database
from billonce.ledger.ledger import Ledger
from billonce.ledger.periods import OpenedPeriod
from billonce.ledger.write_offs import sum_write_offs
from billonce.model.advice import Advice
from billonce.model.errors import Refused
from billonce.model.formatting import format_amounts, format_count
from billonce.model.period import Period
from billonce.model.record import AWAITED, IN_FLIGHT, RETRYABLE, BillingRecord, State
from billonce.model.result import RunStoppedError
from billonce.model.results.actions import CloseQuestion, CloseResult, WrittenOff
from billonce.model.results.runs import build_currency_totals
from billonce.model.suggested_commands import REASON, build_command
from billonce.model.totals import Totals
from billonce.services.stripe.gateway import Gateway
from billonce.vault.controls import VaultControls

_UNDECIDED = (State.PLANNED, State.PREPARED, State.HELD)
_UNPAID = (*_UNDECIDED, *RETRYABLE)
# `information_schema.tables` omits tables on which the role has no privilege.
_LEDGER_EXISTS_QUERY = """
    SELECT FROM information_schema.tables WHERE table_schema = 'billonce' AND table_name = 'periods'
"""


def question(
    context: AdminContext, *, period: PeriodText, write_off: bool = False
) -> CloseQuestion:
    """Build the confirmation prompt for `close` from the current ledger state. Read-only."""
    opened = context.ledger.periods.require(period)
    if opened.closed_at:
        return CloseQuestion(question=f"{period} is already closed. Repeat the command?")
    records = context.ledger.records
    text = f"Close {period} for good?"
    if write_off:
        unplanned = "" if opened.totals_accepted else ", plus any usage that is not yet planned"
        bills = _describe_bills(records.get_voidable_totals(period), _get_write_off_states(opened))
        text = f"Close {period} for good, and write off {bills}{unplanned}?"
    elif (open_totals := records.get_open_totals(period)).count(*RETRYABLE):
        text = (
            f"{_describe_bills(open_totals, RETRYABLE, 'declined or failed bill')}"
            " will stay owed, and"
            f" can then be received or written off, but not charged. {text}"
        )
    return CloseQuestion(question=text)


def require_period_not_closed(context: AdminContext, period: Period) -> None:
    """Guard for `mint`: the proxy rejects a closed period's payments. The ledger is optional."""
    if context.settings.database_url is None:
        return
    with (
        Database(context.settings.database_url) as database,
        database.connection() as connection,
        connection.cursor() as cursor,
    ):
        cursor.execute(_LEDGER_EXISTS_QUERY)
        has_ledger = bool(cursor.rowcount)
    if has_ledger and context.ledger.periods.get(period):
        context.ledger.periods.require_unclosed(period)


def close(
    context: AdminContext, *, period: PeriodText, reason: Reason, write_off: bool = False
) -> CloseResult:
    """Mark declined records `failed` (still owed). `write_off` voids all unpaid bills."""
    ledger = context.ledger
    with open_vault_controls(context) as vault:
        was_closed = ledger.periods.require(period).closed_at is not None
        if was_closed:
            vault.close_periods([period])
        else:
            _close_period(context, vault, period, reason, write_off)
    totals, open_totals = ledger.records.get_totals(period), ledger.records.get_open_totals(period)
    voided = sum_write_offs(ledger.database, period)
    if (
        was_closed
        and write_off
        and open_totals.count(State.FAILED)
        and not voided.count(State.VOID)
    ):
        raise Refused(
            f"{period} is closed, with"
            f" {_describe_bills(open_totals, RETRYABLE, 'failed bill')} still owed."
            " Write each off with `billonce void`."
        )
    message = f"{period} was already closed." if was_closed else f"Closed {period}."
    if write_off or voided.count(State.VOID):
        message += f" Wrote off {_describe_bills(voided, (State.VOID,))}."
    if open_totals.count(State.FAILED):
        message += (
            f" {_describe_bills(open_totals, RETRYABLE, 'failed bill')} will not be tried again."
        )
    if open_totals.count(*AWAITED):
        message += (
            " Still open:"
            f" {_describe_bills(open_totals, tuple(AWAITED), 'invoiced or external bill')}."
        )
    return CloseResult(
        period=str(period),
        counts=totals.counts,
        totals=build_currency_totals(totals),
        written_off=WrittenOff(
            count=voided.count(State.VOID), totals=voided.sum_by_currency(State.VOID)
        ),
        message=message,
    )


def _close_period(
    context: AdminContext, vault: VaultControls, period: Period, reason: str, write_off: bool
) -> None:
    ledger = context.ledger
    with ledger.try_lock(period) as lock:
        if lock is None:
            pause = build_command("pause", None, *REASON)
            raise Refused(Advice(f"A run is billing {period}. Wait, or stop it with ", pause, "."))
        opened = ledger.periods.require(period)
        if opened.closed_at:
            # A concurrent `close` committed before this one took the lock.
            return
        was_billed = opened.totals_accepted
        written_off = _get_write_off_states(opened) if write_off else ()
        if not (was_billed or write_off):
            raise Refused(f"{period} has not been billed as it stands. Run it, or add --write-off.")
        with context.billing.open_gateway(period, "close") as gateway:
            settler = Settler(ledger, gateway, context.rules.retry_waits)
            for record in ledger.records.iter_records(
                period, *sorted(IN_FLIGHT), State.INVOICED, *RETRYABLE
            ):
                # A customer may have paid an invoice since it was last read.
                if record.state in IN_FLIGHT or record.invoice_id:
                    gateway.pace.wait()
                    settler.refresh_record(record)
            if not was_billed:
                # Usage with no record would not be voided, and `reconcile` would offer to bill it.
                with suppress(RunStoppedError):
                    plan_period(context.billing, period)
            run_catch_up_for_command(context.billing, gateway, period)
            if not was_billed:
                ledger.planning.withdraw_carries(period)
            _require_closable(ledger.records.get_totals(period), period, write_off)
            if write_off:
                for record in ledger.records.iter_records(period, *written_off):
                    require_not_partially_paid(record)
            unpaid = ledger.records.iter_records(period, *(written_off or [State.DECLINED]))
            _void_or_fail_bills(ledger, gateway, settler, unpaid, reason if write_off else None)
        _mark_closed(ledger, vault, period, reason)


def _get_write_off_states(opened: OpenedPeriod) -> tuple[State, ...]:
    """Return the states to void: `EXTERNAL` (bank transfer) too if collection never began."""
    return _UNPAID if opened.collecting_since else (*_UNPAID, State.EXTERNAL)


def _describe_bills(totals: Totals, states: tuple[State, ...], noun: str = "unpaid bill") -> str:
    """Format as `3 unpaid bills ($12.00 and ¥80)`. A held bill may have no known amount."""
    count_text, sums = format_count(totals.count(*states), noun), totals.sum_by_currency(*states)
    return f"{count_text} ({format_amounts(sums)})" if sums else count_text


def _require_closable(totals: Totals, period: Period, write_off: bool) -> None:
    if in_flight := totals.count(*IN_FLIGHT):
        raise Refused(
            f"{period} has {format_count(in_flight, 'payment')} pending or unknown."
            " Close it once they settle."
        )
    if not write_off and (undecided := totals.count(*_UNDECIDED)):
        raise Refused(
            f"{period} has {format_count(undecided, 'bill')} held or not yet collected."
            " Bill or void them, or add --write-off."
        )


def _void_or_fail_bills(
    ledger: Ledger,
    gateway: Gateway,
    settler: Settler,
    unpaid: Iterable[BillingRecord],
    write_off_reason: str | None,
) -> None:
    """Void each bill if `write_off_reason` is given. Otherwise mark it `failed`."""
    for record in unpaid:
        if record.collection_id:
            gateway.pace.wait()
        if write_off_reason is not None:
            save = partial(save_void, ledger, "write_off", write_off_reason)
            ended = settler.end_collection(
                record, State.VOID, "written_off", write_off_reason, save=save
            )
            if ended is None or ended.state not in (State.VOID, State.PAID):
                raise build_conflict_error(record)
        elif not settler.end_collection(
            record, State.FAILED, record.reason or "declined", "It was closed."
        ):
            raise build_conflict_error(record)


def _mark_closed(ledger: Ledger, vault: VaultControls, period: Period, reason: str) -> None:
    with ledger.database.transaction() as transaction:
        # Workers that hold only a per-customer lock may have started a payment concurrently.
        ledger.planning.acquire_plan_lock(transaction)
        totals = ledger.records.get_totals(period, transaction)
        _require_closable(totals, period, write_off=False)
        if totals.count(State.DECLINED):
            raise Refused(f"A payment for {period} has just been declined. Run the command again.")
        ledger.periods.close_period(transaction, period)
        ledger.controls.audit(transaction, "close", reason, period=period)
        # After every check, as it is irreversible. Before the ledger's commit, so that no crash
        # leaves a closed period that a vault key can charge.
        vault.close_periods([period])
