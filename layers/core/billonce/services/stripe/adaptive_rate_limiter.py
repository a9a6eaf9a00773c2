"""Estimates one Stripe rate limit from its 429s. `rate_limit_queues` does the blocking.

Stripe does not document its burst size, so this assumes a strict sliding window: at a rate of 24.6,
a request waits until the 25th before it is 25 / 24.6 seconds old. The extra 16 ms absorb network
jitter. Unlike even spacing, this loses no capacity to a late or rejected request.
"""

import math
from bisect import bisect_left
from collections import deque

# On a 429, the peak rate is measured over this window before the rejected request was sent.
_SAMPLE_WINDOW_SECONDS = 1.5
# With a private proxy, a 429 arrives only when the slowest call of its invoke completes.
_HISTORY_SECONDS = 120
# One overload causes many 429s, and must cause only one decrease.
_DECREASE_INTERVAL_SECONDS = 0.3
# A rate well above the accepted peak drops to just below it, but by half at most: the endpoint may
# only have been idle.
_FIRST_MARGIN, _MAX_DECREASE = 0.01, 0.5
# Most 429s are for a request that arrived slightly early, and need only a small decrease.
_MIN_DECREASE = 0.005
# Sustained 429s mean that the rate itself is too high, so each decrease doubles.
_OVERLOAD_SECONDS = 0.6
_MAX_STEP = 0.04
# Recovery starts slowly, and accelerates once the 429 seems due to another client's burst.
_FIRST_RECOVERY_PER_SECOND, _MAX_RECOVERY_PER_SECOND = 0.0007, 0.2
_RECOVERY_DOUBLES_SECONDS = 3
_MIN_RATE = 1.0


class AdaptiveRateLimiter:
    """Adds no delay until the first 429. Not thread-safe: the caller locks and passes `now`."""

    def __init__(self, ceiling: float, catch_up: float) -> None:
        """Queued requests are released at up to `catch_up` times the rate, not in a burst."""
        self._catch_up = catch_up
        self._ceiling = self._rate = self._decreased_to = ceiling
        # Send times of recent requests, excluding those that this limit rejected.
        self._sent: deque[float] = deque()
        self._refused_at: float | None = None
        self._decrease = _MIN_DECREASE
        self._decreased_at = self._adjusted_at = self._not_before = -math.inf

    @property
    def rate(self) -> float:
        return self._rate

    def compute_delay(self, now: float) -> float:
        """Seconds until the next request may be sent."""
        if self._refused_at is None:
            return 0
        ready_at, window_size = self._not_before, math.ceil(self._rate)
        if len(self._sent) >= window_size:
            ready_at = max(ready_at, self._sent[-window_size] + window_size / self._rate)
        return max(0, ready_at - now)

    def record_request(self, now: float) -> None:
        self._sent.append(now)
        while len(self._sent) > 2 and self._sent[0] < now - _HISTORY_SECONDS:
            self._sent.popleft()
        if self._refused_at is not None:
            self._increase_rate(now, seconds_since_429=now - self._refused_at)
            self._not_before = now + 1 / (self._catch_up * self._rate)

    def record_rejection(self, sent_at: float, now: float) -> None:
        if sent_at in self._sent:
            self._sent.remove(sent_at)
        if now - self._decreased_at >= _DECREASE_INTERVAL_SECONDS:
            self._decrease_rate(self._compute_peak_rate(sent_at), now)
        self._refused_at = self._adjusted_at = now
        self._not_before = now + 1 / self._rate

    def _decrease_rate(self, allowed: int, now: float) -> None:
        if self._rate > allowed + 0.5:
            rate, self._decrease = allowed * (1 - _FIRST_MARGIN), _MIN_DECREASE
        else:
            is_sustained = now - self._decreased_at < _OVERLOAD_SECONDS
            # A token bucket hides too high a rate for a while, so half of a recovery is undone.
            undone = (1 - self._decreased_to / self._rate) / 2
            self._decrease = min(
                max(2 * self._decrease if is_sustained else _MIN_DECREASE, undone), _MAX_STEP
            )
            rate = self._rate * (1 - self._decrease)
        self._rate = max(rate, self._rate * (1 - _MAX_DECREASE), min(_MIN_RATE, self._ceiling))
        self._decreased_at, self._decreased_to = now, self._rate

    def _compute_peak_rate(self, until: float) -> int:
        """Return the most requests accepted in one second of the sample window before `until`."""
        times = [each for each in self._sent if until - _SAMPLE_WINDOW_SECONDS <= each <= until]
        counts = (bisect_left(times, each + 1) - index for index, each in enumerate(times))
        return max(counts, default=0)

    def _increase_rate(self, now: float, seconds_since_429: float) -> None:
        doublings = min(seconds_since_429 / _RECOVERY_DOUBLES_SECONDS, 16)
        growth = min(_FIRST_RECOVERY_PER_SECOND * 2**doublings, _MAX_RECOVERY_PER_SECOND)
        self._rate = min(self._ceiling, self._rate * (1 + growth * (now - self._adjusted_at)))
        self._adjusted_at = now
