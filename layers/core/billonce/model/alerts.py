"""The gate's interface to the data observability service."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Protocol


@dataclass(frozen=True)
class Alert:
    id: str
    title: str
    url: str | None
    is_open: bool
    # For a resolved alert, this is its last status change, if the monitor has recorded one.
    updated_at: datetime


@dataclass(frozen=True)
class FixedIncident:
    """An alert whose resolution says that the data was wrong, and has been repaired."""

    alert_id: str
    created_at: datetime
    fixed_at: datetime


@dataclass(frozen=True)
class BreakerState:
    outcome: Literal["waiting", "passed", "breached", "error"]
    detail: str = ""


class DataMonitor(Protocol):
    """Every method raises `GateUnavailable` when it cannot return a complete result."""

    def list_alerts(self, since: datetime, remembered: Collection[str]) -> list[Alert]:
        """Return open alerts on the monitored data updated since `since`, plus `remembered`.

        Each id in `remembered` is fetched and returned under that id, open or not. An alert that
        breached again after it was resolved is open.
        """

    def list_fixed_incidents(
        self, fixed_after: datetime, created_by: datetime
    ) -> list[FixedIncident]:
        """Return the incidents on the watched data within both bounds."""

    def start_breakers(self) -> list[str]:
        """Run the configured circuit-breaker rules, and return the ids of those rule runs."""

    def get_breaker_state(self, job_ids: Sequence[str]) -> BreakerState: ...
