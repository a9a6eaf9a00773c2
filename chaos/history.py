"""One history: months of faults, a recovery, and a verdict. All of it follows from the seed."""

from collections import Counter
from dataclasses import dataclass
from itertools import count
from random import Random
from unittest.mock import patch
from uuid import UUID

from billonce.billing.context import Trigger
from billonce.model.period import Period
from chaos import months
from chaos.actors import run_command_to_completion, start_run, start_trigger
from chaos.company import NOT_ENDED, TOO_EARLY
from chaos.fault_injector import FaultInjector
from chaos.features import Features
from chaos.final_checks import check_final_state, check_secrets
from chaos.follow_ups import check_differences_sent, check_follow_ups
from chaos.harness import DatabaseHarness
from chaos.network import ChaosApp
from chaos.network_faults import NetworkFaultInjector
from chaos.operators import PAUSED
from chaos.oracle import Violation
from chaos.reconciliation_checks import check_reconciliation, run_suggested_commands
from chaos.recovery import run_recovery
from chaos.simulation import SimulationState
from chaos.upgrade import migrate_snapshot

_LATER_TRIGGERS = [Trigger.SWEEP, Trigger.SWEEP, Trigger.WEBHOOK, Trigger.SCHEDULE, Trigger.MANUAL]


@dataclass(frozen=True)
class History:
    seed: int
    faults: Counter[str]
    payments: int
    violations: list[Violation]
    trace: list[str]
    # The features that it used, and what customers and the finance team did.
    events: Counter[str]


def run_history(harness: DatabaseHarness, seed: int, features: Features | None = None) -> History:
    """By default, `features` are drawn from `seed`."""
    serial = count(1)
    features = features or Features.choose_random(Random(f"features {seed}"))
    with (
        # The gate reads alerts in the order of their ids.
        patch("billonce_sandbox.montecarlo.simulator.uuid4", lambda: UUID(int=next(serial))),
        patch("billonce.services.stripe.gateway._PAGE_SIZE", features.page_size),
    ):
        simulation = SimulationState(harness, seed, features)
        simulation.append_trace(f"{simulation.features}")
        wire = NetworkFaultInjector(simulation)
        if features.snapshot:
            migrate_snapshot(simulation, features.snapshot)
        _approve_budgets(simulation)
        _run_fault_phase(simulation)
        wire.stop()
        simulation.append_trace("The faults have stopped.")
        run_recovery(simulation)
        check_final_state(simulation)
        check_follow_ups(simulation)
        differing = check_reconciliation(simulation)
        check_differences_sent(simulation, differing)
        run_suggested_commands(simulation, differing)
        check_secrets(simulation)
    events = simulation.events + Counter(simulation.features.list_labels())
    payments = len(simulation.stripe.payments())
    return History(
        seed, simulation.struck, payments, simulation.oracle.violations, simulation.trace, events
    )


def _approve_budgets(simulation: SimulationState) -> None:
    """The second of two months may be left to the budget that follows from the first."""
    company, random = simulation.company, simulation.random
    totals = {}
    if random.random() < 0.2:
        totals = {TOO_EARLY: {"usd": 4900}, NOT_ENDED: {"usd": 4900}}
    # A snapshot's first month is already approved.
    first_index = 1 if simulation.features.snapshot else 0
    for period in company.periods[first_index : random.choice([1, 2, 2])]:
        totals[period] = company.sum_usage_by_currency(period, random.choice([0.92, 1, 1, 1.5]))

    def approve_totals(app: ChaosApp) -> None:
        for period, by_currency in totals.items():
            simulation.oracle.record_approval(period, by_currency, from_the_start=True)
            app.budgets.approve_budgets(Period.parse(period), by_currency, actor="campaign")

    simulation.start_process("approve", approve_totals)
    simulation.run_until_idle()
    if not simulation.features.snapshot:
        # The command also writes an audit row, which gives the ledger its id before any backup.
        period = company.periods[0]
        run_command_to_completion(
            simulation, "approve", period=period, expected_totals=totals[period]
        )


def _run_fault_phase(simulation: SimulationState) -> None:
    random, company, mishaps = simulation.random, simulation.company, FaultInjector(simulation)
    # Other spenders, if there are any, get a head start.
    for _ in range(random.randrange(60)):
        simulation.run_next_process()
    for period in company.periods:
        start_trigger(simulation, period, Trigger.SCHEDULE)
    if len(company.periods) > 1:
        simulation.record_fault("two periods at once")
    is_long = simulation.features.months > 2
    _run_remaining_triggers(
        simulation, mishaps, random.choice([0, 1] if is_long else [1, 1, 1, 2, 3])
    )
    while len(company.periods) < simulation.features.months:
        mishaps.inject_between_runs()
        _drain_processes(simulation)
        period = company.end_month()
        simulation.clock.now = max(
            simulation.clock(),
            months.get_start_time(months.get_next_period(period)).replace(hour=2),
        )
        mishaps.prepare_month(period)
        _drain_processes(simulation)
        start_trigger(simulation, period, Trigger.SCHEDULE)
        _run_remaining_triggers(simulation, mishaps, random.choice([0, 0, 1]))
    mishaps.inject_after_last_run()
    simulation.run_until_idle()
    simulation.disable_faults()
    mishaps.clear_gate()
    simulation.oracle.remove_barrier(PAUSED)


def _run_remaining_triggers(
    simulation: SimulationState, mishaps: FaultInjector, triggers: int
) -> None:
    for _ in range(triggers):
        _drain_processes(simulation)
        mishaps.inject_between_runs()
        period = simulation.random.choice(simulation.company.periods[-2:])
        trigger = simulation.random.choice(_LATER_TRIGGERS)
        (start_run if trigger is Trigger.MANUAL else start_trigger)(simulation, period, trigger)
    _drain_processes(simulation)


def _drain_processes(simulation: SimulationState) -> None:
    """A frozen one may sleep through the next run."""
    while any(not process.frozen_for for process in simulation.processes):
        simulation.run_next_process()
