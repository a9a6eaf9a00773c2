"""The operator follows `docs/restore.md`: run each month, repeat lost commands, and resume."""

from billonce.billing.context import Trigger
from chaos.actors import run_command_to_completion, start_resume, start_run
from chaos.after_payment import start_receipt
from chaos.identity_holds import start_rename
from chaos.simulation import SimulationState


def resume_billing(simulation: SimulationState) -> None:
    """The first `resume` is refused if no run has reported the restore."""
    start_resume(simulation)
    simulation.run_until_idle()
    if simulation.check_halts():
        start_resume(simulation)
        simulation.run_until_idle()


def replay_lost_commands(simulation: SimulationState) -> None:
    """Adjustments and releases are not repeated. A lost release holds its bill again."""
    account = simulation.oracle.account
    for period in sorted(simulation.oracle.opened.intersection(simulation.company.periods)):
        start_run(simulation, period, Trigger.MANUAL)
        simulation.run_until_idle()
    for old_id, new_id in dict.fromkeys(account.renames):
        if not account.has_linked_ids({old_id, new_id}):
            start_rename(simulation, old_id, new_id)
            simulation.run_until_idle()
    for wire in [each for each in account.wires if not each.is_sure]:
        start_receipt(simulation, wire)
        simulation.run_until_idle()
    for period, customer_id in sorted(account.voids - simulation.oracle.ended):
        restore_count = account.restores
        reply = run_command_to_completion(
            simulation, "void", period=period, customer_id=customer_id
        )
        if reply and restore_count == account.restores:
            simulation.oracle.record_void(period, customer_id)
            simulation.record_event("void repeated after a restore", f"{customer_id} in {period}")
    simulation.need_a_run.update(simulation.company.periods)
