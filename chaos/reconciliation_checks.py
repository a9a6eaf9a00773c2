"""What the product says is amiss at the end must be what the oracle's account says."""

from collections.abc import Iterable
from typing import Any

from chaos.actors import Json, run_command_to_completion
from chaos.company import SHARER, SimulatedCustomer, parse_customer_name
from chaos.expected_books import Refund
from chaos.final_checks import read_bills
from chaos.payments import list_collections
from chaos.simulation import SimulationState

# Following the remedies costs a third of a history, and no fault takes part in it.
_SHARE_REMEDIED = 0.1
_USAGE = ("drift", "late_usage")


def check_reconciliation(simulation: SimulationState) -> dict[str, str]:
    """Returns the summary of each month that has differences."""
    bills = read_bills(simulation)
    adjustments = simulation.harness.execute_sql(
        "SELECT * FROM billonce.adjustments WHERE kind <> 'carry'"
    )
    summaries = {}
    for period in simulation.company.periods:
        reply = _run_required_command(simulation, "reconcile", period=period)
        if shown := _list_unexplained(reply):
            summaries[period] = reply["summary"]
        for person in simulation.company.people:
            month = _CustomerMonthChecker(simulation, person, period, bills, adjustments, shown)
            month.check_usage()
            month.check_repaid_once()
            month.check_differences_reported()
        for found in shown:
            if not _is_expected(simulation, period, found):
                simulation.oracle.record_violation("reconciles", f"{period} has {found}")
    return summaries


def run_suggested_commands(simulation: SimulationState, differing: Iterable[str]) -> None:
    for period in differing:
        if simulation.random.random() < _SHARE_REMEDIED:
            _resolve_differences(simulation, period)


class _CustomerMonthChecker:
    """One person's, under all their ids."""

    def __init__(
        self,
        simulation: SimulationState,
        person: SimulatedCustomer,
        period: str,
        bills: list[Any],
        adjustments: list[Any],
        shown: list[Json],
    ) -> None:
        self._simulation, self._person, self._period = simulation, person, period
        self._account, self._fail = simulation.oracle.account, simulation.oracle.record_violation
        self._bills = [b for b in bills if self._is_own(b.period, b.customer_id)]
        self._adjustments = [a for a in adjustments if self._is_own(a.from_period, a.customer_id)]
        self._shown = [each for each in shown if self._is_own(period, each["customer_id"] or "")]

    def check_usage(self) -> None:
        """Each cent of usage is on a bill, in an adjustment or shown."""
        person, period = self._person, self._period
        gap = person.cents.get(period, 0) - sum(bill.usage_cents or 0 for bill in self._bills)
        gap -= self._sum_adjustments("drift")
        # Refunds by `refund` that equal the decrease in usage have repaid it.
        own_cents = sum(
            each.cents for each in self._list_effective_refunds() if not each.dashboard_id
        )
        if gap < 0 and -gap == own_cents - self._sum_adjustments("refund"):
            gap = 0
        shown = [each["amount_cents"] for each in self._shown if each["kind"] in _USAGE]
        if any(bill.state == "void" for bill in self._bills):
            # A void settles the usage that the bill was held for, which its record may not show.
            settled_cents = self._account.usage_at_void.get((period, person.name))
            has_risen = settled_cents is not None and person.cents.get(period, 0) > settled_cents
            if has_risen and gap > 0 and not shown:
                self._fail("right amounts", f"{person.name}'s void bill hides a rise in {period}.")
            return
        # A customer may have wired for a second id's bill. Each bill then has its own difference.
        has_one_bill = self._has_one_id() and sum(bool(b.usage_cents) for b in self._bills) <= 1
        is_right = shown == [abs(gap)] * bool(gap) if has_one_bill else bool(shown) or not gap
        if not is_right:
            self._fail("right amounts", f"{person.name} is out by {gap} in {period}, not {shown}.")
        # Stripe does not say whether a payment included a carry or an adjustment.
        may_be_misjudged = self._account.restores and period > min(person.stated, default=period)
        if gap and not (person.was_restated or may_be_misjudged):
            self._fail("right amounts", f"{person.name} is out by {gap} in {period}, unprovoked.")

    def check_repaid_once(self) -> None:
        """P7. Only a refund in the Dashboard, or a restore, can repay what a credit repays too."""
        refunds, kinds = self._list_effective_refunds(), {each["kind"] for each in self._shown}
        # A refund in doubt may stand at Stripe.
        asked = [e for e in self._account.refunds if self._is_own(e.period, e.customer_id)]
        if (
            not 0
            <= self._sum_adjustments("refund")
            <= sum(e.cents for e in asked if not e.dashboard_id)
        ):
            self._fail("P7", f"{self._person.name}'s refunds took back more credit than they paid.")
        billed = sum(bill.usage_cents for bill in self._bills if bill.state == "paid")
        # The refund of a payment that is no bill's makes that difference smaller instead.
        repaid = sum(each.cents for each in refunds if each.repays and billed)
        credited = -self._sum_adjustments("drift") - self._sum_adjustments("refund")
        overcharged = billed - min(self._person.stated[self._period], default=0)
        if min(repaid, credited) <= 0 or repaid + credited <= overcharged:
            return
        is_excepted = self._account.restores or any(each.dashboard_id for each in refunds)
        # Until a `rename`, the usage of a replaced id seems to have fallen to zero.
        is_rekeyed = not self._has_one_id()
        if not (is_excepted and ("repaid_twice" in kinds or (is_rekeyed and "refund" in kinds))):
            self._fail("P7", f"{self._person.name} was repaid twice for {self._period}.")

    def check_differences_reported(self) -> None:
        """A payment that is no bill's, or else what went back of the bill's payment."""
        account, expected = self._account, set()
        if any(bill.state == "paid" for bill in self._bills):
            if any(each.dashboard_id for each in self._list_effective_refunds()):
                expected.add("refund")
            disputes = (d for d in account.disputes if self._is_own(d.period, d.customer_id))
            if any(each.outcome != "won" for each in disputes):
                expected.add("dispute")
        elif any(
            each.charge and each.customer_id and self._is_own(each.period, each.customer_id)
            for each in list_collections(self._simulation.stripe)
        ):
            expected.add("duplicate")
        if missing := expected - {each["kind"] for each in self._shown}:
            self._fail("reconciles", f"{self._period} lacks {missing} for {self._person.name}.")

    def _has_one_id(self) -> bool:
        """Whether the bills and rows have one id, or only ids that `rename` has linked."""
        ids = {self._person.customer_id, *(bill.customer_id for bill in self._bills)}
        return self._account.has_linked_ids(
            ids | {self._person.duplicate_id or self._person.customer_id}
        )

    def _list_effective_refunds(self) -> list[Refund]:
        standing = {
            each.id for each in self._simulation.stripe.list_refunds() if each.status != "failed"
        }
        return [
            each
            for each in self._account.refunds
            if self._is_own(each.period, each.customer_id)
            and (each.is_sure or each.dashboard_id in standing)
        ]

    def _sum_adjustments(self, kind: str) -> int:
        return sum(row.amount_cents for row in self._adjustments if row.kind == kind)

    def _is_own(self, period: str, customer_id: str) -> bool:
        return (period, parse_customer_name(customer_id)) == (self._period, self._person.name)


def _is_expected(simulation: SimulationState, period: str, found: Json) -> bool:
    account, bill = simulation.oracle.account, (period, found["customer_id"])
    if found["kind"] in ("refund", "repaid_twice"):
        return any((each.period, each.customer_id) == bill for each in account.refunds)
    if found["kind"] == "dispute":
        return any(
            (each.period, each.customer_id) == bill and each.outcome != "won"
            for each in account.disputes
        )
    if found["kind"] == "payer_changed":
        person = simulation.company.find_customer(found["customer_id"])
        payers = {
            b.stripe_customer_id
            for b in read_bills(simulation)
            if (b.period, b.customer_id) == bill
        }
        return person is not None and bool(payers - {person.stripe_id})
    if found["kind"] in ("duplicate", "orphan"):
        return _is_unmatched_payment(simulation, period, found)
    # Usage is checked by its amounts. A spender's payments have none, and so are drift.
    return found["kind"] in _USAGE


def _is_unmatched_payment(simulation: SimulationState, period: str, found: Json) -> bool:
    """The customer also wired, or a script charged for usage that is gone, void or closed."""
    account = simulation.oracle.account
    charge = next(
        (each for each in simulation.stripe.list_charges() if each.id == found["charge_id"]), None
    )
    is_scripts = charge is not None and charge.intent_id is None
    person = simulation.company.find_customer(
        (charge and is_scripts and charge.customer) or found["customer_id"]
    )
    if person is None:
        # A script may pay between the catch-up of `close` and its commit.
        return found["kind"] == "orphan" and any(
            bill.period == period and bill.closed_at for bill in read_bills(simulation)
        )
    if found["kind"] == "duplicate":
        return account.has_wire(period, person.name)
    # A shared payer's extra charge is shown under the bill that has no payment.
    if parse_customer_name(found["customer_id"] or "") == SHARER and account.has_wire(
        period, person.name
    ):
        return is_scripts
    is_gone = person.was_restated and person.cents.get(period) != found["found_cents"]
    return is_scripts and (is_gone or account.is_excused(period, person.name))


def _resolve_differences(simulation: SimulationState, period: str) -> None:
    proposal = _run_required_command(simulation, "adjust_from_drift", period=period)
    _run_required_command(
        simulation, "adjust_from_drift", period=period, fingerprint=proposal.get("fingerprint")
    )
    for found in _list_unexplained(_run_required_command(simulation, "reconcile", period=period)):
        may_accept = any(each.startswith("billonce accept") for each in found["commands"])
        if found["kind"] in _USAGE and not may_accept:
            simulation.oracle.record_violation(
                "reconciles", f"After its remedy, {period} still has {found}"
            )


def _list_unexplained(reply: Json) -> list[Json]:
    return [found for found in reply.get("differences", []) if not found["explained"]]


def _run_required_command(simulation: SimulationState, name: str, **arguments: object) -> Json:
    reply = run_command_to_completion(simulation, name, **arguments)
    if reply is None:
        simulation.oracle.record_violation(
            "reconciles", f"{name} failed: {simulation.oracle.output[-1]}"
        )
    return reply or {}
