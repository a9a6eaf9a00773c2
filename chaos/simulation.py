"""One history's environment: its services, its processes, and the points at which faults strike."""

from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from random import Random

from billonce.model.errors import BillonceError
from billonce_sandbox.clock import SettableClock
from billonce_sandbox.montecarlo import MonteCarloSimulator
from billonce_sandbox.stripe import StripeSimulator
from chaos.company import Company
from chaos.connections import Lease
from chaos.features import Features
from chaos.harness import STRIPE_KEY, Backup, DatabaseHarness
from chaos.network import ChaosApp
from chaos.notices import Inbox
from chaos.oracle import Oracle
from chaos.processes import Killed, Process, get_current_process

_MAX_BOUNDARIES = 40_000


class SimulationState:
    """It has no faults until `mishap` and `strikes` are replaced."""

    def __init__(
        self, harness: DatabaseHarness, seed: int, features: Features | None = None
    ) -> None:
        harness.reset_state()
        self.harness = harness
        self.features = features = features or Features()
        self.settings = harness.settings.model_copy(update=features.build_settings())
        self.random = Random(seed)
        self.clock = SettableClock(datetime(2026, 12, 1, 2, tzinfo=UTC))
        self.stripe = StripeSimulator(self.clock, STRIPE_KEY)
        if features.snapshot:
            self.clock.now = features.snapshot.read_time()
            features.snapshot.load_stripe(self.stripe)
        self.montecarlo = MonteCarloSimulator(self.clock)
        self.company = Company(harness, self.stripe, self.random, features)
        self.oracle = Oracle(self.stripe, self.company, features)
        self.inbox = Inbox(self.oracle.record_violation)
        self.processes: list[Process] = []
        self.struck: Counter[str] = Counter()
        self.events: Counter[str] = Counter()
        self.trace: list[str] = []
        # Periods on which a person must run billing, since no sweep would know to.
        self.need_a_run: set[str] = set()
        self._started = self._boundaries = 0
        self.disable_faults()
        harness.pool.at_boundary = self.enter_fault_point

    def disable_faults(self) -> None:
        self.mishap: Callable[[Process, str, Lease | None], object] = lambda *_: None
        self.strikes: Callable[[str, str], bool] = lambda kind, operation: False

    @property
    def runs(self) -> list[Process]:
        return [process for process in self.processes if process.period and not process.dead]

    def append_trace(self, text: str) -> None:
        process = get_current_process()
        self.trace.append(f"{self.clock():%m-%d %H:%M} {process.name if process else '':20} {text}")

    def record_fault(self, kind: str, detail: str = "") -> None:
        """Only for a fault that has taken effect."""
        self.struck[kind] += 1
        self.append_trace(f"FAULT {kind} {detail}")

    def record_event(self, event: str, detail: str = "") -> None:
        """For what is no fault, such as a refund."""
        self.events[event] += 1
        self.append_trace(f"EVENT {event} {detail}")

    def enter_fault_point(self, step: str, lease: Lease | None = None) -> None:
        """Called just before each statement and each request."""
        process = get_current_process()
        assert process
        self._boundaries += 1
        if self._boundaries > _MAX_BOUNDARIES:
            self.oracle.record_violation("finishes", "The history does not end.")
            self.kill_process(process)
        if not process.dead:
            self.mishap(process, step, lease)
        if process.dead:
            raise Killed

    def start_process(
        self,
        name: str,
        work: Callable[[ChaosApp], object],
        *,
        period: str | None = None,
        frozen: bool = False,
    ) -> Process:
        def run_process() -> None:
            self.append_trace("starts")
            self.oracle.record_process_start(process)
            try:
                with ChaosApp(self, process.name) as app:
                    outcome = repr(work(app))
            except Killed:
                outcome = "killed"
            except Exception as error:
                outcome = _format_error_chain(error)
                if not isinstance(error, BillonceError):
                    self.oracle.record_violation("clean errors", f"{name} raised {outcome}")
            self.oracle.output.append(outcome)
            self.append_trace(f"ends: {outcome[:260]}")
            self._disconnect(process)
            self.check_halts()

        self._started += 1
        process = Process(f"{self._started}:{name}", run_process, period)
        process.frozen_for = self.random.choice([0, 1, 2, 5]) if frozen else 0
        self.processes.append(process)
        return process

    def restore_backup(
        self, backup: Backup, parts: list[str], *, keeps_fingerprint: bool = False
    ) -> None:
        for part in parts:
            self.harness.restore_tables(part, backup[part])
        if "ledger" in parts:
            if not keeps_fingerprint:
                self.harness.change_fingerprint()
            records = backup["ledger"].get("billonce.billing_records", "")
            self.oracle.record_restore(records, keeps_fingerprint=keeps_fingerprint)
        self.need_a_run.update(self.company.periods)

    def check_halts(self) -> bool:
        """Give the oracle the halts that the ledger reports. Returns whether there are any."""
        kinds = {
            row.kind for row in self.harness.execute_sql("SELECT kind FROM billonce.active_halts")
        }
        self.oracle.halts.check_active_kinds(kinds, self.clock().timestamp())
        return bool(kinds)

    def kill_process(self, process: Process) -> None:
        process.dead = True
        self._disconnect(process)

    def can_yield(self, process: Process) -> bool:
        """Within a transaction that has locks, any other process would only wait for it."""
        return not any(lease.blocks_others for lease in self.harness.pool.list_leases(process))

    def run_next_process(self) -> None:
        awake = [process for process in self.processes if not process.frozen_for]
        for process in self.processes:
            process.frozen_for = max(0, process.frozen_for - 1)
        if awake:
            process = self.random.choice(awake)
            requests = len(self.stripe.requests)
            process.run_until_yield()
            if process.has_ended:
                self.processes.remove(process)
            if len(self.stripe.requests) > requests:
                self.oracle.check_payments()

    def run_until_idle(self) -> None:
        while self.processes:
            self.run_next_process()

    def _disconnect(self, process: Process) -> None:
        for lease in self.harness.pool.list_leases(process):
            lease.close()


def _format_error_chain(error: BaseException) -> str:
    cause = error.__cause__
    return repr(error) + (f" from {_format_error_chain(cause)}" if cause else "")
