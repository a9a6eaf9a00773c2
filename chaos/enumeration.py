"""For one bill: every fault at every step, and then every second fault at every later step.

A step is a call to Stripe about the bill, or a write to its record or refund. The steps by which
billonce recovers from the first fault count too.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from billonce.billing.context import Trigger
from billonce.model.result import RunResult
from billonce_sandbox.stripe import Fault
from billonce_sandbox.stripe.wire import Request
from chaos.actors import start_approval, start_run
from chaos.after_payment import start_refund
from chaos.company import SimulatedCustomer
from chaos.connections import Lease
from chaos.expected_books import Refund
from chaos.features import Features
from chaos.final_checks import check_final_state, read_bills
from chaos.harness import Backup, DatabaseHarness
from chaos.history import History
from chaos.network_faults import WRITES
from chaos.payments import list_collections
from chaos.processes import Process
from chaos.recovery import retry_refund
from chaos.restore_procedure import resume_billing
from chaos.simulation import SimulationState

# The bill's terms, and the state in which it must end.
WAYS = {
    "charge": ("charge", "paid"),
    "invoice": ("invoice", "paid"),
    "net terms": ("net30", "invoiced"),
    "external": ("external", "external"),
    "refund": ("charge", "paid"),
    "credit note": ("invoice", "paid"),
}
_REFUNDING = ("refund", "credit note")
_PERIOD, _CENTS, _REFUND_CENTS = "2026-11", 4900, 1200
# A crash after a write is one before the next step. After a day, Stripe has forgotten its keys.
_AT_A_RECORD = ("crash", "crash for a day", "restore")
_AT_A_READ = ("lost_request",)
_AT_A_WRITE = (
    *("crash", "crash for a day", "rate_limited", "lost_request", "lost_reply"),
    *("stored_500", "stored_500_after_effect", "stored_500_late_effect"),
)
_RECORDS = ("billing_records", "refunds", "reversals")
# Of 13 hours. Each of two faults can leave a refund in doubt for 46.
_ROUNDS = 12


class InjectedFault(NamedTuple):
    # How many steps come before it.
    step: int
    kind: str


def list_single_faults(harness: DatabaseHarness) -> list[tuple[str, InjectedFault]]:
    return [
        (way, strike) for way in WAYS for strike in FaultCase(harness, way, ()).list_later_faults()
    ]


def run_fault_pairs(
    harness: DatabaseHarness, number: int, way: str, first: InjectedFault
) -> History:
    """Its trace and violations are those of the first case that fails."""
    single = FaultCase(harness, way, [first])
    shown, faults, payments = (
        single.simulation,
        single.simulation.struck,
        len(single.simulation.stripe.payments()),
    )
    cases = Counter({f"{way}: single faults": 1})
    for second in single.list_later_faults():
        simulation = FaultCase(harness, way, [first, second]).simulation
        cases[f"{way}: pairs"] += 1
        faults, payments = faults + simulation.struck, payments + len(simulation.stripe.payments())
        if simulation.oracle.violations and not shown.oracle.violations:
            shown = simulation
    return History(number, faults, payments, shown.oracle.violations, shown.trace, cases)


def _get_fault_kinds(step: str) -> Sequence[str]:
    place, _, what = step.partition(": ")
    if place == "stripe":
        is_search = what in ("intent.list", "invoice.list", "charge.list")
        return _AT_A_WRITE if what in WRITES else () if is_search else _AT_A_READ
    is_write = place == "ledger" and what.startswith(("INSERT", "UPDATE"))
    return _AT_A_RECORD if is_write and what.endswith(_RECORDS) else ()


class FaultCase:
    def __init__(
        self, harness: DatabaseHarness, way: str, strikes: Sequence[InjectedFault]
    ) -> None:
        terms, state = WAYS[way]
        self.simulation = simulation = SimulationState(
            harness, 1, Features(terms=(terms,), tax=True)
        )
        simulation.append_trace(f"{way}: {list(strikes)}")
        self._strikes = dict(strikes)
        self._steps: list[str] = []
        self._fault: Fault | None = None
        self._set_up(terms)
        if way in _REFUNDING:
            self._run_billing()
        self._backup: Backup = (
            harness.create_backup() if "restore" in self._strikes.values() else {}
        )
        simulation.mishap, simulation.stripe.fault_source = self._inject_fault, self._pop_fault
        simulation.stripe.after_request = lambda request: simulation.oracle.check_payments()
        if way in _REFUNDING:
            self._run_refund()
        else:
            self._run_billing()
        simulation.disable_faults()
        assert max(self._strikes, default=0) < len(self._steps), "A fault did not strike."
        self._wait_for_late_effects(way)
        check_final_state(simulation)
        if (ended := [(b.state, b.billed_cents) for b in read_bills(simulation)]) != [
            (state, _CENTS)
        ]:
            simulation.oracle.record_violation("finishes", f"The bill ends as {ended}.")

    def list_later_faults(self) -> Iterator[InjectedFault]:
        for step in range(max(self._strikes, default=-1) + 1, len(self._steps)):
            yield from (InjectedFault(step, kind) for kind in _get_fault_kinds(self._steps[step]))

    def _set_up(self, terms: str) -> None:
        simulation = self.simulation
        assert not simulation.stripe.list_charges()
        ann = SimulatedCustomer("ann", "ann", "cus_ann", None, cents={_PERIOD: _CENTS})
        ann.terms[_PERIOD] = [terms]
        simulation.company.people = [ann]
        simulation.company.set_method(ann, "ok")
        simulation.company.publish_usage()
        start_approval(simulation, _PERIOD, 0 if terms == "external" else _CENTS)
        simulation.run_until_idle()

    def _run_billing(self) -> None:
        for _ in range(_ROUNDS):
            results: list[RunResult] = []
            start_run(self.simulation, _PERIOD, Trigger.SCHEDULE, results.append)
            self.simulation.run_until_idle()
            if results and results[0].cause is None:
                return
            if self.simulation.check_halts():
                resume_billing(self.simulation)
            self.simulation.clock.advance(hours=13)
        self.simulation.oracle.record_violation("finishes", "Billing does not finish.")

    def _run_refund(self) -> None:
        simulation = self.simulation
        [paid] = list_collections(simulation.stripe)
        assert paid.charge
        refund = Refund("ann", _PERIOD, paid.charge.id, _REFUND_CENTS, repays=False)
        simulation.oracle.account.refunds.append(refund)
        start_refund(simulation, refund)
        simulation.run_until_idle()
        for _ in range(_ROUNDS):
            if refund.is_sure:
                return
            if simulation.check_halts():
                resume_billing(simulation)
            simulation.clock.advance(hours=13)
            retry_refund(simulation, refund)
        simulation.oracle.record_violation("finishes", "The refund is never made.")

    def _wait_for_late_effects(self, way: str) -> None:
        """And record them, as the sweep would."""
        if "stored_500_late_effect" in self._strikes.values():
            self.simulation.clock.advance(days=1)
            if way in _REFUNDING:
                retry_refund(self.simulation, replace(self.simulation.oracle.account.refunds[0]))
            else:
                self._run_billing()

    def _inject_fault(self, process: Process, step: str, lease: Lease | None) -> None:
        if not _get_fault_kinds(step):
            return
        simulation, kind = self.simulation, self._strikes.get(len(self._steps))
        self._steps.append(step)
        if kind is None:
            return
        simulation.record_fault(kind, f"at {step}")
        if kind not in _AT_A_RECORD:
            self._fault = Fault(kind, None)
            return
        simulation.kill_process(process)
        if kind == "crash for a day":
            simulation.clock.advance(hours=25)
        elif kind == "restore":
            simulation.restore_backup(self._backup, ["ledger", "vault"])

    def _pop_fault(self, request: Request) -> Fault | None:
        fault, self._fault = self._fault, None
        return fault
