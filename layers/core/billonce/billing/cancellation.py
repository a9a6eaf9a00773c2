"""Cancellation: the conditions under which a run starts no new work."""

import time
from threading import Event

from billonce.ledger.identity import Identity
from billonce.ledger.ledger import Ledger
from billonce.ledger.lock import HeldLock
from billonce.model.halts import describe_halts
from billonce.model.result import Cause, RunStoppedError


class StopSignal:
    """Shared by a run's workers. The first reason to stop is the one that is reported."""

    def __init__(self, lock: HeldLock | None, interrupt: Event, seconds: float | None) -> None:
        self._lock = lock
        self._interrupt = interrupt
        self._deadline = None if seconds is None else time.monotonic() + seconds
        self._stops: list[RunStoppedError] = []

    def stop(self, stop: RunStoppedError) -> None:
        self._stops.append(stop)

    def can_continue(self) -> bool:
        if self._stops:
            return False
        if self._lock is not None and self._lock.lost:
            self.stop(
                RunStoppedError(Cause.LOCK_LOST, "The connection that held the lock was lost.")
            )
        elif self._interrupt.is_set():
            self.stop(RunStoppedError(Cause.INTERRUPTED, "The run was interrupted."))
        elif self.get_remaining_seconds() <= 0:
            self.stop(RunStoppedError(Cause.OUT_OF_TIME, "The run used up its time."))
        return not self._stops

    def check(self) -> None:
        if not self.can_continue():
            self.raise_if_stopped()

    def raise_if_stopped(self) -> None:
        """Unlike `check`, this ignores the deadline, so work that ended at it is finished."""
        if self._stops:
            raise RunStoppedError(self._stops[0].cause, self._stops[0].reason)

    def get_remaining_seconds(self) -> float:
        return float("inf") if self._deadline is None else self._deadline - time.monotonic()

    def sleep(self, seconds: float) -> None:
        self._interrupt.wait(seconds)
        self.check()


def require_no_halt(identity: Identity) -> None:
    if halts := identity.list_active_halts():
        # The result reports the halt, so the next `resume` may confirm it.
        identity.record_changed_fingerprint()
        raise RunStoppedError(Cause.LEDGER_HALTED, describe_halts(halts))


def require_collection_allowed(ledger: Ledger) -> None:
    """Raises `RunStoppedError` for a halt or, if there is none, for a pause."""
    require_no_halt(ledger.identity)
    if pause := ledger.controls.get_current_pause():
        # Joined into one line, so that `pause.reason` cannot inject advice into a notice.
        why = " ".join(f"{pause.paused_by}: {pause.reason}".splitlines())
        raise RunStoppedError(Cause.PAUSED, f"Billing was paused by {why}")
