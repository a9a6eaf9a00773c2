"""The steps of a run, between taking the lock and recording the result."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, count

from billonce.billing.attempts import sort_errored_bills_last
from billonce.billing.breakers import require_breakers_pass
from billonce.billing.cancellation import StopSignal, require_collection_allowed, require_no_halt
from billonce.billing.catch_up import CatchUp
from billonce.billing.context import Billing, Progress, RunOptions, Trigger
from billonce.billing.dependencies import CollectionDependencies
from billonce.billing.gate import Gate
from billonce.billing.plan import plan_period, require_usage_ready
from billonce.billing.repayments import record_refunds_of_credits
from billonce.billing.unexplained_charges import hold_matching_bills
from billonce.billing.usage_selection import select_usage
from billonce.billing.warehouse_backoff import should_skip_warehouse_query
from billonce.billing.workers import WorkerPool
from billonce.ledger.periods import OpenedPeriod
from billonce.ledger.planning import PlanFindings
from billonce.model.alerts import DataMonitor
from billonce.model.record import COLLECTABLE, RETRYABLE, BillingRecord, State
from billonce.model.result import Cause, RunStoppedError
from billonce.model.totals import Totals
from billonce.model.vault import Budget
from billonce.services.stripe.gateway import Gateway
from billonce.services.stripe.keys import LeasedKey
from billonce.services.stripe.mode import ModeGuard
from billonce.services.stripe.pacer import Pacer
from billonce.services.stripe.throttling import is_throttling_warning

# If the source still changes, or requests are still throttled, the next run continues.
_MAX_ROUNDS = 3
_UNSTARTED = (State.PLANNED, State.PREPARED)


def _has_only_holds(totals: Totals) -> bool:
    """If True, the period's first payment and its checks have not happened yet."""
    return bool(totals.count(State.HELD)) and not totals.count(*COLLECTABLE)


class BillingRun:
    """`opened` is the period as the run before this one left it."""

    def __init__(
        self,
        billing: Billing,
        opened: OpenedPeriod,
        options: RunOptions,
        key: LeasedKey,
        monitor: DataMonitor | None,
        stop_signal: StopSignal,
    ) -> None:
        self._billing = billing
        self._ledger = ledger = billing.ledger
        self._rules = rules = billing.rules
        self._opened = opened
        self._period = period = opened.period
        self._options = options
        self._key = key
        # The breakers run once, and not after the month has begun collecting.
        self._breakers_to_run = monitor if opened.collecting_since is None else None
        self._stop_signal = stop_signal
        pace = Pacer(rules.rate)
        self.mode = ModeGuard(ledger.periods.is_stripe_live(), allow_live=options.allow_live)
        gateway = Gateway(billing.stripe, key, pace, self.mode, stop_signal.can_continue)
        self.throttling = gateway.throttling
        gate = Gate(ledger, monitor, period, rules.gate_seconds)
        self._parts = CollectionDependencies(ledger, rules, period, gateway, gate)
        self.workers = WorkerPool(rules.workers, pace, stop_signal)
        # Those of the latest plan. They are reported even if a later step stops the run.
        self.warnings = [each for each in opened.warnings if not is_throttling_warning(each)]

    def execute_steps(self) -> None:
        """Raises `RunStoppedError`, or a `StripeFailure` that is fatal to the run."""
        key = self._key.get_or_mint_key()
        self.mode.require_allowed_mode(key.live)
        self._settle_attempts()
        if self._is_settlement_only_sweep():
            return
        self._check_gate()
        is_sweep = self._options.trigger is Trigger.SWEEP
        if is_sweep and should_skip_warehouse_query(self._billing, self._opened, key.budgets):
            return
        if not (self._options.trigger is Trigger.CONTINUATION and self._opened.plan_is_current):
            require_usage_ready(self._billing, self._period)
            self._ledger.records.retry_untaxed(self._period, now=self._options.trigger.opens_period)
            record_refunds_of_credits(self._billing, self._parts.gateway, self._period)
            # Checking the previous plan first avoids reading the source twice.
            self._run_breakers_if_due(key.budgets)
            self.warnings = self._plan_until_stable()
            if self._run_breakers_if_due(key.budgets):
                self.warnings = self._plan_until_stable()
        found_payments = self._run_catch_up()
        if found_payments:
            self._plan_after_catch_up()
        require_no_halt(self._ledger.identity)
        totals = self._accept_totals(key.budgets)
        self._collect_bills(totals)

    def _settle_attempts(self) -> None:
        """Runs before the gate: completed payments are recorded regardless of data incidents."""
        iter_records, period = self._ledger.records.iter_records, self._period
        due_by = None if self._options.trigger.opens_period else self._ledger.clock()
        # An attempt that was presumed lost may have taken effect since.
        attempted = (
            record for record in iter_records(period, State.PREPARED) if record.may_be_paid
        )
        pending = iter_records(period, State.PROCESSING, State.INVOICED, due_by=due_by)
        refused = iter_records(period, *RETRYABLE, due_by=due_by)
        # The customer may have paid these on Stripe's page.
        payable = (record for record in refused if record.invoice_id)
        records = chain(attempted, pending, payable, iter_records(period, State.CONFIRMING))
        self._process_records("settling", records, self._parts.settler.settle_attempt)

    def _is_settlement_only_sweep(self) -> bool:
        if self._opened.cause is not None or self._options.trigger is not Trigger.SWEEP:
            return False
        return self._count_due_records() == 0

    def _check_gate(self) -> None:
        self._options.on_progress(Progress("checking"))
        # A halted run still plans and catches up, so that an operator can repeat lost commands.
        if self._ledger.controls.get_current_pause():
            require_collection_allowed(self._ledger)
        self._parts.gate.require_clear()

    def _run_breakers_if_due(self, budgets: Mapping[str, Budget]) -> bool:
        """They are due once the plan in the ledger would let payments start."""
        if self._breakers_to_run is None:
            return False
        totals = self._ledger.records.get_totals(self._period)
        comparison = self._ledger.periods.get_usage_comparison(self._period)
        if (
            not totals.tallies
            or totals.list_approval_reasons(budgets, comparison)
            or _has_only_holds(totals)
        ):
            return False
        return self._run_breakers()

    def _run_breakers(self) -> bool:
        """True if any ran. An earlier plan is then outdated: it may predate a fix that they saw."""
        monitor, self._breakers_to_run = self._breakers_to_run, None
        return monitor is not None and require_breakers_pass(
            self._ledger, monitor, self._opened, self._stop_signal, self._rules.gate_seconds
        )

    def _plan_until_stable(self) -> list[str]:
        """Returns warnings. A changed bill has its collection canceled, and is planned again."""
        findings = self._plan_once()
        for _ in range(_MAX_ROUNDS - 1):
            if isinstance(findings, RunStoppedError) or not findings.to_cancel:
                break
            self._cancel_changed_collections()
            findings = self._plan_once()
        if isinstance(findings, RunStoppedError):
            return [f"{findings.reason} The last plan stands."]
        warnings = findings.build_warnings(self._period, taxed=self._rules.invoicing.taxed)
        source = select_usage(self._ledger, self._billing.usage, self._period).location
        if self._opened.source not in (None, source):
            warnings.append(f"The source was {self._opened.source}, and is now {source}.")
        return warnings

    def _plan_after_catch_up(self) -> None:
        """This plan may add or change a bill, which a stored untagged charge may then match."""
        self.warnings = self._plan_until_stable()
        gateway, check_stop = self._parts.gateway, self._stop_signal.check
        while hold_matching_bills(self._ledger, gateway, self._period, check_stop):
            self.warnings = self._plan_until_stable()

    def _plan_once(self) -> PlanFindings | RunStoppedError:
        """Returns a non-fatal error if the source dropped the period and its plan is reusable."""
        self._stop_signal.check()
        self._options.on_progress(Progress("planning"))
        try:
            return plan_period(self._billing, self._period)
        except RunStoppedError as stop:
            if stop.cause is Cause.NO_USAGE and self._can_reuse_last_plan():
                return stop
            raise

    def _cancel_changed_collections(self) -> None:
        states = (State.PREPARED, State.CONFIRMING, State.DECLINED, State.INVOICED, State.FAILED)
        changed = self._ledger.records.iter_records(self._period, *states, needs_plan=True)
        end_collection = self._parts.settler.end_collection
        self._process_records(
            "planning",
            changed,
            lambda record: end_collection(record, State.PLANNED, "source_changed"),
        )

    def _can_reuse_last_plan(self) -> bool:
        """A source may keep only its latest month, while retries go on for weeks."""
        accepted = self._opened.totals_accepted
        return accepted and not self._ledger.records.has_records_to_plan(self._period)

    def _run_catch_up(self) -> bool:
        self._options.on_progress(Progress("catching up"))
        gateway = self._parts.gateway
        return CatchUp(
            self._ledger, gateway, self._period, self._rules, self._stop_signal.check
        ).run()

    def _accept_totals(self, budgets: Mapping[str, Budget]) -> Totals:
        totals = self._parts.require_approved_totals(budgets)
        if _has_only_holds(totals):
            return totals
        excess = totals.describe_unapproved_excess(budgets)
        if excess and self._ledger.customers.has_unconfirmed_shared_payers(self._period):
            raise RunStoppedError(Cause.NEEDS_APPROVAL, " ".join(excess))
        # The catch-up or an operator may have changed the totals since they were planned.
        if self._run_breakers():
            self._plan_after_catch_up()
            return self._accept_totals(budgets)
        self._ledger.periods.accept_totals(self._period)
        return totals

    def _collect_bills(self, totals: Totals) -> None:
        for _ in range(_MAX_ROUNDS):
            turned_away = self.workers.turned_away
            attempts = self._parts.build_attempt_runner(
                self._opened.namespace, totals, self._stop_signal
            )
            bills = sort_errored_bills_last(self._iter_due_records())
            bills = attempts.refusals.iter_until_account_refusal(bills, self.workers.drain)
            self._process_records(
                "collecting", bills, attempts.collect_bill, self._count_due_records()
            )
            attempts.fail_refused_bills(attempts.refusals.resolve_pending())
            if self.workers.turned_away == turned_away:
                break
        if self._options.customer_ids is None:
            unknown = self._ledger.records.iter_records(self._period, State.CONFIRMING)
            self._process_records("settling", unknown, self._parts.settler.refresh_record)

    def _iter_due_records(self) -> Iterator[BillingRecord]:
        records, period = self._ledger.records, self._period
        if self._options.customer_ids is not None:
            yield from records.get_many(period, self._options.customer_ids).values()
            return
        yield from records.iter_records(period, State.PREPARED, needs_plan=False)
        yield from records.iter_records(
            period, *RETRYABLE, due_by=self._ledger.clock(), needs_plan=False
        )
        yield from records.iter_records(period, State.PLANNED, needs_plan=False)

    def _count_due_records(self) -> int:
        if self._options.customer_ids is not None:
            return len(self._options.customer_ids)
        records = self._ledger.records
        return records.get_totals(self._period).count(*_UNSTARTED) + records.count_due(self._period)

    def _process_records(
        self,
        step: str,
        records: Iterable[BillingRecord],
        work: Callable[[BillingRecord], object],
        total: int | None = None,
    ) -> None:
        done, report = count(1), self._options.on_progress
        self.workers.process_records(
            records, work, lambda: report(Progress(step, next(done), total))
        )
