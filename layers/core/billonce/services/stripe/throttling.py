"""Counts throttled calls by cause, for the run's warnings. It adds no delay."""

import logging
import threading
from collections import Counter

from billonce.model.vault import BUSY_CODE, THROTTLED_CODE
from billonce.services.stripe.failures import Kind, StripeFailure

logger = logging.getLogger(__name__)

# `AdaptiveRateLimiter` finds Stripe's limits by reaching them, so a few 429s are normal.
_MIN_WARNING_RATIO = 0.01
_MIN_WARNING_COUNT = 10

_SLOWED = "The run was slowed."
_LAMBDA = (
    "Lambda throttled the proxy",
    "Raise the account's concurrency quota or ProxyConcurrency, or set ProxyAccess to private.",
)
_DATABASE = (
    "The proxy was unavailable",
    "It may lack a database connection, or billing the right to invoke it: run `billonce doctor`.",
)
_BUSY = ("No invoke of the proxy was free", "Stripe was slow, or the proxy was slow to start.")
_STRIPE = ("Stripe's rate limit was reached", "Lower the rate, or ask Stripe for a higher limit.")


class ThrottlingStats:
    """Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sent = 0
        self._refused: Counter[tuple[str, str]] = Counter()

    def record_call(self) -> None:
        with self._lock:
            self._sent += 1

    def record_failure(self, failure: StripeFailure) -> None:
        if source := _classify_throttling(failure):
            with self._lock:
                self._refused[source] += 1
                should_log = self._refused[source] == _MIN_WARNING_COUNT
            if should_log:
                # Log now: the run's result may not be available for 15 minutes.
                logger.warning("The run is being slowed. %s. %s", *source)

    def format_warnings(self) -> list[str]:
        return [
            f"{_SLOWED} {cause} for {count:,} of {self._sent:,} calls. {remedy}"
            for (cause, remedy), count in self._refused.most_common()
            if count >= max(_MIN_WARNING_COUNT, _MIN_WARNING_RATIO * self._sent)
        ]


def is_throttling_warning(warning: str) -> bool:
    return warning.startswith(_SLOWED)


def _classify_throttling(failure: StripeFailure) -> tuple[str, str] | None:
    if failure.kind is Kind.VAULT_DOWN:
        return _DATABASE
    if failure.kind is not Kind.RATE_LIMITED:
        return None
    # A Function URL's own 429 has no error in Stripe's shape.
    if failure.code == THROTTLED_CODE or not failure.error:
        return _LAMBDA
    return _BUSY if failure.code == BUSY_CODE else _STRIPE
