"""Faults that strike one request, on its way to the proxy or to Stripe, or on the way back."""

from billonce_sandbox.stripe import Fault
from billonce_sandbox.stripe.wire import Request
from chaos.oracle import ASKING
from chaos.processes import get_current_process
from chaos.simulation import SimulationState

_AT_STRIPE = {
    "lost_request": "request lost before Stripe",
    "lost_reply": "reply lost after Stripe",
    "stored_500": "500 with no effect",
    "stored_500_after_effect": "500 after the effect",
    "stored_500_late_effect": "500 whose effect comes later",
    "conflict": "409",
    "rate_limited": "429",
    "lock_timeout": "429",
    "unavailable": "503",
}
_ON_THE_WAY = (
    "request lost before the proxy",
    "reply lost after the proxy",
    "request delayed before the proxy",
    "request delayed before Stripe",
)
KINDS = (*dict.fromkeys(_AT_STRIPE.values()), *_ON_THE_WAY)
# Every call that has an effect, and how much more often than a read it is struck.
WRITES = {
    "intent.create": 1.8,
    "intent.confirm": 3,
    "intent.cancel": 2.5,
    "invoice.create": 1,
    "invoice.add_lines": 1,
    "invoice.finalize": 2,
    "invoice.pay": 2.5,
    "invoice.send": 1.5,
    "invoice.void": 2.5,
    "invoice.delete": 2,
    "invoice.attach_payment": 2,
    "payment_record.report": 2,
    "refund.create": 3,
    "credit_note.create": 3,
}
_READ_EXPOSURE = 0.6
_LATE_SECONDS = (1, 600, 20 * 3600, 30 * 3600)


class NetworkFaultInjector:
    def __init__(self, simulation: SimulationState) -> None:
        self._simulation = simulation
        self._random = random = simulation.random
        # Each history has its own few kinds, so that rare pairs of them meet often.
        kinds = random.sample([*_AT_STRIPE, *_ON_THE_WAY], random.randint(3, 9))
        self._at_stripe = [kind for kind in kinds if kind in _AT_STRIPE]
        self._on_the_way = [kind for kind in kinds if kind in _ON_THE_WAY]
        self._chance = random.uniform(0.14, 0.32) / len(kinds)
        simulation.strikes = self._try_inject_fault
        simulation.stripe.fault_source = self._choose_fault
        simulation.stripe.before_request = self._prepare_request
        simulation.stripe.after_request = self._record_request

    def stop(self) -> None:
        self._chance = 0

    def _should_inject(self, operation: str, kinds: int = 1) -> bool:
        if (process := get_current_process()) and process.is_spared:
            return False
        return self._random.random() < self._chance * kinds * WRITES.get(operation, _READ_EXPOSURE)

    def _try_inject_fault(self, kind: str, operation: str) -> bool:
        is_harmless = "delayed" in kind and operation not in WRITES
        if kind not in self._on_the_way or is_harmless or not self._should_inject(operation):
            return False
        self._simulation.record_fault(kind, operation)
        return True

    def _choose_fault(self, request: Request) -> Fault | None:
        if not self._should_inject(request.operation, len(self._at_stripe)):
            return None
        kind = self._random.choice(self._at_stripe)
        if request.operation not in WRITES and kind.startswith(("stored_500_", "conflict")):
            # A read has no effect and no key.
            kind = "stored_500"
        return Fault(kind, None, seconds=self._random.choice(_LATE_SECONDS))

    def _prepare_request(self, request: Request) -> None:
        self._yield_during_request(request)
        if request.operation in ("intent.confirm", "invoice.pay"):
            # Drawn each time, so that an attempt with no charge can follow one that had a charge.
            self._simulation.stripe.declines_have_charge = self._random.random() < 0.5
            self._simulation.stripe.pending_cards_have_charge = self._random.random() < 0.3

    def _yield_during_request(self, request: Request) -> None:
        """Others act while this request holds its idempotency key."""
        process = get_current_process()
        if (
            process
            and self._should_inject(request.operation, 2)
            and self._simulation.can_yield(process)
        ):
            process.yield_to_scheduler()

    def _record_request(self, request: Request) -> None:
        # A request that clashed with another was turned away before its own fault could strike.
        if request.status == 409:
            self._simulation.record_fault("409", request.operation)
        elif request.fault:
            self._simulation.record_fault(_AT_STRIPE[request.fault], request.operation)
        if request.operation in ASKING:
            self._simulation.oracle.check_payments()
