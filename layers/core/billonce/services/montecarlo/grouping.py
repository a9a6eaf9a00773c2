"""Breaches that joined an alert after it was resolved, which its status does not show.

By default, a table monitor adds a schema's breaches to one alert for five hours, whatever its
status. The alert's own times cannot reveal that, as a comment also updates it. Its events can.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from billonce.services.montecarlo.api import ApiSession
from billonce.services.montecarlo.replies import AlertNode

# An alert's initial breaches may be stored just after the alert. Those need no timeline query.
_CREATION_GRACE_PERIOD = timedelta(seconds=10)


class LateBreaches:
    """It costs a request for each table or monitor, and one for each alert that breached again."""

    def __init__(self, tables: Sequence[str], monitor_ids: Sequence[str]) -> None:
        # The tables of one alert share a schema, and only the watched ones count.
        self._selections = [{"table": name.lower()} for name in tables]
        self._selections += [{"monitor": monitor_id} for monitor_id in monitor_ids]
        self._status_set_at: dict[str, datetime] = {}

    def find_alert_ids(self, check: ApiSession, resolved: Sequence[AlertNode]) -> set[str]:
        """The ids of the alerts with a breach that is newer than their last change of status."""
        opened = {node.id: node.created_time for node in resolved if node.created_time}
        return {
            alert_id
            for alert_id, breached_at in self._fetch_last_breach_times(check, opened).items()
            if self._is_after_status(check, alert_id, breached_at)
        }

    def _fetch_last_breach_times(
        self, check: ApiSession, opened: Mapping[str, datetime]
    ) -> dict[str, datetime]:
        last: dict[str, datetime] = {}
        for selection in self._selections if opened else ():
            for event in check.list_breaches(min(opened.values()), **selection):
                # Whoever merged an alert into a resolved one has seen its breaches.
                if event.alert is None or event.alert.id not in opened or event.is_merged:
                    continue
                alert_id = event.alert.id
                if event.created_time > last.get(
                    alert_id, opened[alert_id] + _CREATION_GRACE_PERIOD
                ):
                    last[alert_id] = event.created_time
        return last

    def _is_after_status(self, check: ApiSession, alert_id: str, breached_at: datetime) -> bool:
        status_set_at = self._status_set_at.get(alert_id)
        if status_set_at is None or status_set_at < breached_at:
            # With no change of status on record, nothing shows that the resolution is outdated.
            status_set_at = max(check.list_status_change_times(alert_id), default=breached_at)
            self._status_set_at[alert_id] = status_set_at
        return status_set_at < breached_at
