"""Convert SIGINT and SIGTERM to an event, instead of an asynchronous exception."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def trap_stop_signals() -> Iterator[Event]:
    """The first signal sets the event. A second SIGINT kills the process, which is also safe."""
    requested = Event()

    def handle_signal(signal_number: int, _: object) -> None:
        # A supervisor may send SIGTERM twice: to the process, and to its group.
        signal.signal(
            signal_number, signal.SIG_DFL if signal_number == signal.SIGINT else signal.SIG_IGN
        )
        requested.set()

    previous_handlers = {
        signal_number: signal.signal(signal_number, handle_signal)
        for signal_number in _STOP_SIGNALS
    }
    try:
        yield requested
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
