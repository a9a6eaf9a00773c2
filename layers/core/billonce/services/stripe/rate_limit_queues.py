"""Queues that keep requests within Stripe's rate limits: one per endpoint, one for the account.

Each has an `AdaptiveRateLimiter`, which adds no delay until a 429 names that limit.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from billonce.services.stripe.adaptive_rate_limiter import AdaptiveRateLimiter

# Stripe's values of `Stripe-Rate-Limited-Reason` for these two.
ENDPOINT_RATE, ACCOUNT_RATE = "endpoint-rate", "global-rate"
# The maximum, which an invoice needs.
_REQUESTS_PER_PAYMENT = 6
# The proxy adds requests of its own to the account's, which in a burst would pile up.
_ENDPOINT_CATCH_UP, _ACCOUNT_CATCH_UP = 3, 1.2
# A 429 frees a slot in the window, so waiting requests poll at this interval.
_POLL_SECONDS = 0.02
# A sleep overshoots by more than this.
_MIN_SLEEP_SECONDS = 0.0001
# A backlog of this duration saturates an endpoint. A longer one would only delay cancellation.
_MAX_QUEUE_SECONDS = 0.75


class Permit(NamedTuple):
    endpoint: str
    sent_at: float
    has_waited: bool


@dataclass
class _Queue:
    limit: AdaptiveRateLimiter
    head: threading.Lock = field(default_factory=threading.Lock)
    length: int = 0


class RateLimitQueues:
    """Thread-safe. `per_second` is the rate at which payments may start."""

    def __init__(
        self, per_second: float, clock: Callable[[], float], sleep: Callable[[float], object]
    ) -> None:
        self._per_second = per_second
        self._clock = clock
        self._sleep = sleep
        self._lock = threading.Lock()
        self._account = _Queue(
            AdaptiveRateLimiter(_REQUESTS_PER_PAYMENT * per_second, _ACCOUNT_CATCH_UP)
        )
        self._endpoints: dict[str, _Queue] = {}

    def acquire_permit(self, endpoint: str) -> Permit:
        """Block until a request to this endpoint may be sent."""
        with self._lock:
            if endpoint not in self._endpoints:
                self._endpoints[endpoint] = _Queue(
                    AdaptiveRateLimiter(self._per_second, _ENDPOINT_CATCH_UP)
                )
            queue = self._endpoints[endpoint]
            if not (
                queue.length or self._compute_delay(queue) or self._compute_delay(self._account)
            ):
                return Permit(endpoint, self._record_request(queue), has_waited=False)
            queue.length += 1
        try:
            with queue.head:
                self._wait_for_limiter(queue)
                with self._account.head:
                    self._wait_for_limiter(self._account)
                    with self._lock:
                        return Permit(endpoint, self._record_request(queue), has_waited=True)
        finally:
            with self._lock:
                queue.length -= 1

    def record_rejection(self, permit: Permit, reason: str | None) -> bool:
        """Return False, recording nothing, unless `reason` is `ENDPOINT_RATE` or `ACCOUNT_RATE`."""
        queues = {ENDPOINT_RATE: self._endpoints[permit.endpoint], ACCOUNT_RATE: self._account}
        if reason not in queues:
            return False
        with self._lock:
            queues[reason].limit.record_rejection(permit.sent_at, self._clock())
        return True

    def wait_for_capacity(self) -> None:
        """Block while any queue's backlog exceeds `_MAX_QUEUE_SECONDS`."""
        while self._is_saturated():
            self._sleep(_POLL_SECONDS)

    def _is_saturated(self) -> bool:
        with self._lock:
            queues = self._endpoints.values()
            waiting = [(each.length, each.limit) for each in queues]
            waiting.append((sum(each.length for each in queues), self._account.limit))
            return any(count > _MAX_QUEUE_SECONDS * limit.rate for count, limit in waiting)

    def _wait_for_limiter(self, queue: _Queue) -> None:
        while True:
            with self._lock:
                delay = self._compute_delay(queue)
            if not delay:
                return
            self._sleep(min(delay, _POLL_SECONDS))

    def _compute_delay(self, queue: _Queue) -> float:
        delay = queue.limit.compute_delay(self._clock())
        return delay if delay >= _MIN_SLEEP_SECONDS else 0

    def _record_request(self, queue: _Queue) -> float:
        now = self._clock()
        queue.limit.record_request(now)
        self._account.limit.record_request(now)
        return now
