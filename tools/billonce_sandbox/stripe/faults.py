"""Injectable request faults."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from billonce_sandbox.stripe import wire
from billonce_sandbox.stripe.params import OPERATIONS

# These faults occur before the idempotency key lookup, so no reply is stored.
EARLY_REJECTIONS: dict[str, Callable[[], Exception]] = {
    "lost_request": wire.ConnectionDropped,
    "conflict": wire.build_key_in_use_error,
    "rate_limited": lambda: wire.build_rate_limit_error("endpoint-rate"),
    "lock_timeout": wire.build_lock_timeout_error,
    "unavailable": wire.build_unavailable_error,
}
# These faults occur inside the endpoint, so they do not apply to a replay.
STORED_500 = ("stored_500", "stored_500_after_effect", "stored_500_late_effect")
FAULT_KINDS = (*EARLY_REJECTIONS, "lost_reply", *STORED_500)


@dataclass(frozen=True, slots=True)
class Fault:
    """An operation or customer of None matches any. `times=None` is unlimited.

    `seconds` is the delay of a `stored_500_late_effect`, on the simulator's clock.
    """

    kind: str
    operation: str | None = "intent.confirm"
    customer: str | None = None
    times: int | None = 1
    seconds: float = 3600

    def __post_init__(self) -> None:
        if self.kind not in FAULT_KINDS:
            raise ValueError(f"Unknown fault: {self.kind}")
        if self.operation is not None and self.operation not in OPERATIONS:
            raise ValueError(f"Unknown operation: {self.operation}")

    def can_apply(self, key_is_known: bool) -> bool:
        return not (key_is_known and self.kind in STORED_500)


def consume_matching_fault(
    faults: list[Fault], request: wire.Request, key_is_known: bool
) -> Fault | None:
    """Return the first fault that matches `request`, and decrement its `times`."""
    for index, fault in enumerate(faults):
        if (
            fault.times != 0
            and fault.operation in (None, request.operation)
            and fault.customer in (None, request.customer)
            and fault.can_apply(key_is_known)
        ):
            if fault.times == 1:
                del faults[index]
            elif fault.times is not None:
                faults[index] = replace(fault, times=fault.times - 1)
            return fault
    return None
