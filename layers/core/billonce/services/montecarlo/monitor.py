"""The `DataMonitor` for Monte Carlo. It minimizes requests, because the API has a daily quota."""

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from billonce.model.alerts import Alert, BreakerState, FixedIncident
from billonce.model.clock import Clock
from billonce.model.errors import GateUnavailable
from billonce.services.montecarlo.api import ApiSession, Transport
from billonce.services.montecarlo.breakers import evaluate_breaker_jobs
from billonce.services.montecarlo.grouping import LateBreaches
from billonce.services.montecarlo.replies import AlertNode, sanitize_text

# Any other status counts as open, including null and values that Monte Carlo adds later.
RESOLVED = frozenset({"FIXED", "EXPECTED", "NO_ACTION_NEEDED", "FALSE_POSITIVE"})

# The limit is "2 months", and the shortest two months have 59 days.
_WINDOW = timedelta(days=58)
# Monte Carlo's clock may be ahead of ours.
_MAX_CLOCK_SKEW = timedelta(minutes=15)
# An alert may appear in listings some time after its `updatedTime`.
_OVERLAP = timedelta(days=1)
# A muted table gets no alerts and would appear healthy, so its status is fetched again.
_TABLE_CACHE_TTL = timedelta(minutes=5)
_BREACHED_AGAIN = "breached again after it was resolved, so check it and set its status again"


@dataclass(frozen=True)
class WatchConfig:
    """A table is `database:schema.table`. A rule is a uuid, `name` or `namespace:name`."""

    tables: Sequence[str]
    monitor_ids: Sequence[str] = ()
    ignored_types: Sequence[str] = ()
    ignored_priorities: Sequence[str] = ()
    breaker_rules: Sequence[str] = ()
    # No alerts older than this are asked for, in case Monte Carlo refuses to list them.
    lookback: timedelta | None = None


@dataclass(frozen=True)
class _CheckSnapshot:
    """The range that the last complete check covered, and the alerts that were then open."""

    since: datetime
    at: datetime
    mcons: Sequence[str]
    open_ids: frozenset[str]


class MonteCarlo:
    """A `DataMonitor` for one run. After the first check, one with no alerts takes one request."""

    def __init__(self, graphql: Transport, watch: WatchConfig, clock: Clock) -> None:
        self._graphql = graphql
        self._watch = watch
        self._clock = clock
        self._ignored_types = {name.upper() for name in watch.ignored_types}
        self._ignored_priorities = {name.upper() for name in watch.ignored_priorities}
        self._late_breaches = LateBreaches(watch.tables, watch.monitor_ids)
        self._lock = threading.Lock()
        self._tables: tuple[datetime, list[str]] | None = None
        self._last: _CheckSnapshot | None = None

    def list_alerts(self, since: datetime, remembered: Collection[str]) -> list[Alert]:
        """Also tracks each alert that this instance has seen open, until it is resolved."""
        if not (self._watch.tables or self._watch.monitor_ids or self._watch.breaker_rules):
            raise GateUnavailable("Nothing is watched in Monte Carlo. Set BILLONCE_WATCHED_TABLES.")
        with self._lock:
            check, now = ApiSession(self._graphql), self._clock()
            if self._watch.lookback:
                since = max(since, now - self._watch.lookback)
            mcons = self._resolve_watched_mcons(check, now)
            nodes = self._fetch_updated_alerts(
                check, self._compute_window_start(since, now, mcons), now, mcons
            )
            followed = {*remembered, *(self._last.open_ids if self._last else ())}
            nodes |= check.fetch_alerts_by_id(sorted(followed - nodes.keys()))
            alerts = self._evaluate_alerts(check, nodes, followed, remembered, now)
            alerts += [
                _build_missing_alert(alert_id, now) for alert_id in sorted(followed - nodes.keys())
            ]
            open_ids = frozenset(alert.id for alert in alerts if alert.is_open)
            self._last = _CheckSnapshot(since, now, mcons, open_ids)
        return [alert for alert in alerts if alert.is_open or alert.id in remembered]

    def list_fixed_incidents(
        self, fixed_after: datetime, created_by: datetime
    ) -> list[FixedIncident]:
        """Only `FIXED` counts: the other resolved statuses say that the data did not change."""
        with self._lock:
            check, now = ApiSession(self._graphql), self._clock()
            since = fixed_after
            if self._watch.lookback:
                since = max(since, now - self._watch.lookback)
            nodes = self._fetch_updated_alerts(
                check, since, now, self._resolve_watched_mcons(check, now)
            )
        incidents = [
            FixedIncident(node.id, created_at, _get_resolution_time(check, node))
            for node in nodes.values()
            if node.status == "FIXED"
            and self._is_relevant(node)
            and (created_at := node.created_time or fixed_after) <= created_by
        ]
        return [incident for incident in incidents if incident.fixed_at > fixed_after]

    def resolve_table(self, name: str) -> str:
        """The MCON of a table on which Monte Carlo would raise an alert."""
        return _resolve_mcon(ApiSession(self._graphql), name)

    def start_breakers(self) -> list[str]:
        check = ApiSession(self._graphql)
        job_ids = []
        for rule in self._watch.breaker_rules:
            try:
                job_ids += check.start_breaker(rule)
            except GateUnavailable as error:
                raise GateUnavailable(
                    f"The circuit breaker {sanitize_text(rule)} did not start. {error}"
                ) from None
        return job_ids

    def get_breaker_state(self, job_ids: Sequence[str]) -> BreakerState:
        if job_ids:
            return evaluate_breaker_jobs(
                job_ids, ApiSession(self._graphql).fetch_breaker_jobs(job_ids)
            )
        if self._watch.breaker_rules:
            return BreakerState("error", "no job was started")
        return BreakerState("passed")

    def _resolve_watched_mcons(self, check: ApiSession, now: datetime) -> list[str]:
        if self._tables is None or abs(now - self._tables[0]) >= _TABLE_CACHE_TTL:
            self._tables = now, [_resolve_mcon(check, name) for name in self._watch.tables]
        return self._tables[1]

    def _compute_window_start(
        self, since: datetime, now: datetime, mcons: Sequence[str]
    ) -> datetime:
        last = self._last
        if last and last.since <= since and last.mcons == mcons:
            since = max(since, min(last.at, now) - _OVERLAP)
        return min(since, now)

    def _fetch_updated_alerts(
        self, check: ApiSession, start: datetime, now: datetime, mcons: Sequence[str]
    ) -> dict[str, AlertNode]:
        # One filter with both would select only the alerts that match both.
        selections = {"tableMcons": mcons, "monitorIds": self._watch.monitor_ids}
        nodes: dict[str, AlertNode] = {}
        for after, before in _split_into_windows(start, now + _MAX_CLOCK_SKEW):
            try:
                nodes |= {
                    node.id: node
                    for field, values in selections.items()
                    if values
                    for node in check.list_updated_alerts(after, before, {field: list(values)})
                }
            except GateUnavailable as error:
                if now - after <= _WINDOW:
                    raise
                raise GateUnavailable(
                    f"Alerts up to {(now - after).days} days old could not be listed. {error}"
                ) from None
        return nodes

    def _evaluate_alerts(
        self,
        check: ApiSession,
        nodes: Mapping[str, AlertNode],
        followed: Collection[str],
        remembered: Collection[str],
        now: datetime,
    ) -> list[Alert]:
        # Events cost requests, so those of an old alert are read only if it has blocked a run.
        resolved = [
            node
            for alert_id, node in nodes.items()
            if node.status in RESOLVED
            and self._is_relevant(node)
            and (alert_id in followed or now - node.updated_time <= _WINDOW)
        ]
        late = self._late_breaches.find_alert_ids(check, resolved)
        alerts = []
        for alert_id, node in nodes.items():
            title, is_open = (
                sanitize_text(node.title),
                node.status not in RESOLVED and self._is_relevant(node),
            )
            if node.id in late:
                title, is_open = f"{title}: {_BREACHED_AGAIN}", True
            updated_at = node.updated_time
            if alert_id in remembered and not is_open:
                updated_at = _get_resolution_time(check, node)
            alerts.append(Alert(alert_id, title, node.url, is_open, updated_at))
        return alerts

    def _is_relevant(self, node: AlertNode) -> bool:
        return not (node.type in self._ignored_types or node.priority in self._ignored_priorities)


def _get_resolution_time(check: ApiSession, node: AlertNode) -> datetime:
    """A comment also changes `updated_time`, so that is only an upper bound."""
    return max(check.list_status_change_times(node.id), default=node.updated_time)


def _split_into_windows(start: datetime, end: datetime) -> Iterator[tuple[datetime, datetime]]:
    """Yield oldest first, so an alert that is updated concurrently moves to an unread window."""
    while start < end:
        yield start, min(start + _WINDOW, end)
        start += _WINDOW


def _build_missing_alert(alert_id: str, now: datetime) -> Alert:
    return Alert(alert_id, "This alert can no longer be found in Monte Carlo", None, True, now)


def _resolve_mcon(check: ApiSession, name: str) -> str:
    match check.find_tables(name.lower()):
        case []:
            cause = "is unknown to Monte Carlo. Name it as database:schema.table"
        case [table] if not table.is_monitored:
            cause = "is not monitored in Monte Carlo, so it gets no alerts. Turn monitoring on"
        case [table] if table.is_muted:
            cause = "is muted in Monte Carlo, so it gets no alerts. Unmute it"
        case [table] if event_types := sanitize_text(", ".join(table.muted_data_event_types)):
            cause = f"is muted in Monte Carlo for {event_types}. Unmute those event types"
        case [table]:
            return table.mcon
        case _:
            cause = "is ambiguous: several warehouses have it. Watch its monitors by id instead"
    raise GateUnavailable(f"The watched table {sanitize_text(name)} {cause}.")
