"""A fake clock that advances only when the caller sets it."""

from datetime import datetime, timedelta


class SettableClock:
    def __init__(self, now: datetime) -> None:
        self.now = now

    def __call__(self) -> datetime:
        return self.now

    def advance(self, **duration: float) -> None:
        """Add `timedelta(**duration)` to `now`."""
        self.now += timedelta(**duration)
