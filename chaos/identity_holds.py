"""The operator's answers to holds for which `status` offers `rename`."""

import shlex

from chaos.actors import Json, start_command
from chaos.company import SimulatedCustomer, parse_customer_name
from chaos.processes import Process
from chaos.simulation import SimulationState

_WRONG_RELEASE_PROBABILITY = 0.35


def list_held_records(status: Json | None) -> list[Json]:
    return [each for each in (status or {}).get("waiting_records", []) if each["state"] == "held"]


def start_rename(simulation: SimulationState, old_id: str, new_id: str) -> Process:
    account = simulation.oracle.account
    restore_count = account.restores

    def record_rename(reply: Json) -> None:
        if reply["changed"]:
            simulation.record_event("rename", f"{old_id} to {new_id}")
        account.renames.append((old_id, new_id))
        if restore_count == account.restores:
            account.link_ids(old_id, new_id)

    simulation.need_a_run.update(simulation.company.periods)
    return start_command(simulation, "rename", record_rename, old_id=old_id, new_id=new_id)


def start_identity_resolution(simulation: SimulationState, record: Json) -> bool:
    """`record` is from `waiting_records`. Returns False if its ids need no decision."""
    # By command name, the words that follow it.
    offered = {words[1]: words[2:] for words in map(shlex.split, record["commands"])}
    customer_id, person = (
        record["customer_id"],
        simulation.company.find_customer(record["customer_id"]),
    )
    if person is None or "rename" not in offered:
        return False
    account = simulation.oracle.account
    current_id = person.customer_id
    written_off = simulation.harness.execute_sql(
        "SELECT period, customer_id FROM billonce.billing_records WHERE reason = 'written_off'"
    )
    if any(
        period == record["period"]
        and other_id != customer_id
        and parse_customer_name(other_id) == person.name
        for period, other_id in written_off
    ):
        # `rename` refuses to merge a debt into a write-off, and asks for this void first.
        account.excused.add((record["period"], person.name))
        start_command(simulation, "void", period=record["period"], customer_id=customer_id)
        return True
    billed_ids = simulation.harness.execute_sql(
        "SELECT DISTINCT customer_id FROM billonce.billing_records"
    )
    unlinked_ids = sorted(
        each
        for (each,) in billed_ids
        if parse_customer_name(each) == person.name
        and not account.has_linked_ids({each, current_id})
    )
    if not unlinked_ids:
        if record["reason"] != "rekeyed" or person.changing_id == "customer_id":
            return False
        _start_release(simulation, record, "release of a separate account")
    elif "release" in offered and _should_release_wrongly(simulation, person, record):
        person.was_released_wrongly = True
        _start_release(simulation, record, "wrong release of a renamed customer")
    elif (old_id := offered["rename"][0]) in unlinked_ids and customer_id == current_id:
        start_rename(simulation, account.get_current_id(old_id), current_id)
    else:
        # The command has a placeholder, or the held bill has the former id.
        for old_id in unlinked_ids:
            start_rename(simulation, old_id, current_id)
    return True


def _should_release_wrongly(
    simulation: SimulationState, person: SimulatedCustomer, record: Json
) -> bool:
    """With rows under both ids, a release would declare that the payer owes both amounts."""
    if person.has_had_both_ids or record["reason"] not in ("rekeyed", "usage_moved"):
        return False
    return person.was_released_wrongly or simulation.random.random() < _WRONG_RELEASE_PROBABILITY


def _start_release(simulation: SimulationState, record: Json, event: str) -> None:
    bill = {"period": record["period"], "customer_id": record["customer_id"]}
    simulation.need_a_run.update(simulation.company.periods)
    start_command(
        simulation,
        "release",
        lambda _: simulation.record_event(event, f"{bill}"),
        **bill,
        again=True,
    )
