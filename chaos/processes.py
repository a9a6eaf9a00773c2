"""Simulated processes. One runs at a time, and yields only at a boundary, so a seed replays."""

from collections.abc import Callable
from typing import Self

from greenlet import getcurrent, greenlet


class Killed(BaseException):
    """Raised at every boundary that a dead process reaches, so its clean-up has no effect."""


class ProxyKilled(BaseException):
    """Ends one call to the proxy, whose caller lives on."""


class Process:
    def __init__(self, name: str, work: Callable[[], object], period: str | None) -> None:
        self.name = name
        # Set for a billing run, and for nothing else.
        self.period = period
        self.dead = False
        self.in_proxy = False
        # No fault strikes it, though it still takes turns.
        self.is_spared = False
        # The number of turns that it sits out.
        self.frozen_for = 0
        # Only an invocation has one, and a fault can bring it forward.
        self.has_deadline = False
        self.seconds_lost = 0
        self.interrupt: Callable[[], object] | None = None
        self._greenlet = greenlet(work)
        self._greenlet.process = self

    @property
    def has_ended(self) -> bool:
        return bool(self._greenlet.dead)

    def run_until_yield(self) -> None:
        self._greenlet.parent = getcurrent()
        self._greenlet.switch()

    def yield_to_scheduler(self) -> None:
        self._greenlet.parent.switch()


def get_current_process() -> Process | None:
    process: Process | None = getattr(getcurrent(), "process", None)
    return process


class Timer:
    """Stands in for the module `time`, so that only a fault uses up a process's time."""

    @staticmethod
    def monotonic() -> float:
        process = get_current_process()
        return process.seconds_lost if process else 0


class InlineExecutor:
    """Stands in for a run's thread pool, whose threads no seed could order."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def submit(self, task: Callable[..., object], *arguments: object) -> None:
        task(*arguments)
