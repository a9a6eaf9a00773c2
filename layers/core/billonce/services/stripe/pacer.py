"""Spaces payments and list pages evenly, at or below the configured rate.

A 429 that names an endpoint's or the account's rate limit goes to `rate_limit_queues`, which then
applies backpressure to new payments. Any other 429, such as Lambda's, lowers the rate here.
"""

import threading
import time
from collections.abc import Callable
from typing import Protocol

from billonce.services.stripe.rate_limit_queues import RateLimitQueues

# A thread that wakes late may catch up by this much, so that jitter does not lower the rate.
_SLACK_SECONDS = 0.2
# One overload causes many 429s, and must cause only one decrease.
_DECREASE_INTERVAL_SECONDS = 0.5
_MAX_DECREASE_FACTOR, _MIN_DECREASE_FACTOR = 0.93, 0.5
_RECOVERY_PER_SECOND = 1.015
# After this long with no 429, the cause is assumed to be another client's burst.
_FAST_RECOVERY_AFTER_SECONDS = 15
_FAST_RECOVERY_PER_SECOND = 1.2
_MIN_RATE = 1.0


class Pace(Protocol):
    def wait(self) -> None:
        """Block until the next payment, list page or resend may start."""

    def slow_down(self) -> None:
        """Report a 429, from Stripe or the proxy, that `RateLimitQueues` did not handle."""


class Pacer:
    """Thread-safe."""

    def __init__(
        self,
        per_second: float,
        *,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], object] = time.sleep,
    ) -> None:
        self._clock = clock
        self._sleep = sleep
        self.limits = RateLimitQueues(per_second, clock, sleep)
        self._ceiling = self._rate = per_second
        self._slot_lock = threading.Lock()
        self._rate_lock = threading.Lock()
        self._next_slot = self._adjusted_at = clock()
        self._decreased_at = float("-inf")
        self._started = self._refused = 0

    @property
    def rate(self) -> float:
        return self._rate

    def wait(self) -> None:
        # Only one thread holds a slot at a time, so a rate decrease takes effect immediately.
        with self._slot_lock:
            self.limits.wait_for_capacity()
            now = self._clock()
            slot = max(self._next_slot, now - _SLACK_SECONDS)
            if slot > now:
                self._sleep(slot - now)
            self._next_slot = slot + 1 / self._increase_rate(now)

    def slow_down(self) -> None:
        with self._rate_lock:
            now = self._clock()
            self._refused += 1
            if now - self._decreased_at < _DECREASE_INTERVAL_SECONDS:
                return
            accepted_share = 1 - self._refused / max(self._started, 1)
            factor = min(_MAX_DECREASE_FACTOR, max(_MIN_DECREASE_FACTOR, accepted_share))
            self._rate = max(self._rate * factor, min(_MIN_RATE, self._ceiling))
            self._decreased_at = now
            self._started = self._refused = 0

    def _increase_rate(self, now: float) -> float:
        with self._rate_lock:
            is_fast_recovery = now - self._decreased_at > _FAST_RECOVERY_AFTER_SECONDS
            growth = _FAST_RECOVERY_PER_SECOND if is_fast_recovery else _RECOVERY_PER_SECOND
            elapsed = min(now - self._adjusted_at, _FAST_RECOVERY_AFTER_SECONDS)
            self._rate = min(self._ceiling, self._rate * growth**elapsed)
            self._adjusted_at = now
            self._started += 1
            return self._rate
