"""The promises that must hold at the end: the ledger's books against the oracle's account."""

import re
from collections import Counter
from typing import Any
from urllib.parse import urlsplit

from chaos.company import SimulatedCustomer, parse_customer_name
from chaos.expected_books import Dispute, ExpectedBooks, Refund
from chaos.harness import STRIPE_KEY
from chaos.payments import Collection, list_collections
from chaos.simulation import SimulationState

_NEED_A_REASON = ("declined", "failed", "void")
_FINAL = ("paid", "received", "invoiced", "external", "carried", "zero", *_NEED_A_REASON)


def check_final_state(simulation: SimulationState) -> None:
    simulation.oracle.check_payments()
    bills, found = read_bills(simulation), list_collections(simulation.stripe)
    _check_collections(simulation, bills, found)
    for bill in bills:
        _check_state(simulation, bill)
        _check_figures(
            simulation,
            bill,
            next((each for each in found if _is_payment_for_bill(each, bill)), None),
        )
    adjustments = simulation.harness.execute_sql("SELECT * FROM billonce.adjustments")
    _check_manual_adjustments(simulation, adjustments)
    _check_refunds(simulation)
    for person in simulation.company.people:
        own = [bill for bill in bills if parse_customer_name(bill.customer_id) == person.name]
        _check_billed(simulation, person, own)
        _check_debts_persist(simulation, person, own)
        _check_carried(simulation, person, own, adjustments)


def read_bills(simulation: SimulationState) -> list[Any]:
    return simulation.harness.execute_sql(
        "SELECT b.*, closed_at FROM billonce_reporting.bills b JOIN billonce.periods USING (period)"
        " ORDER BY period, customer_id"
    )


def _is_payment_for_bill(collection: Collection, bill: Any) -> bool:
    return collection.id in (bill.invoice_id, bill.intent_id, bill.charge_id)


def _check_collections(
    simulation: SimulationState, bills: list[Any], found: list[Collection]
) -> None:
    # An earlier script's charge that fits no bill is kept beside them.
    outside = {
        row[0]
        for row in simulation.harness.execute_sql("SELECT charge_id FROM billonce.outside_charges")
    }
    closed = {bill.period for bill in bills if bill.closed_at}
    for each in found:
        bill = next((bill for bill in bills if _is_payment_for_bill(each, bill)), None)
        at_stripe = (each.period, each.stripe_id, each.currency, each.cents)
        if bill is None:
            is_kept = each.charge_ids & outside
            # One of billonce's is kept there only if a restore let a wire be recorded first.
            is_wired = simulation.oracle.account.has_wire(each.period, each.name)
            is_expected = is_kept and (not each.customer_id or is_wired)
            is_scripts = not (each.customer_id and simulation.company.find_customer(each.name))
            if not (is_expected or (is_scripts and each.period in closed)):
                simulation.oracle.record_violation(
                    "P2", f"Stripe has {each.id}, {at_stripe}. The ledger lacks it."
                )
            continue
        shown = (bill.period, bill.stripe_customer_id, bill.currency, bill.billed_cents)
        is_same = (shown, bill.tax_cents) == (at_stripe, each.tax_cents)
        if not is_same or (each.status == "paid") != (bill.state == "paid"):
            simulation.oracle.record_violation(
                "P2", f"{each.id} is {each.status}, {at_stripe}. Its bill is {bill}."
            )
        asks_for = each.invoice.amount_remaining if each.invoice and each.status == "open" else None
        if asks_for not in (None, bill.open_cents):
            simulation.oracle.record_violation(
                "P2", f"{each.id} asks for other than what is open of {bill}."
            )


def _check_state(simulation: SimulationState, bill: Any) -> None:
    ends = f"{bill.customer_id} ends {bill.period} as {bill.state}"
    if bill.state not in _FINAL or (bill.state in _NEED_A_REASON and not bill.reason):
        simulation.oracle.record_violation("P2", f"{ends}.")
    is_given_up = bill.state == "void" or bill.written_off_cents
    if is_given_up and not simulation.oracle.account.is_excused(
        bill.period, parse_customer_name(bill.customer_id)
    ):
        simulation.oracle.record_violation(
            "P2", f"{ends}, written off, and no person asked for that."
        )


def _check_figures(simulation: SimulationState, bill: Any, collection: Collection | None) -> None:
    """Each cent of a bill is paid, open or written off."""
    if collection is None and bill.state in ("paid", "invoiced"):
        simulation.oracle.record_violation("P2", f"Stripe has nothing for {bill}.")
    if bill.billed_cents is None:
        return
    account, which = simulation.oracle.account, (bill.period, bill.customer_id)
    charge = collection and collection.charge
    wired = [each for each in account.wires if (each.period, each.customer_id) == which]
    outside = sum(each.cents for each in wired if each.is_sure)
    if collection and collection.invoice:
        if collection.invoice.amount_paid_off_stripe > sum(each.cents for each in wired):
            simulation.oracle.record_violation("P2", f"{collection.id} shows more than was wired.")
        outside = max(outside, collection.invoice.amount_paid_off_stripe)
    if (bill.state, bill.reason) == ("void", "paid_elsewhere"):
        outside = bill.billed_cents
    paid = outside + (charge.amount if charge else 0)
    refunded = charge.amount_refunded if charge else 0
    disputed = sum(
        each.cents
        for each in account.disputes
        if charge and (each.period, each.customer_id) == which and each.outcome != "won"
    )
    unpaid = bill.billed_cents + bill.tax_cents - paid + disputed - bill.written_off_cents
    expected = (paid, refunded, disputed, unpaid + min(refunded, max(-unpaid, 0)))
    if (bill.paid_cents, bill.refunded_cents, bill.disputed_cents, bill.open_cents) != expected:
        simulation.oracle.record_violation(
            "P2", f"Paid, refunded, disputed and open are {expected} for {bill}."
        )


def _check_manual_adjustments(simulation: SimulationState, adjustments: list[Any]) -> None:
    made = Counter(
        (row.customer_id, row.amount_cents, row.reason)
        for row in adjustments
        if row.kind == "manual"
    )
    for asked in simulation.oracle.account.adjustments:
        times = made.pop((asked.customer_id, asked.cents, asked.reason), 0)
        if not asked.is_sure <= times <= 1:
            simulation.oracle.record_violation(
                "right amounts", f"The ledger has {asked} {times} times."
            )
    if made:
        simulation.oracle.record_violation(
            "right amounts", f"Nobody asked for the adjustments {list(made)}."
        )


def _check_refunds(simulation: SimulationState) -> None:
    """P7. Each that an operator asked for was made at most once, and no other was made."""
    account = simulation.oracle.account
    before_tax = {
        refund_id: sum(line.amount for line in note.lines)
        for note in simulation.stripe.list_credit_notes()
        for refund_id in note.refunds
    }
    in_dashboard = {each.dashboard_id for each in account.refunds}
    made = Counter(
        (each.charge, before_tax.get(each.id, each.amount))
        for each in simulation.stripe.list_refunds()
        if each.id not in in_dashboard
    )
    for asked in account.refunds:
        if not asked.dashboard_id:
            times = made.pop((asked.charge_id, asked.cents), 0)
            if not asked.is_sure <= times <= 1 + _can_be_duplicated(account, asked):
                simulation.oracle.record_violation("P7", f"Stripe has {asked} {times} times.")
    if made:
        simulation.oracle.record_violation("P7", f"Nobody asked for the refunds {list(made)}.")


def _can_be_duplicated(account: ExpectedBooks, refund: Refund) -> bool:
    """A refund that the ledger has lost gets a new key once its payment has another reversal."""
    reversals: list[Refund | Dispute] = [*account.refunds, *account.disputes]
    bill = (refund.period, refund.customer_id)
    others = [e for e in reversals if e is not refund and (e.period, e.customer_id) == bill]
    return refund.was_forgotten and bool(others)


def _check_billed(simulation: SimulationState, person: SimulatedCustomer, bills: list[Any]) -> None:
    open_months = simulation.harness.execute_sql(
        "SELECT period FROM billonce.periods WHERE closed_at IS NULL"
    )
    for period in sorted(person.cents.keys() & {row.period for row in open_months}):
        # After a `rename`, a bill keeps the id that it had.
        ids = {person.customer_id}
        if any(
            parse_customer_name(old_id) == person.name
            for old_id, _ in simulation.oracle.account.renames
        ):
            ids |= {bill.customer_id for bill in bills}
        if not any(bill.period == period and bill.customer_id in ids for bill in bills):
            simulation.oracle.record_violation(
                "P2", f"{person.customer_id} has usage in {period}, and no bill."
            )
    for bill in bills:
        is_unpaid = bill.state in ("declined", "failed") and not bill.closed_at
        if is_unpaid and person.can_pay and bill.stripe_customer_id == person.stripe_id:
            simulation.oracle.record_violation(
                "finishes", f"{person.name} can pay {bill.period}, and never has."
            )


def _check_debts_persist(
    simulation: SimulationState, person: SimulatedCustomer, bills: list[Any]
) -> None:
    """A debt that Stripe was asked to collect does not go with its row. A restore may lose it."""
    if simulation.oracle.account.restores:
        return
    asked = [each.metadata for each in simulation.stripe.list_intents() if each.confirms]
    asked += [each.metadata for each in simulation.stripe.list_invoices() if each.number]
    for tags in asked:
        period = tags.get("billonce_period", "")
        is_gone = period not in person.cents and 0 not in person.stated[period]
        if parse_customer_name(tags.get("billonce_customer_id", "")) == person.name and is_gone:
            kept = [b for b in bills if b.period == period and (b.usage_cents or b.state == "void")]
            if person.stated[period] and not kept:
                simulation.oracle.record_violation(
                    "P2", f"{person.name}'s debt for {period} went with its row."
                )


def _check_carried(
    simulation: SimulationState, person: SimulatedCustomer, bills: list[Any], adjustments: list[Any]
) -> None:
    """Each adjustment and each carried bill is on one later bill, or still waits."""
    own = [row for row in adjustments if parse_customer_name(row.customer_id) == person.name]
    made = sum(row.amount_cents for row in own if row.kind != "carry")
    made += sum(b.usage_cents + b.adjustment_cents for b in bills if b.state == "carried")
    placed = sum(row.amount_cents for row in own if row.to_period is None)
    placed += sum(bill.adjustment_cents for bill in bills)
    if made != placed:
        what = f"{made} was carried or adjusted for {person.name}, and the books have {placed}."
        simulation.oracle.record_violation("right amounts", what)


def check_secrets(simulation: SimulationState) -> None:
    harness = simulation.harness
    kept = [rows for tables in harness.create_backup().values() for rows in tables.values()]
    kept += [*harness.log.lines, *(notice.text for notice in simulation.inbox.notices)]
    text = "\n".join([*simulation.oracle.output, *kept])
    secrets = [
        STRIPE_KEY,
        simulation.montecarlo.token,
        urlsplit(harness.url).password,
        "_secret_sandbox",
    ]
    if re.search("vault_key_[0-9a-f]{8}", text) or any(s and s in text for s in secrets):
        simulation.oracle.record_violation(
            "P6", "A secret is in a log, a notice, a result, an error or a table."
        )
    if any("invoice.stripe.invalid" in each for each in kept):
        simulation.oracle.record_violation(
            "P6", "An invoice's link is in a log, a notice or a table."
        )
