"""One run on one period: lock it, take the steps, and record how they ended."""

from collections.abc import Sequence

from billonce.billing.billable import require_billable
from billonce.billing.billing_run import BillingRun
from billonce.billing.cancellation import StopSignal
from billonce.billing.context import Billing, RunOptions, Trigger
from billonce.ledger.periods import OpenedPeriod
from billonce.model.errors import BillonceError, DatabaseUnavailable, Refused
from billonce.model.period import Period
from billonce.model.record import State
from billonce.model.result import Cause, RunResult, RunStoppedError
from billonce.model.totals import Totals, is_mostly_failed
from billonce.services.stripe.failures import StripeFailure, build_unavailable_stop
from billonce.services.stripe.gateway import Gateway
from billonce.services.stripe.keys import LeasedKey
from billonce.services.stripe.mode import ModeGuard
from billonce.services.stripe.pacer import Pacer

_MOSTLY_FAILED_WARNING = (
    "Most customers could not be charged. Check the Stripe key's account and mode."
)


def run(billing: Billing, period: Period, options: RunOptions | None = None) -> RunResult:
    """Safe to call at any time, any number of times, from any number of processes."""
    options = options or RunOptions()
    ledger = billing.ledger
    # Stored before any check can raise: the next run may not have `earlier_descriptions` set.
    ledger.periods.save_descriptions(period, billing.rules.earlier_descriptions)
    require_billable(ledger, billing.rules, period)
    monitor = billing.new_monitor()
    pinned_source = billing.usage.location if billing.usage.is_override else None
    opens = options.trigger.opens_period
    # Opened before locking, so that the sweep bills the period even if this run finds the lock
    # held.
    if opens and options.allow_live:
        ledger.periods.open_period(period, billing.rules.namespace, pinned_source)
    with ledger.try_lock(period) as lock:
        if lock is None:
            return _build_skipped_result(
                billing, period, RunStoppedError(Cause.BUSY, f"Another run has {period}.")
            )
        label = f"{options.trigger} run by {ledger.actor}"
        with billing.lease_key(period, label, options.seconds) as key:
            try:
                if not options.allow_live:
                    _require_test_mode(billing, key)
            except RunStoppedError as stop:
                return _build_skipped_result(billing, period, stop)
            if opens and not options.allow_live:
                ledger.periods.open_period(period, billing.rules.namespace, pinned_source)
            is_operator_request = options.trigger in (Trigger.MANUAL, Trigger.RETRY)
            opened = (
                ledger.periods.require_unclosed if is_operator_request else ledger.periods.require
            )(period)
            if opened.closed_at:
                return _build_skipped_result(billing, period, None)
            if pinned_source:
                ledger.periods.pin_source(period, pinned_source)
            stop_signal = StopSignal(lock, options.interrupt, options.seconds)
            steps = BillingRun(billing, opened, options, key, monitor, stop_signal)
            return _record_run(billing, opened, options.trigger, steps)


def _require_test_mode(billing: Billing, key: LeasedKey) -> None:
    """Checked before the period is opened, since a sweep would then bill it with any key."""
    mode = ModeGuard(None, allow_live=False)
    mode.require_allowed_mode(key.get_or_mint_key().live)
    if not mode.is_known:
        gateway = Gateway(billing.stripe, key, Pacer(billing.rules.rate), mode)
        try:
            next(gateway.iter_charge_pages(since=0), None)
        except StripeFailure as failure:
            raise build_unavailable_stop(failure) from failure
    if not mode.is_known:
        raise Refused(
            "The proxy does not say whether its Stripe key is live, and the account has no charge"
            " to tell by. To go on with either kind of key, add --live."
        )


def _build_skipped_result(
    billing: Billing, period: Period, stop: RunStoppedError | None
) -> RunResult:
    totals = billing.ledger.records.get_totals(period)
    return RunResult(period, totals, stop.cause, stop.reason) if stop else RunResult(period, totals)


def _record_run(
    billing: Billing, opened: OpenedPeriod, trigger: Trigger, steps: BillingRun
) -> RunResult:
    ledger, period = billing.ledger, opened.period
    run_id = ledger.periods.start_run(period, trigger.value)

    def finish_run(stop: RunStoppedError | None) -> RunResult:
        if steps.mode.seen is not None:
            ledger.periods.save_stripe_mode(period, live=steps.mode.seen)
        ledger.records.compact_totals(period)
        totals = ledger.records.get_totals(period)
        stop = stop or _find_incomplete_cause(totals, steps.workers.last_failure)
        result = RunResult(
            period,
            totals,
            stop.cause if stop else None,
            stop.reason if stop else None,
            [
                *steps.warnings,
                *_list_failure_warnings(totals, steps.warnings),
                *steps.throttling.format_warnings(),
            ],
            newly_complete=stop is None and opened.completed_at is None,
        )
        if result.cause is Cause.SPEND_CAP:
            ledger.periods.reset_intent_cursor(period)
        ledger.periods.finish_run(run_id, result)
        return result

    try:
        steps.execute_steps()
    except RunStoppedError as stop:
        return finish_run(stop)
    except StripeFailure as failure:
        return finish_run(build_unavailable_stop(failure))
    except DatabaseUnavailable:
        # Nothing more can be recorded. The period stays unfinished, so the sweep comes back.
        raise
    except BillonceError as error:
        finish_run(RunStoppedError(Cause.ERROR, str(error)))
        raise
    return finish_run(None)


def _find_incomplete_cause(totals: Totals, last_failure: str | None) -> RunStoppedError | None:
    failure_text = f" The last failure was: {last_failure}" if last_failure else ""
    if unknown := totals.count(State.CONFIRMING):
        return RunStoppedError(
            Cause.UNKNOWN_OUTCOMES,
            f"{_format_bill_count(unknown)} an unknown outcome.{failure_text}",
        )
    if unfinished := totals.count(State.PLANNED, State.PREPARED):
        return RunStoppedError(
            Cause.UNFINISHED, f"{_format_bill_count(unfinished)} yet to be collected.{failure_text}"
        )
    if held := totals.count(State.HELD):
        return RunStoppedError(
            Cause.HOLDS, f"{_format_bill_count(held)} been held for a person to decide."
        )
    return None


def _list_failure_warnings(totals: Totals, known: Sequence[str]) -> list[str]:
    return (
        [_MOSTLY_FAILED_WARNING]
        if is_mostly_failed(totals.counts) and _MOSTLY_FAILED_WARNING not in known
        else []
    )


def _format_bill_count(count: int) -> str:
    return "1 bill has" if count == 1 else f"{count:,} bills have"
