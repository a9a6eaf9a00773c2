"""An operator who acts at any moment, on what the ledger shows just then."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from billonce.billing.context import Trigger
from chaos.actors import Json, start_approval, start_command, start_resume, start_run
from chaos.company import parse_customer_name
from chaos.expected_books import Adjustment
from chaos.identity_holds import list_held_records, start_identity_resolution
from chaos.simulation import SimulationState

PAUSED = "billing is paused"
_VOIDABLE = ("planned", "prepared", "confirming", "declined", "failed", "invoiced", "external")


class Operator:
    def __init__(self, simulation: SimulationState) -> None:
        self._simulation = simulation
        self._random = simulation.random
        self._account = simulation.oracle.account
        # Resumes and restores so far. A command that overlaps one may have been undone by it.
        self._undoings = 0
        self._resuming: list[Any] = []
        self.is_paused = False

    def run_random_action(self, alerts: list[str]) -> None:
        period = self._random.choice(self._simulation.company.periods)
        actions: dict[Callable[[], object], float] = {
            lambda: self._void_bill(period): 3,
            lambda: self._retry_bill(period): 3,
            lambda: self._release_hold(period): 2,
            lambda: self.resolve_identity_hold(period): 2,
            lambda: self.approve_budget(period): 2,
            lambda: self._add_adjustment(period): 1,
            lambda: self.adjust_from_drift(period): 0.5,
            lambda: self.close_period(period): 1,
            lambda: self._start_command("reconcile", period=period, adopt=True): 1,
            self._pause_billing: 1.5,
            lambda: self._waive_alert(alerts[0]): 3 if alerts else 0,
        }
        self._random.choices(list(actions), list(actions.values()))[0]()

    def resume(self) -> None:
        self._undoings += 1
        self.is_paused = False
        self._simulation.oracle.remove_barrier(PAUSED)
        self._resuming.append(start_resume(self._simulation))

    def reset_after_restore(self) -> None:
        """A restored ledger may have lost a pause or a void, and may have an old pause back."""
        self._undoings += 1
        self._simulation.oracle.remove_barrier(PAUSED)

    def _start_command(
        self, name: str, then: Callable[[Json], object] | None = None, **given: Any
    ) -> Any:
        def handle_reply(reply: Json) -> None:
            self._simulation.record_fault("operator's action", name)
            if then:
                then(reply)

        return start_command(self._simulation, name, handle_reply, **given)

    def _skip_if_undone(self, effect: Callable[[], object]) -> Callable[[Json], object]:
        before = self._undoings
        return lambda reply: before == self._undoings and effect()

    def _choose_bill(self, period: str, *states: str) -> Any:
        rows = self._simulation.harness.execute_sql(
            "SELECT customer_id, reason FROM billonce.billing_records"
            " WHERE period = %s AND state IN %s ORDER BY 1",
            *(period, states),
        )
        return self._random.choice(rows) if rows else None

    def _void_bill(self, period: str) -> None:
        went_back = ["paid"] if self._account.disputes else []
        if row := self._choose_bill(period, *_VOIDABLE, *went_back):
            self._account.excused.add((period, parse_customer_name(row.customer_id)))
            then = self._skip_if_undone(
                lambda: self._simulation.oracle.record_void(period, row.customer_id)
            )
            self._start_command("void", then, period=period, customer_id=row.customer_id)

    def close_period(self, period: str, write_off_chance: float = 0.5) -> None:
        self._account.close_attempts.add(period)
        write_off = self._random.random() < write_off_chance
        if write_off:
            self._account.excused.add((period, None))
        then = self._skip_if_undone(lambda: self._simulation.oracle.record_bill_end(period))
        self._start_command("close", then, period=period, write_off=write_off)

    def _retry_bill(self, period: str) -> None:
        if row := self._choose_bill(period, "declined", "failed"):
            self._start_command(
                "retry",
                lambda _: start_run(
                    self._simulation, period, Trigger.RETRY, customer_ids=[row.customer_id]
                ),
                period=period,
                customer_id=row.customer_id,
            )

    def _release_hold(self, period: str) -> None:
        self._start_command(
            "release", period=period, hold=self._random.choice(["jump", "drop"]), again=True
        )

    def resolve_identity_hold(self, period: str) -> None:
        def resolve_random_hold(status: Json) -> None:
            if records := list_held_records(status):
                start_identity_resolution(self._simulation, self._random.choice(records))

        start_command(self._simulation, "status", resolve_random_hold, period=period)

    def approve_budget(self, period: str) -> None:
        cents = self._simulation.company.sum_usage_by_currency(
            period, self._random.choice([0.5, 0.92, 1, 1, 1, 1.5])
        )
        start_approval(
            self._simulation,
            period,
            cents,
            lambda _: self._simulation.record_fault("operator's action", "approve"),
        )

    def _add_adjustment(self, period: str) -> None:
        person = self._random.choice(self._simulation.company.people)
        # Under an old id, a debit would rightly be a payment of its own.
        if person.changing_id != "customer_id":
            cents = self._random.choice([-7000, -300, 300])
            reason = f"Adjustment {len(self._account.adjustments)}"
            self._account.adjustments.append(
                asked := Adjustment(person.name, period, cents, reason)
            )
            self._account.changes[person.name].append(cents)
            self._simulation.need_a_run.update(self._simulation.company.periods)
            then = self._skip_if_undone(lambda: setattr(asked, "is_sure", True))
            bill = {"period": period, "customer_id": person.name}
            self._start_command("adjust", then, **bill, amount_cents=cents, reason=reason)

    def adjust_from_drift(self, period: str) -> None:
        def is_safe(item: Json) -> bool:
            person = self._simulation.company.find_customer(item["customer_id"])
            return item["amount_cents"] < 0 or not person or person.changing_id != "customer_id"

        def apply_proposal(proposal: Json) -> None:
            if (items := proposal["adjustments"]) and all(map(is_safe, items)):
                for item in items:
                    self._account.changes[parse_customer_name(item["customer_id"])].append(
                        item["amount_cents"]
                    )
                self._simulation.need_a_run.update(self._simulation.company.periods)
                self._start_command(
                    "adjust_from_drift", period=period, fingerprint=proposal["fingerprint"]
                )

        start_command(self._simulation, "adjust_from_drift", apply_proposal, period=period)

    def _pause_billing(self) -> None:
        if all(process.has_ended for process in self._resuming):
            self.is_paused = True
            self._start_command(
                "pause", self._skip_if_undone(lambda: self._simulation.oracle.add_barrier(PAUSED))
            )

    def _waive_alert(self, alert_id: str) -> None:
        self._simulation.oracle.remove_barrier(f"alert {alert_id} is open")
        until = self._simulation.clock() + timedelta(days=2)
        self._start_command("waive", alert_id=alert_id, until=until.isoformat())
