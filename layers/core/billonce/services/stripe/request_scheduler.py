"""Schedules the attempts of one request."""

from collections.abc import Sequence

from billonce.model.vault import BUSY_CODE
from billonce.services.stripe.failures import Kind, StripeFailure
from billonce.services.stripe.pacer import Pace, Pacer
from billonce.services.stripe.rate_limit_queues import Permit


class RequestScheduler:
    """Only a `Pacer` has rate-limit queues. Any other `Pace` only gets `slow_down` calls."""

    def __init__(self, pace: Pace, method: str, route: Sequence[str]) -> None:
        self._pace = pace
        self._limits = pace.limits if isinstance(pace, Pacer) else None
        # The second part of a route is an object's id.
        self._endpoint = " ".join([method, *(p if n != 1 else "*" for n, p in enumerate(route))])
        self._permit: Permit | None = None
        self._failure_count = 0
        self._was_rate_limited = False

    @property
    def is_delay_enough(self) -> bool:
        """After one rate-limit rejection, the wait for a permit replaces the backoff."""
        return self._was_rate_limited and self._failure_count == 1

    def wait_for_permit(self) -> bool:
        """Block until the next attempt may be sent. Return True if a rate limit delayed it."""
        if self._failure_count and not self._was_rate_limited:
            self._pace.wait()
        self._permit = self._limits.acquire_permit(self._endpoint) if self._limits else None
        return self._permit is not None and self._permit.has_waited

    def record_failure(self, failure: StripeFailure) -> None:
        self._failure_count += 1
        self._was_rate_limited = False
        # A wait for a free invoke, as in a cold start, says nothing about the rate.
        if failure.kind is not Kind.RATE_LIMITED or failure.code == BUSY_CODE:
            return
        if self._limits and self._permit:
            self._was_rate_limited = self._limits.record_rejection(self._permit, failure.limiter)
        if not self._was_rate_limited:
            self._pace.slow_down()
