"""What customers, banks and the finance team do once a bill has been paid or sent."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count

from billonce_sandbox.stripe.methods import DEBIT_TYPES
from chaos.actors import Json, start_command
from chaos.company import parse_customer_name
from chaos.expected_books import Dispute, Refund, Wire
from chaos.operators import Operator
from chaos.payments import Collection, list_collections
from chaos.simulation import SimulationState


def start_refund(simulation: SimulationState, refund: Refund, *, again: bool = False) -> None:
    def record_refund(reply: Json) -> None:
        refund.is_sure = True
        if reply["outcome"] == "made":
            simulation.record_event("refund")

    bill = {"period": refund.period, "customer_id": refund.customer_id}
    start_command(
        simulation, "refund", record_refund, **bill, amount_cents=refund.cents, again=again
    )


def start_receipt(simulation: SimulationState, wire: Wire) -> None:
    oracle, restores = simulation.oracle, simulation.oracle.account.restores

    def record_receipt(reply: Json) -> None:
        # After a `rename`, any of the customer's ids selects its one bill.
        if parse_customer_name(reply["customer_id"]) == parse_customer_name(wire.customer_id):
            wire.customer_id = reply["customer_id"]
        if reply["recorded"]:
            simulation.record_event("wire")
        if restores == oracle.account.restores:
            wire.is_sure = True
            oracle.record_bill_end(wire.period, wire.customer_id)

    bill = {"period": wire.period, "customer_id": wire.customer_id}
    receipt = {"date": wire.date, "reference": wire.reference}
    start_command(simulation, "receive", record_receipt, **bill, **receipt, amount_cents=wire.cents)


class PostPaymentEvents:
    def __init__(self, simulation: SimulationState, operator: Operator) -> None:
        self._simulation, self._operator = simulation, operator
        self._stripe, self._random = simulation.stripe, simulation.random
        self._account = simulation.oracle.account
        self._serial = count(1)
        # What someone has yet to do, or will do again.
        self._later: list[Callable[[], object]] = []

    def trigger_random_event(self) -> None:
        events: dict[Callable[[], object], float] = {self._send_wire_for_bill: 1.5}
        if self._later:
            events[self._run_deferred_event] = 5
        for each in list_collections(self._stripe):
            if each.customer_id and self._simulation.company.find_customer(each.name):
                events |= {
                    partial(event, each): w for event, w in self._get_event_weights(each).items()
                }
        # Stripe refuses some, such as a refund during a dispute.
        with suppress(ValueError):
            self._random.choices(list(events), list(events.values()))[0]()

    def _get_event_weights(self, each: Collection) -> dict[Callable[[Collection], object], float]:
        if each.status == "open":
            return {
                self._pay_hosted_invoice: 2,
                self._send_wire_for_invoice: 1.5,
                self._void_in_stripe: 0.4,
            }
        if each.charge is None or each.charge.disputed:
            return {}
        if each.charge.method_type in DEBIT_TYPES:
            return {self._return_debit: 2}
        return {
            self._issue_goodwill_refund: 1,
            self._correct_overcharge: 1.5,
            self._open_dispute: 1,
        }

    def _run_deferred_event(self) -> None:
        self._later.pop(self._random.randrange(len(self._later)))()

    def _pay_hosted_invoice(self, each: Collection) -> None:
        can_debit = each.currency == "usd"
        method = self._random.choice(["ok", "ok", "pending_card", *["bank_debit"] * can_debit])
        self._stripe.pay_hosted(each.id, method)
        self._account.hosted.add((each.id, each.attempts + 1))
        self._simulation.record_event("payment on an invoice's page", f"{each.id} by {method}")

    def _void_in_stripe(self, each: Collection) -> None:
        assert each.invoice
        if not each.invoice.amount_paid:
            self._stripe.void_invoice(each.id)
            self._simulation.record_fault("change in Stripe's dashboard", f"void {each.id}")

    def _send_wire_for_invoice(self, each: Collection) -> None:
        assert each.invoice and each.customer_id
        self._record_wire(each.customer_id, each.period, each.invoice.amount_remaining)

    def _send_wire_for_bill(self) -> None:
        """For a bill that has no invoice, or whose payment went back."""
        rows = self._simulation.harness.execute_sql(
            "SELECT customer_id, period, open_cents FROM billonce_reporting.receivables"
            " WHERE invoice_id IS NULL OR state = 'paid' ORDER BY 1, 2"
        )
        if rows:
            self._record_wire(*self._random.choice(rows))

    def _record_wire(self, customer_id: str, period: str, open_cents: int) -> None:
        cents = self._random.choice([open_cents, open_cents, open_cents // 3 or 1])
        date = str(self._simulation.clock().date())
        wire = Wire(customer_id, period, cents, date, f"WIRE {next(self._serial)}")
        self._account.wires.append(wire)
        start_receipt(self._simulation, wire)
        self._later.append(lambda: start_receipt(self._simulation, wire))

    def _issue_goodwill_refund(self, each: Collection) -> None:
        self._issue_refund(each, self._generate_unique_amount(), repays=False)

    def _correct_overcharge(self, each: Collection) -> None:
        """The usage falls, and one person refunds that while another credits it."""
        person, cents = (
            self._simulation.company.find_customer(each.name),
            self._generate_unique_amount(),
        )
        assert person
        if person.cents.get(each.period) != each.cents or each.cents <= cents:
            return
        self._simulation.company.reduce_usage(person, each.period, cents)
        self._simulation.need_a_run.update(self._simulation.company.periods)
        self._simulation.record_fault(
            "restated usage", f"{person.name} in {each.period}: {cents} less"
        )
        remedies: list[Callable[[], object]] = [
            lambda: self._issue_refund(each, cents, repays=True),
            lambda: self._operator.adjust_from_drift(each.period),
        ]
        self._random.shuffle(remedies)
        remedies[0]()
        self._later.append(remedies[1])

    def _issue_refund(self, each: Collection, cents: int, *, repays: bool) -> None:
        assert each.charge and each.customer_id
        simulation = self._simulation
        refund = Refund(each.customer_id, each.period, each.charge.id, cents, repays)
        if self._random.random() < 0.4:
            with_tax = cents * (each.cents + each.tax_cents) // each.cents
            refund.dashboard_id = made = self._stripe.refund(each.charge.id, with_tax)
            simulation.record_event(
                "refund in Stripe's dashboard", f"{with_tax} of {each.charge.id}"
            )
            if self._random.random() < 0.2:
                self._later.append(lambda: self._fail_refund(made))
        else:
            start_refund(simulation, refund)
            self._later.append(lambda: start_refund(simulation, refund))
        self._account.refunds.append(refund)
        self._account.changes[parse_customer_name(refund.customer_id)].append(cents)

    def _fail_refund(self, refund_id: str) -> None:
        self._stripe.fail_refund(refund_id)
        self._simulation.record_event("failed refund", refund_id)

    def _open_dispute(self, each: Collection) -> None:
        assert each.charge
        dispute = self._record_dispute(each, self._stripe.dispute(each.charge.id), "open")

        def resolve_dispute() -> None:
            dispute.outcome = self._random.choice(["won", "lost"])
            self._stripe.close_dispute(dispute.id, won=dispute.outcome == "won")
            self._simulation.append_trace(f"{dispute.id} is {dispute.outcome}")

        self._later.append(resolve_dispute)

    def _return_debit(self, each: Collection) -> None:
        assert each.charge
        self._record_dispute(each, self._stripe.return_debit(each.charge.id), "returned")

    def _record_dispute(self, each: Collection, dispute_id: str, outcome: str) -> Dispute:
        assert each.charge and each.customer_id
        dispute = Dispute(dispute_id, each.customer_id, each.period, each.charge.amount, outcome)
        self._account.disputes.append(dispute)
        self._simulation.record_event("dispute or returned debit", f"{dispute}")
        return dispute

    def _generate_unique_amount(self) -> int:
        """None equals another, even with its tax, which is rounded for each line."""
        return 200 + 5 * next(self._serial)
