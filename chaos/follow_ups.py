"""P8 after the payment: what the oracle knows to need a person was sent to one, and is listed."""

from collections.abc import Iterator

from billonce.model.follow_ups import FollowUp
from chaos.actors import run_command_to_completion
from chaos.final_checks import read_bills
from chaos.payments import list_collections
from chaos.recovery import run_sweep
from chaos.simulation import SimulationState

# For each kind, a word of its line in a notice.
_WORDS = {
    "dispute": "disputed",
    "dispute_lost": "dispute was lost",
    "returned": "returned",
    "refund_failed": "failed",
    "overdue": "overdue",
    "overpaid": "too much",
}
_KINDS = {"open": "dispute", "lost": "dispute_lost", "returned": "returned"}


def check_follow_ups(simulation: SimulationState) -> None:
    _check_listed_are_sent(simulation)
    expected = sorted(set(_list_expected_follow_ups(simulation)))
    listed = {
        (period, each["customer_id"], each["kind"])
        for period in sorted({period for period, _, _ in expected})
        for each in (run_command_to_completion(simulation, "status", period=period) or {}).get(
            "follow_ups", []
        )
    }
    for period, customer_id, kind in expected:
        simulation.inbox.require_notice(period, repr(customer_id), _WORDS[kind])
        if (period, customer_id, kind) not in listed:
            simulation.oracle.record_violation(
                "P8", f"The status of {period} lacks {kind} for {customer_id}."
            )


def check_differences_sent(simulation: SimulationState, summaries: dict[str, str]) -> None:
    """Those that an open month has now reach a person within a day."""
    closed = {bill.period for bill in read_bills(simulation) if bill.closed_at}
    unsent = [
        p
        for p, text in summaries.items()
        if p not in closed and not simulation.inbox.has_notice(p, text)
    ]
    if unsent:
        simulation.clock.advance(days=1)
        run_sweep(simulation)
    for period in unsent:
        # That sweep may have made a retry, and so changed them.
        if not simulation.inbox.has_notice(period, summaries[period]):
            reply = run_command_to_completion(simulation, "reconcile", period=period)
            if reply and not reply["is_clean"]:
                simulation.inbox.require_notice(period, reply["summary"])


def _check_listed_are_sent(simulation: SimulationState) -> None:
    """Of any kind. One that arose in the last sweep is sent by the next."""
    listed: list[FollowUp] = []
    simulation.start_process(
        "follow-ups", lambda app: listed.extend(app.ledger.follow_ups.list_follow_ups())
    )
    simulation.run_until_idle()
    if not all(each.was_notified for each in listed):
        run_sweep(simulation)
    for each in listed:
        simulation.inbox.require_notice(str(each.period), f"{each.customer_id!r}: ")


def _list_expected_follow_ups(simulation: SimulationState) -> Iterator[tuple[str, str, str]]:
    account = simulation.oracle.account
    # The verdict has checked these against the account.
    bills = read_bills(simulation)
    open_cents = {(b.period, b.customer_id): b.open_cents or 0 for b in bills}
    # A payment that is no bill's is a difference instead.
    paid = {(b.period, b.customer_id) for b in bills if b.state == "paid"}
    for dispute in (each for each in account.disputes if (each.period, each.customer_id) in paid):
        bill = (dispute.period, dispute.customer_id)
        if dispute.outcome == "open" or (dispute.outcome != "won" and open_cents[bill] > 0):
            yield *bill, _KINDS[dispute.outcome]
    refunds = simulation.stripe.list_refunds()
    for made, asked in ((made, asked) for made in refunds for asked in account.refunds):
        is_made_good = any(
            later.charge == made.charge
            and later.status != "failed"
            and later.created >= made.created
            and later.amount == made.amount
            for later in refunds
        )
        is_recorded = (asked.period, asked.customer_id) in paid
        if made.id == asked.dashboard_id and is_recorded and not is_made_good:
            yield asked.period, asked.customer_id, "refund_failed"
    for each in list_collections(simulation.stripe):
        due = each.invoice and each.invoice.due_date
        if (
            each.status == "open"
            and due
            and due < simulation.clock().timestamp()
            and each.customer_id
        ):
            yield each.period, each.customer_id, "overdue"
    yield from ((*bill, "overpaid") for bill, cents in open_cents.items() if cents < 0)
