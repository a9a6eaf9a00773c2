"""Faults that strike a process, or change external state, just before one of its steps."""

from collections.abc import Callable
from functools import lru_cache
from unittest.mock import patch

from billonce.billing.context import Trigger
from chaos.actors import LAMBDA_SECONDS, start_run, start_spender, start_trigger
from chaos.after_payment import PostPaymentEvents
from chaos.company import TOO_EARLY
from chaos.connections import Lease
from chaos.harness import STRIPE_KEY, Backup
from chaos.operators import Operator
from chaos.oracle import MUTED
from chaos.processes import Process, ProxyKilled, get_current_process
from chaos.restore_procedure import replay_lost_commands
from chaos.second_ledger import replace_ledger, run_second_ledger
from chaos.simulation import SimulationState

_OUTAGE = "Monte Carlo cannot say"
# Each costs a whole run, so a history has only a few.
_MAX_EXTRA_RUNS = 2
# Each can begin more work, and so more faults.
_MAX_PER_MONTH = 14
_AROUND_A_PAYMENT = (
    *("confirm", "cancel", "create", "finalize", "pay", "send", "void", "delete", "publish"),
    *("UPDATE billing_records", "INSERT refunds"),
)


@lru_cache(maxsize=512)
def _get_fault_weight(step: str) -> float:
    """Any step can be struck, but those around a payment most often."""
    if step.endswith(_AROUND_A_PAYMENT):
        return 4
    if step == "proxy: customer.retrieve":
        return 3
    return 1 if step.endswith(("admit", "finish", "COMMIT", "LOCK billing_records")) else 0.2


class FaultInjector:
    def __init__(self, simulation: SimulationState) -> None:
        self._simulation = simulation
        self._random = random = simulation.random
        self._operator = Operator(simulation)
        self._after_payment = PostPaymentEvents(simulation, self._operator)
        self._alerts: list[str] = []
        self._backups: list[Backup] = []
        self._create_backup()
        self._extra_runs = self._spenders = self._mishaps = 0
        self._gate_is_shut = False
        # The step that is about to be taken, and its connection if it is a statement.
        self._step = ""
        self._lease: Lease | None = None
        weights: dict[Callable[[], object], float] = {
            self._kill_process: 2,
            self._crash_proxy: 2,
            self._drop_connection: 2,
            self._drop_lock_connection: 3,
            self._interrupt_process: 0.4,
            self._expire_deadline: 1.5,
            self._restore_backup: 2.5,
            self._toggle_gate: 2,
            self._send_extra_trigger: 1.5,
            self._restate_usage: 3,
            self._change_customer_ids: 2,
            self._split_or_merge_accounts: 1.5,
            self._change_at_stripe: 1.5,
            self._run_operator_action: 4,
        }
        if len(simulation.features.terms) > 1:
            weights[self._change_terms] = 2
        # With few kinds in a history, they meet each other often.
        share = random.choice([0.25, 0.4, 0.7])
        self._weights = {kind: w for kind, w in weights.items() if random.random() < share}
        self._restlessness = random.choice([0.01, 0.05, 0.2])
        self._has_second_ledger = random.random() < 0.15
        may_lose_vault = self._restore_backup in self._weights or self._has_second_ledger
        if not may_lose_vault and random.random() < 0.25:
            # Never with a restore: it would spend before catch-up has refilled the vault's books.
            self._weights[self._start_budget_spenders] = 1
            self._restlessness = 0.5
            self._start_budget_spenders()
        if simulation.features.after_payment:
            self._weights[self._after_payment.trigger_random_event] = 6 * share
        self._weights[self._advance_clock] = 4 * share
        self._chance = random.uniform(0.015, 0.04)
        simulation.mishap = self._inject_before_step

    def inject_between_runs(self) -> None:
        """Most of what stopped the last run has passed by the next."""
        if self._random.random() < 0.8:
            self.clear_gate()
            if self._operator.is_paused:
                self._operator.resume()
                self._simulation.run_next_process()
        if self._random.random() < 0.5:
            self._advance_clock()
        if (
            self._change_customer_ids in self._weights
            or self._split_or_merge_accounts in self._weights
        ):
            self._operator.resolve_identity_hold(self._choose_period())
        usage_changes = (
            self._restate_usage,
            self._change_customer_ids,
            self._split_or_merge_accounts,
            self._change_terms,
        )
        for kind in (*usage_changes, self._restore_backup):
            if kind in self._weights and self._random.random() < 0.5:
                kind()
        if self._has_second_ledger:
            self._add_second_ledger()
        if self._simulation.check_halts() and self._random.random() < 0.6:
            replay_lost_commands(self._simulation)
            self._operator.resume()
            self._simulation.run_until_idle()
        if self._run_operator_action in self._weights and self._random.random() < 0.6:
            self._run_operator_action()
        self._trigger_post_payment_events()

    def prepare_month(self, period: str) -> None:
        """Most earlier months are closed by now, and the new one may be approved."""
        self._extra_runs = self._mishaps = 0
        if self._random.random() < 0.7:
            self._operator.close_period(self._simulation.company.periods[-2], write_off_chance=0.2)
        if self._random.random() < 0.7:
            self._operator.approve_budget(period)
        if self._restore_backup in self._weights:
            self._create_backup()

    def inject_after_last_run(self) -> None:
        self._trigger_post_payment_events()

    def _trigger_post_payment_events(self) -> None:
        for _ in range(
            self._random.randint(1, 3) if self._simulation.features.after_payment else 0
        ):
            self._after_payment.trigger_random_event()
            if self._random.random() < 0.5:
                self._simulation.run_next_process()

    def _create_backup(self) -> None:
        backup = self._simulation.harness.create_backup()
        # A ledger that was never used has no identity. To restore it would be to rebuild it.
        if "billonce.identity" in backup["ledger"]:
            self._backups.append(backup)
            self._simulation.append_trace(f"backup {len(self._backups) - 1}")

    def clear_gate(self) -> None:
        montecarlo, oracle = self._simulation.montecarlo, self._simulation.oracle
        while self._alerts:
            montecarlo.resolve_alert(alert_id := self._alerts.pop())
            oracle.remove_barrier(f"alert {alert_id} is open")
        montecarlo.failure = None
        montecarlo.mute_table(muted=False)
        oracle.remove_barrier(_OUTAGE)
        oracle.remove_barrier(MUTED)
        self._gate_is_shut = False

    def _inject_before_step(self, process: Process, step: str, lease: Lease | None) -> None:
        simulation, random, exposure = self._simulation, self._random, _get_fault_weight(step)
        if self._restore_backup in self._weights and random.random() < 0.006 * exposure:
            self._create_backup()
        others = len(simulation.processes)
        is_spared = process.is_spared or self._mishaps >= _MAX_PER_MONTH
        if random.random() < self._chance * exposure and not is_spared:
            self._mishaps += 1
            self._lease, self._step = lease, step
            random.choices(list(self._weights), list(self._weights.values()))[0]()
        must_yield = process.frozen_for or (
            len(simulation.processes) > others and random.random() < 0.6
        )
        may_yield = others > 1 and random.random() < self._restlessness * exposure
        if (must_yield or may_yield) and not process.dead and simulation.can_yield(process):
            simulation.append_trace(f"waits before {step}")
            process.yield_to_scheduler()

    @property
    def _process(self) -> Process:
        process = get_current_process()
        assert process
        return process

    def _run_operator_action(self) -> None:
        self._operator.run_random_action(self._alerts)

    def _kill_process(self) -> None:
        self._simulation.record_fault("crash", f"before {self._step}")
        self._simulation.kill_process(self._process)

    def _crash_proxy(self) -> None:
        if self._process.in_proxy:
            self._simulation.record_fault("crash of the proxy", f"before {self._step}")
            raise ProxyKilled

    def _drop_connection(self) -> None:
        if lease := self._lease:
            lease.doomed = self._random.random() < 0.5
            when = "after" if lease.doomed else "before"
            self._simulation.record_fault("dropped database connection", f"{when} {self._step}")
            if not lease.doomed:
                lease.close()

    def _drop_lock_connection(self) -> None:
        process = self._process
        for lease in self._simulation.harness.pool.list_leases(process):
            if lease.holds_lock and lease is not self._lease:
                lease.close()
                self._simulation.record_fault("lost lock", f"before {self._step}")
                process.frozen_for = self._random.choice([0, 0, 2, 30])
                if process.frozen_for and self._random.random() < 0.5:
                    self._advance_clock()
                self._try_reserve_extra_run(process.period or self._choose_period())

    def _interrupt_process(self) -> None:
        if interrupt := self._process.interrupt:
            self._process.interrupt = None
            self._simulation.record_fault("interrupt")
            interrupt()

    def _expire_deadline(self) -> None:
        process = self._process
        if process.has_deadline and not process.seconds_lost:
            process.seconds_lost = LAMBDA_SECONDS
            self._simulation.record_fault("invocation out of time", f"before {self._step}")

    def _restore_backup(self) -> None:
        simulation = self._simulation
        if not self._backups:
            return
        index = self._random.randrange(len(self._backups))
        backup, present = self._backups[index], simulation.harness.create_backup()
        parts = self._random.choice([["ledger", "vault"]] * 3 + [["ledger"], ["vault"]])
        if all(backup[part] == present[part] for part in parts):
            return
        keeps_fingerprint = self._random.random() < 0.25 and not self._has_duplicate_rows()
        simulation.restore_backup(backup, parts, keeps_fingerprint=keeps_fingerprint)
        # Later backups belong to a past that is now undone.
        del self._backups[index + 1 :]
        if "ledger" in parts:
            self._operator.reset_after_restore()
        simulation.record_fault("restored backup", f"{index} of {parts}")

    def _has_duplicate_rows(self) -> bool:
        """If so, a ledger that lost its history without a halt would confirm both ids."""
        return any(person.duplicate_id for person in self._simulation.company.people)

    def _add_second_ledger(self) -> None:
        self._has_second_ledger = False
        self._simulation.run_until_idle()
        may_not_halt = not self._simulation.stripe.list_intents()
        if self._random.random() < 0.4 or (may_not_halt and self._has_duplicate_rows()):
            run_second_ledger(self._simulation)
            return
        replace_ledger(self._simulation, self._random.choice([["ledger", "vault"], ["ledger"]]))
        self._operator.reset_after_restore()
        self._backups.clear()
        for period in self._simulation.company.periods:
            self._operator.approve_budget(period)
        self._simulation.run_until_idle()

    def _toggle_gate(self) -> None:
        simulation, montecarlo = self._simulation, self._simulation.montecarlo
        kind = self._random.choice(["alert", "alert", "alert", "outage", "outage", "mute"])
        if self._gate_is_shut:
            kind = "clear"
            self.clear_gate()
        elif kind == "alert":
            self._alerts.append(alert_id := montecarlo.open_alert())
            simulation.oracle.add_barrier(f"alert {alert_id} is open")
        elif kind == "outage":
            montecarlo.failure = self._random.choice(["unavailable", "errors", "partial"])
            simulation.oracle.add_barrier(_OUTAGE)
        else:
            montecarlo.mute_table()
            simulation.oracle.add_barrier(MUTED)
        self._gate_is_shut = kind != "clear"
        simulation.record_fault("gate flap", kind)

    def _send_extra_trigger(self) -> None:
        simulation, trigger = self._simulation, self._random.choice(list(Trigger))
        if self._random.random() < 0.25:
            month = self._random.choice(
                [TOO_EARLY, max(simulation.company.not_ended, f"{simulation.clock():%Y-%m}")]
            )
            simulation.record_fault("trigger for a month that may not be billed", month)
            start_run(simulation, month, trigger)
        elif self._try_reserve_extra_run(self._choose_period()):
            simulation.record_fault("duplicate or late trigger")

    def _try_reserve_extra_run(self, period: str) -> bool:
        self._extra_runs += 1
        if self._extra_runs <= _MAX_EXTRA_RUNS:
            triggers = [Trigger.SCHEDULE, Trigger.WEBHOOK, Trigger.SWEEP, Trigger.CONTINUATION]
            start_trigger(self._simulation, period, self._random.choice(triggers))
        return self._extra_runs <= _MAX_EXTRA_RUNS

    def _advance_clock(self) -> None:
        simulation = self._simulation
        hours = self._random.choice([0.25, 1.5, 1.5, 25, 25, 60, 100])
        simulation.clock.advance(hours=hours)
        simulation.append_trace(f"{hours} hours have passed")
        if hours > 1 and simulation.runs:
            simulation.record_fault("expired vault key")
        if hours > 24 and any(
            intent.status != "succeeded" for intent in simulation.stripe.list_intents()
        ):
            simulation.record_fault("expired idempotency keys")
        simulation.oracle.check_payments()

    def _restate_usage(self) -> None:
        company, period = self._simulation.company, self._choose_period()
        self._simulation.need_a_run.update(company.periods)
        change = company.restate_usage(self._random.choice(company.people), period)
        self._simulation.record_fault("restated usage", change)

    def _change_customer_ids(self) -> None:
        company = self._simulation.company
        if (person := self._random.choice(company.people)).changing_id:
            self._simulation.need_a_run.update(company.periods)
            # Until a ledger first collects, its approval confirms every shared payer.
            has_collected = self._simulation.check_halts() or bool(
                self._simulation.harness.execute_sql(
                    "SELECT FROM billonce.periods WHERE collecting_since IS NOT NULL"
                )
            )
            may_have_both_ids = has_collected and not person.was_released_wrongly
            change = company.change_customer_ids(
                person, keeps_old_rows=may_have_both_ids and self._random.random() < 0.4
            )
            self._simulation.record_fault(
                "usage under both ids" if person.duplicate_id else "re-keyed usage", change
            )

    def _split_or_merge_accounts(self) -> None:
        simulation, company = self._simulation, self._simulation.company
        simulation.need_a_run.update(company.periods)
        if change := company.split_account(self._random.choice(company.people)):
            simulation.record_fault("split account", change)
        elif change := company.merge_accounts(self._choose_period()):
            simulation.record_fault("merged accounts", change)

    def _change_terms(self) -> None:
        company, period = self._simulation.company, self._choose_period()
        self._simulation.need_a_run.add(period)
        change = company.change_terms(self._random.choice(company.people), period)
        self._simulation.record_fault("change of terms", change)

    def _change_at_stripe(self) -> None:
        simulation = self._simulation
        unpaid = [
            i.id
            for i in simulation.stripe.list_intents()
            if i.status.startswith("requires_") and not i.invoice
        ]
        if self._random.random() < 0.5 and (ended := simulation.company.end_authorization()):
            simulation.need_a_run.update(simulation.company.periods)
            simulation.record_fault("change in Stripe's dashboard", ended)
        elif unpaid and self._random.random() < 0.4:
            path = f"/v1/payment_intents/{self._random.choice(unpaid)}/cancel"
            with patch.multiple(simulation.stripe, fault_source=None, before_request=None):
                simulation.stripe.handle_request(
                    "POST", path, "", {"Authorization": f"Bearer {STRIPE_KEY}"}, b""
                )
            simulation.record_fault("change in Stripe's dashboard", path)
        else:
            person = self._random.choice(simulation.company.people)
            simulation.company.set_method(
                person, simulation.company.choose_payment_method(person.currency)
            )
            simulation.record_fault(
                "change in Stripe's dashboard", f"{person.name} has {person.method}"
            )

    def _start_budget_spenders(self) -> None:
        period = self._choose_period()
        cents = max(
            100,
            int(
                self._simulation.company.sum_usage_by_currency(period).get("usd", 0)
                * self._random.uniform(0.4, 1)
            ),
        )
        unready: set[Process] = set()
        for _ in range(3 if self._spenders < 6 else 0):
            self._spenders += 1
            start_spender(self._simulation, period, f"extra{self._spenders}", cents, unready)
            self._simulation.record_fault("another spender of the budget")

    def _choose_period(self) -> str:
        periods = self._simulation.company.periods
        return self._random.choice([*periods, periods[-1]])
