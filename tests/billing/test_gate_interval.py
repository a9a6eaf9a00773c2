"""How long other workers go on while one waits for Monte Carlo's answer."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import pytest

from billonce.billing.gate import Gate
from billonce.model.errors import GateUnavailable
from billonce.model.period import Period
from billonce.model.result import RunStoppedError


@pytest.mark.parametrize(("seconds", "is_stopped"), [(29, False), (30, True)])
def test_an_answer_is_trusted_for_under_two_intervals(
    environment, monkeypatch, seconds, is_stopped
):
    time = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("billonce.billing.gate.time", time)
    monitor = SimpleNamespace(list_alerts=lambda *_: [])
    asked, may_answer = threading.Event(), threading.Event()

    def fail_slowly(*_):
        asked.set()
        may_answer.wait(60)
        raise GateUnavailable("Monte Carlo did not answer.")

    with environment.open_app() as app, ThreadPoolExecutor() as workers:
        gate = Gate(app.billing.ledger, monitor, Period(2026, 11), interval_seconds=15)
        gate.require_clear()
        time.monotonic, monitor.list_alerts = lambda: seconds, fail_slowly
        asking = workers.submit(gate.require_clear)
        assert asked.wait(60)
        other = workers.submit(gate.require_clear)
        wait([other], timeout=0.2 if is_stopped else 60)
        may_answer.set()
        assert isinstance(asking.exception(), RunStoppedError)
        assert isinstance(other.exception(), RunStoppedError) is is_stopped
