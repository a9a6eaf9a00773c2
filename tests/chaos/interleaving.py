"""Helpers that script one specific interleaving of the campaign's simulated processes."""

from billonce.billing.context import Trigger
from billonce.model.result import Cause
from chaos.actors import start_command, start_run
from chaos.restore_procedure import resume_billing

PERIOD = "2026-11"


def run_billing(simulation):
    results = []
    start_run(simulation, PERIOD, Trigger.MANUAL, results.append)
    simulation.run_until_idle()
    if results and results[0].cause is Cause.LEDGER_HALTED:
        resume_billing(simulation)
        start_run(simulation, PERIOD, Trigger.MANUAL, results.append)
        simulation.run_until_idle()
    return results[-1] if results else None


def run_command(simulation, name, **arguments):
    replies = []
    start_command(simulation, name, replies.append, period=PERIOD, **arguments)
    simulation.run_until_idle()
    return replies[0] if replies else None


def advance_to_step(simulation, process, step):
    """Run only `process`, until just before it executes `step`."""
    simulation.mishap = lambda current, next_step, lease: (
        next_step == step and current.yield_to_scheduler()
    )
    process.run_until_yield()
    simulation.disable_faults()
    assert not process.has_ended


def restore_backup(simulation, backup, parts=("ledger", "vault")):
    simulation.restore_backup(backup, list(parts), keeps_fingerprint=True)


def list_payment_amounts(simulation):
    return [payment.amount for payment in simulation.stripe.payments()]
