"""Once the faults have stopped: sweep, and do only what the notices ask, until all is finished."""

from collections import Counter
from typing import Any

from billonce.billing.context import Trigger
from billonce.model.period import Period
from billonce.model.result import Cause
from chaos.actors import (
    run_command_to_completion,
    start_approval,
    start_command,
    start_run,
    start_trigger,
)
from chaos.after_payment import start_receipt, start_refund
from chaos.company import parse_customer_name
from chaos.expected_books import Refund
from chaos.final_checks import read_bills
from chaos.identity_holds import list_held_records, start_identity_resolution
from chaos.network import ChaosApp
from chaos.payments import list_collections
from chaos.restore_procedure import replay_lost_commands, resume_billing
from chaos.simulation import SimulationState

# Two failing debits that take turns need a sweep for each of their eight attempts and outcomes.
_ROUNDS = 30
_NEED_APPROVAL = {Cause.NEEDS_APPROVAL: "needs approval", Cause.SPEND_CAP: "has hit its cap"}


def run_recovery(simulation: SimulationState) -> None:
    company = simulation.company
    for person in company.people:
        if person.second_row:
            person.second_row.clear()
            simulation.need_a_run.update(company.periods)
        if not person.can_pay and simulation.random.random() < 0.7:
            company.set_method(person, "ok")
    company.publish_usage()
    is_halted = simulation.check_halts()
    if is_halted:
        replay_lost_commands(simulation)
    pauses = simulation.harness.execute_sql(
        "SELECT 1 FROM billonce.pause UNION SELECT 1 FROM billonce_vault.pause"
    )
    if is_halted or pauses:
        resume_billing(simulation)
    # Long enough for every late effect and every pending debit.
    simulation.clock.advance(days=6)
    simulation.inbox.expect_no_repeats()
    simulation.need_a_run.update(
        set(company.periods) - {each.period for each in _read_periods(simulation)}
    )
    _finish_billing(simulation)
    if _retry_uncertain_commands(simulation):
        _finish_billing(simulation)


def _finish_billing(simulation: SimulationState) -> None:
    retried: set[tuple[str, str]] = set()
    for _ in range(_ROUNDS):
        closed = {each.period for each in _read_periods(simulation) if each.closed_at}
        for period in sorted(simulation.need_a_run - closed):
            start_run(simulation, period, Trigger.MANUAL)
            simulation.run_until_idle()
        simulation.need_a_run.clear()
        # So that a poll is due.
        simulation.clock.advance(hours=1)
        if not run_sweep(simulation):
            break
        if simulation.check_halts():
            if not any(notice.kind == "halted" for notice in simulation.inbox.notices):
                simulation.oracle.record_violation(
                    "P8", "Collection is halted, and no notice says so."
                )
            replay_lost_commands(simulation)
            resume_billing(simulation)
            continue
        months = [each for each in _read_periods(simulation) if not each.closed_at]
        unfinished = [each for each in months if each.cause]
        for month in unfinished:
            _resolve_period_blockers(simulation, month)
        if unfinished or _retry_failed(simulation, retried) or _needs_poll(simulation):
            continue
        if not _has_pending_payment_or_retry(simulation):
            return
        simulation.clock.advance(days=8)
    reasons = [(each.period, each.reason) for each in _read_periods(simulation) if each.cause]
    simulation.oracle.record_violation(
        "finishes", f"Billing does not finish: {reasons or simulation.oracle.output[-1]}"
    )


def run_sweep(simulation: SimulationState) -> bool:
    """False if it raised an error."""
    ended: list[bool] = []
    start_trigger(
        simulation, simulation.company.periods[-1], Trigger.SWEEP, lambda: ended.append(True)
    )
    simulation.run_until_idle()
    return bool(ended)


def _read_periods(simulation: SimulationState) -> list[Any]:
    return simulation.harness.execute_sql(
        "SELECT period, cause, reason, closed_at FROM billonce.periods ORDER BY 1"
    )


def _read_open_bills(simulation: SimulationState, *states: str) -> list[Any]:
    """Those of open months, and pending payments of any."""
    return simulation.harness.execute_sql(
        "SELECT period, customer_id, stripe_customer_id, state, r.reason, due_at"
        " FROM billonce.billing_records r JOIN billonce.periods USING (period)"
        " WHERE state IN %s AND (closed_at IS NULL OR state = 'processing') ORDER BY 1, 2",
        states,
    )


def _can_pay(simulation: SimulationState, bill: Any) -> bool:
    person = simulation.company.find_customer(bill.customer_id)
    return person is not None and person.can_pay and person.stripe_id == bill.stripe_customer_id


def _needs_poll(simulation: SimulationState) -> bool:
    """The last sweep may only have finished an older poll, or begun the first month's payments.

    It may also have settled a payment after its poll, which had to leave that one's dispute.
    """
    return bool(
        simulation.harness.execute_sql(
            "SELECT 1 FROM billonce.periods WHERE collecting_since IS NOT NULL"
            " AND NOT EXISTS (SELECT FROM billonce.poll WHERE mark = %s)"
            " UNION ALL SELECT 1 FROM billonce.changes JOIN billonce.billing_records"
            " ON object_id IN (charge_id, invoice_id) WHERE state = 'paid'",
            simulation.clock(),
        )
    )


def _has_pending_payment_or_retry(simulation: SimulationState) -> bool:
    return any(
        bill.state == "processing" or (bill.due_at and _can_pay(simulation, bill))
        for bill in _read_open_bills(simulation, "processing", "declined", "failed")
    )


def _retry_failed(simulation: SimulationState, retried: set[tuple[str, str]]) -> bool:
    """Once each, those that the sweep has given up on, if the customer can pay now."""
    before = len(retried)
    for bill in _read_open_bills(simulation, "failed"):
        simulation.inbox.require_notice(bill.period, "failed", repr(bill.customer_id))
        key = (bill.period, bill.customer_id)
        if key not in retried and not bill.due_at and _can_pay(simulation, bill):
            retried.add(key)
            run_command_to_completion(
                simulation, "retry", period=bill.period, customer_id=bill.customer_id, again=True
            )
    return len(retried) > before


def _resolve_period_blockers(simulation: SimulationState, month: Any) -> None:
    period = month.period
    if month.cause == Cause.PAUSED and period in simulation.oracle.account.close_attempts:
        _close_again(simulation, period)
        return
    if month.cause in _NEED_APPROVAL:
        simulation.inbox.require_notice(period, _NEED_APPROVAL[month.cause])
        simulation.start_process("plan", lambda app: _approve_plan(simulation, app, period))
        simulation.run_until_idle()
    # One bill of each Stripe customer at a time, so that a run comes between their decisions.
    held = [bill for bill in _read_open_bills(simulation, "held") if bill.period == period]
    for bill in {bill.stripe_customer_id: bill for bill in reversed(held)}.values():
        if month.cause in (Cause.HOLDS, *_NEED_APPROVAL):
            simulation.inbox.require_notice(period, "held", repr(bill.customer_id))
        records = list_held_records(run_command_to_completion(simulation, "status", period=period))
        record = next((each for each in records if each["customer_id"] == bill.customer_id), None)
        if record is None:
            simulation.oracle.record_violation(
                "P8", f"The status of {period} lacks the held {bill.customer_id}."
            )
        elif start_identity_resolution(simulation, record):
            simulation.run_until_idle()
        else:
            _resolve_held_bill(simulation, bill)


def _close_again(simulation: SimulationState, period: str) -> None:
    """The vault has the month closed, after a restore of the ledger or a killed `close`."""
    if not run_command_to_completion(simulation, "close", period=period):
        simulation.oracle.account.excused.add((period, None))
        if not run_command_to_completion(simulation, "close", period=period, write_off=True):
            # A pending payment must settle first.
            simulation.clock.advance(days=5)
            return
    simulation.oracle.record_bill_end(period)
    simulation.record_event("close repeated for the vault", period)


def _approve_plan(simulation: SimulationState, app: ChaosApp, period: str) -> None:
    """No more than the plan and its duplicates, so a reservation that has leaked would show."""
    month = Period.parse(period)
    with app.billing.lease_key(month, "plan") as key:
        planned = app.ledger.records.get_totals(month).get_approval_totals(
            key.get_or_mint_key().budgets
        )
    duplicates = _sum_payments_also_wired(simulation, period)
    is_stuck = period in simulation.oracle.account.approved_with_duplicates
    if is_stuck and "under half" in (app.ledger.periods.require(month).reason or ""):
        simulation.oracle.account.excused.add((period, None))
        start_command(simulation, "close", lambda _: None, period=period, write_off=True)
        return
    if duplicates:
        simulation.oracle.account.approved_with_duplicates.add(period)
    start_approval(simulation, period, {c: cents + duplicates[c] for c, cents in planned.items()})


def _sum_payments_also_wired(simulation: SimulationState, period: str) -> Counter[str]:
    """By currency, the payments that a restore hid until a wire had been recorded for the bill."""
    known = {each for b in read_bills(simulation) for each in (b.invoice_id, b.intent_id)}
    cents: Counter[str] = Counter()
    for each in list_collections(simulation.stripe):
        is_wired = each.period == period and simulation.oracle.account.has_wire(period, each.name)
        if is_wired and each.customer_id and each.id not in known:
            cents[each.currency] += each.cents
    return cents


def _resolve_held_bill(simulation: SimulationState, bill: Any) -> None:
    """As a careful person would: look in Stripe's dashboard first."""
    name, which = parse_customer_name(bill.customer_id), {"period": bill.period}
    which["customer_id"] = bill.customer_id
    simulation.company.end_authorization(bill.stripe_customer_id)
    found = [each for each in list_collections(simulation.stripe) if each.period == bill.period]
    statuses = {each.status for each in found if each.name == name}
    others = [
        each.id
        for each in found
        if (each.stripe_id, each.customer_id) == (bill.stripe_customer_id, None)
    ]
    if "pending" in statuses:
        simulation.clock.advance(days=5)
    elif bill.reason == "payer_limit":
        # Another id's bill on this payer already includes the usage.
        simulation.oracle.account.excused.add((bill.period, name))
        run_command_to_completion(simulation, "void", **which)
    elif statuses or _has_paid_by_wire(simulation, bill) or bill.reason == "usage_missing":
        # It is paid, or its usage has really gone, or is on another id's bill.
        simulation.oracle.account.excused.add((bill.period, name))
        run_command_to_completion(
            simulation,
            "void",
            **which,
            paid_elsewhere="paid" in statuses and bill.reason == "earlier_charge",
        )
    elif others and bill.reason == "earlier_charge":
        run_command_to_completion(
            simulation, "release", **which, unrelated_charge=others[0], again=True
        )
    else:
        run_command_to_completion(simulation, "release", **which, again=True)


def _has_paid_by_wire(simulation: SimulationState, bill: Any) -> bool:
    return any(
        wire.is_sure
        and (wire.period, parse_customer_name(wire.customer_id))
        == (bill.period, parse_customer_name(bill.customer_id))
        for wire in simulation.oracle.account.wires
    )


def retry_refund(simulation: SimulationState, refund: Refund) -> None:
    start_refund(simulation, refund)
    simulation.run_until_idle()
    if "add --again to give that refund up" in simulation.oracle.output[-1]:
        start_refund(simulation, refund, again=True)
        simulation.run_until_idle()


def _retry_uncertain_commands(simulation: SimulationState) -> bool:
    """Each refund and receipt that gave no answer, or that a restore may have lost."""
    account = simulation.oracle.account
    refunds = [each for each in account.refunds if not (each.is_sure or each.dashboard_id)]
    wires = [each for each in account.wires if not each.is_sure]
    for refund in refunds:
        retry_refund(simulation, refund)
    for wire in wires:
        start_receipt(simulation, wire)
        simulation.run_until_idle()
    return bool(refunds or wires)
