"""A second ledger with the same Stripe account, namespace and usage table."""

from copy import copy

from billonce.billing.context import Trigger
from chaos.actors import run_command_to_completion, start_run
from chaos.simulation import SimulationState


def replace_ledger(simulation: SimulationState, parts: list[str]) -> None:
    """The database is lost, and an empty one replaces it. No process may be running."""
    for part in parts:
        simulation.harness.restore_tables(part, {})
    simulation.oracle.record_new_ledger()
    simulation.need_a_run.update(simulation.company.periods)
    simulation.record_fault("rebuilt ledger", f"{parts}")


def run_second_ledger(simulation: SimulationState) -> None:
    """An empty ledger runs a month that the first has begun. No process may be running.

    The two take turns in one database, so the first ledger's rows are put back afterwards.
    """
    tags = [intent.metadata for intent in simulation.stripe.list_intents()]
    periods = sorted({each["billonce_period"] for each in tags if "billonce_ledger_id" in each})
    if not periods:
        return
    period, oracle = simulation.random.choice(periods), simulation.oracle
    backup, halts, mishap = simulation.harness.create_backup(), oracle.halts, simulation.mishap
    simulation.record_fault("second ledger", period)
    simulation.mishap, oracle.halts = lambda *_: None, copy(halts)
    oracle.halts.record_new_ledger(tick=0)
    for part in backup:
        simulation.harness.restore_tables(part, {})
    run_command_to_completion(
        simulation,
        "approve",
        period=period,
        expected_totals=simulation.company.sum_usage_by_currency(period),
    )
    start_run(simulation, period, Trigger.MANUAL)
    simulation.run_until_idle()
    for part, tables in backup.items():
        simulation.harness.restore_tables(part, tables)
    simulation.mishap, oracle.halts = mishap, halts
