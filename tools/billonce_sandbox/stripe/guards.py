"""Idempotency key storage and rate limiters. The caller holds the lock."""

from collections import OrderedDict, defaultdict, deque
from typing import NamedTuple, Protocol

from billonce_sandbox.stripe.wire import ApiError, Reply, build_400_error, build_key_in_use_error

KEY_TTL_SECONDS = 24 * 3600
MAX_KEY_LENGTH = 255


class _StoredReply(NamedTuple):
    at: float
    fingerprint: int
    reply: Reply


class IdempotencyKeys:
    """Stripe may keep a key for longer than a day. The simulator never does."""

    def __init__(self) -> None:
        self.in_flight: set[str] = set()
        self._stored: OrderedDict[str, _StoredReply] = OrderedDict()

    def is_known(self, key: str, now: float) -> bool:
        return key in self.in_flight or self._find_unexpired(key, now) is not None

    def replay_reply(self, key: str, fingerprint: int, now: float) -> Reply | None:
        """Return the stored reply, or None if `key` is unused."""
        if len(key) > MAX_KEY_LENGTH:
            raise build_400_error(f"An idempotency key holds up to {MAX_KEY_LENGTH} characters.")
        if key in self.in_flight:
            raise build_key_in_use_error()
        if (stored := self._find_unexpired(key, now)) is None:
            return None
        if stored.fingerprint != fingerprint:
            message = "This idempotency key was first used with other parameters or endpoint."
            raise ApiError(400, message, type="idempotency_error")
        return stored.reply._replace(
            headers={**stored.reply.headers, "Idempotent-Replayed": "true"}
        )

    def store_reply(self, key: str, fingerprint: int, now: float, reply: Reply) -> None:
        while self._stored and now - next(iter(self._stored.values())).at >= KEY_TTL_SECONDS:
            self._stored.popitem(last=False)
        self._stored[key] = _StoredReply(now, fingerprint, reply)

    def _find_unexpired(self, key: str, now: float) -> _StoredReply | None:
        stored = self._stored.get(key)
        return stored if stored and now - stored.at < KEY_TTL_SECONDS else None


class Limiter(Protocol):
    """Stripe's algorithm is undocumented. A rejected request does not consume capacity."""

    def try_acquire(self, scope: str, per_second: float | None, now: float) -> bool: ...


class RateLimiter:
    """A token bucket for each scope. A bucket holds one second's requests."""

    def __init__(self) -> None:
        self._buckets: dict[str, tuple[float, float]] = {}

    def try_acquire(self, scope: str, per_second: float | None, now: float) -> bool:
        if per_second is None:
            return True
        capacity = max(per_second, 1)
        tokens, updated_at = self._buckets.get(scope, (capacity, now))
        tokens = min(capacity, tokens + (now - updated_at) * per_second)
        allowed = tokens >= 1
        self._buckets[scope] = (tokens - 1 if allowed else tokens, now)
        return allowed


class SlidingWindow:
    """Allows `int(per_second)` requests per scope in any second. Idle time adds no capacity."""

    def __init__(self) -> None:
        self._allowed_at: dict[str, deque[float]] = defaultdict(deque)

    def try_acquire(self, scope: str, per_second: float | None, now: float) -> bool:
        if per_second is None:
            return True
        # A rate below one a second is one request in a longer window.
        max_requests, seconds = (int(per_second), 1.0) if per_second >= 1 else (1, 1 / per_second)
        times = self._allowed_at[scope]
        while times and now - times[0] >= seconds:
            times.popleft()
        if len(times) >= max_requests:
            return False
        times.append(now)
        return True
