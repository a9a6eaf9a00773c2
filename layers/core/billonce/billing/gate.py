"""Blocks payments while the data has an open incident or its monitor is unavailable."""

import threading
import time
from collections.abc import Sequence
from datetime import timedelta

from billonce.ledger.ledger import Ledger
from billonce.model.alerts import Alert, DataMonitor
from billonce.model.errors import GateUnavailable
from billonce.model.period import Period
from billonce.model.result import Cause, RunStoppedError

# An alert last updated before this window is ignored, unless it has blocked a run.
LOOKBACK = timedelta(days=180)
_MAX_LISTED_ALERTS = 3


class Gate:
    """For one run, and shared by its workers. Once closed, it never reopens."""

    def __init__(
        self, ledger: Ledger, monitor: DataMonitor | None, period: Period, interval_seconds: float
    ) -> None:
        self._ledger = ledger
        self._monitor = monitor
        self._period = period
        self._interval = interval_seconds
        self._query_lock = threading.Lock()
        self._cleared_at = float("-inf")
        self._stop: RunStoppedError | None = None

    def require_clear(self) -> None:
        """Raise `RunStoppedError` unless a recent query found no blocking alert.

        After one interval, one caller queries again while the others continue. After two, all
        block.
        """
        if self._monitor is None:
            return
        age = (now := time.monotonic()) - self._cleared_at
        if age >= self._interval and self._query_lock.acquire(blocking=age >= 2 * self._interval):
            try:
                if self._stop is None and now - self._cleared_at >= self._interval:
                    self._query_monitor(self._monitor)
            finally:
                self._query_lock.release()
        if self._stop:
            raise RunStoppedError(self._stop.cause, self._stop.reason)

    def _query_monitor(self, monitor: DataMonitor) -> None:
        controls = self._ledger.controls
        # The result's age counts from the request, not from the response.
        queried_at = time.monotonic()
        try:
            alerts = monitor.list_alerts(
                self._ledger.clock() - LOOKBACK, controls.get_unresolved_alert_ids()
            )
        except GateUnavailable as error:
            self._stop = RunStoppedError(Cause.GATE_UNAVAILABLE, str(error))
            return
        waived = controls.get_waived_alert_ids() if alerts else set()
        blocking = [alert for alert in alerts if alert.is_open and alert.id not in waived]
        if blocking:
            self._stop = RunStoppedError(Cause.INCIDENT, _describe_alerts(blocking))
        for alert in alerts:
            if alert in blocking or not alert.is_open:
                controls.record_alert(self._period, alert)
        if not blocking:
            self._cleared_at = queried_at


def _describe_alerts(alerts: Sequence[Alert]) -> str:
    # Sorted, so that the same alerts always give the same reason, and so one notice.
    named = [
        f"{alert.title} ({', '.join(filter(None, [alert.id, alert.url]))})"
        for alert in sorted(alerts, key=lambda alert: alert.id)[:_MAX_LISTED_ALERTS]
    ]
    if len(alerts) > len(named):
        named.append(f"{len(alerts) - len(named)} more")
    count = "an open incident" if len(alerts) == 1 else f"{len(alerts)} open incidents"
    return f"Monte Carlo has {count}: {'; '.join(named)}."
