"""The state of a simulated account, and its GraphQL resolvers."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID, uuid4

from graphql import GraphQLError

from billonce.model.clock import Clock

# The documented maximum is "2 months". This is the shortest such range.
MAX_TIME_RANGE = timedelta(days=59)
MAX_PAGE_SIZE = 100
# By default, a table monitor adds a schema's breaches to one alert for this long.
GROUPING_WINDOW = timedelta(hours=5)
BREACH = "SIZE_DIFF"

Json = dict[str, Any]


@dataclass
class Table:
    name: str
    mcon: str
    monitored: bool = True
    muted: bool = False
    muted_event_types: Sequence[str] = ()

    @property
    def suppresses_breaches(self) -> bool:
        return self.muted or BREACH in self.muted_event_types

    @property
    def schema(self) -> str:
        return self.name.rpartition(".")[0]


@dataclass
class StoredAlert:
    id: str
    title: str
    type: str
    priority: str | None
    mcons: set[str]
    monitor_ids: set[str]
    created: datetime
    updated: datetime
    status: str | None = None
    merged_into: str | None = None

    def render_node(self) -> Json:
        if self.merged_into:
            return {
                "__typename": "MergedAlert",
                "id": self.id,
                "mergedIntoAlertId": self.merged_into,
            }
        return {
            "__typename": "Alert",
            "id": self.id,
            "title": self.title,
            "url": f"https://montecarlo.example/alerts/{self.id}",
            "status": self.status,
            "type": self.type,
            "priority": self.priority,
            "createdTime": self.created.isoformat(),
            "updatedTime": self.updated.isoformat(),
        }


@dataclass
class Event:
    """A breach, or an entry in an alert's timeline."""

    type: str
    alert: StoredAlert
    created: datetime
    table: str | None = None
    monitor_id: str | None = None
    merged: bool = False

    def render_node(self) -> Json:
        return {
            "eventType": self.type,
            "createdTime": self.created.isoformat(),
            "isMerged": self.merged,
            "alert": self.alert.render_node(),
        }


@dataclass(frozen=True)
class Rule:
    uuid: str
    breaches: int
    seconds: float
    error: str | None


@dataclass(frozen=True)
class Job:
    """A rule execution. `rule` is a snapshot from its start, so later changes do not affect it."""

    id: str
    rule: Rule
    started: datetime

    def render_node(self, now: datetime) -> Json:
        log: list[Json] = [{"stage": "registered"}]
        if now < self.started + timedelta(seconds=self.rule.seconds):
            status = "EXECUTING_START"
        elif self.rule.error:
            status = "HAS_ERROR"
            log.append({"payload": {"error": self.rule.error}})
        else:
            status = "PROCESSING_COMPLETE"
            log.append({"payload": {"breach_count": self.rule.breaches}})
        return {"jobExecutionUuid": self.id, "status": status, "log": json.dumps(log)}


class Account:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.tables: list[Table] = []
        self.alerts: dict[str, StoredAlert] = {}
        self.events: list[Event] = []
        self.history: timedelta | None = None
        self.rules: dict[tuple[str | None, str], Rule] = {}
        self.jobs: dict[str, Job] = {}

    def get_resolvers(self) -> dict[str, Callable[..., Any]]:
        return {
            "getAlerts": self._get_alerts,
            "getAlert": self._get_alert,
            "getEvents": self._get_events,
            "getTables": self._get_tables,
            "triggerCircuitBreakerRuleV2": self._trigger_rule,
            "getCircuitBreakerRuleStateV2": self._get_jobs,
        }

    def _get_alerts(self, _: object, **arguments: Any) -> Json:
        if not any(arguments.get(name) for name in ("createdTime", "updatedTime", "ids")):
            raise GraphQLError("One of createdTime, updatedTime or ids is required.")
        alerts = [alert for alert in self.alerts.values() if not alert.merged_into]
        for argument, field in (("createdTime", "created"), ("updatedTime", "updated")):
            if arguments.get(argument):
                after, before = _parse_time_range(arguments[argument])
                if self.history and after < self.clock() - self.history:
                    raise GraphQLError("The time range starts too long ago.")
                alerts = [alert for alert in alerts if after <= getattr(alert, field) < before]
        if ids := _normalize_uuids(arguments.get("ids") or ()):
            alerts = [alert for alert in alerts if alert.id in ids]
        include = (arguments.get("filter") or {}).get("include") or {}
        if mcons := set(include.get("tableMcons") or ()):
            alerts = [alert for alert in alerts if alert.mcons & mcons]
        if monitor_ids := _normalize_uuids(include.get("monitorIds") or ()):
            alerts = [alert for alert in alerts if alert.monitor_ids & monitor_ids]
        return _build_page(alerts[::-1], arguments.get("first"), arguments.get("after"))

    def _get_alert(self, _: object, id: str) -> Json | None:
        alert = self.alerts.get(str(UUID(id)))
        return alert.render_node() if alert else None

    def _get_events(self, _: object, **arguments: Any) -> Json:
        start = arguments.get("startTime")
        events = [
            event
            for event in self.events
            if arguments.get("fullTableId") in (None, event.table)
            and arguments.get("monitorId") in (None, event.monitor_id)
            and arguments.get("alertId") in (None, event.alert.id)
            and (start is None or event.created > datetime.fromisoformat(start))
            and arguments.get(
                "includeAnomalyEvents" if event.type == BREACH else "includeTimelineEvents", True
            )
        ]
        return _build_page(events, arguments.get("first"), arguments.get("after"))

    def _get_tables(self, _: object, **arguments: Any) -> Json:
        nodes = [
            {
                "mcon": table.mcon,
                "fullTableId": table.name,
                "isMonitored": table.monitored,
                "isMuted": table.muted,
                "mutedEventTypes": list(table.muted_event_types) or None,
            }
            for table in self.tables
            if arguments.get("fullTableId") in (None, table.name) and not arguments.get("isDeleted")
        ]
        return {"edges": [{"node": node} for node in nodes[: arguments.get("first")]]}

    def _trigger_rule(self, _: object, **arguments: Any) -> Json:
        rules = [
            rule
            for (namespace, name), rule in self.rules.items()
            if rule.uuid == arguments.get("ruleUuid")
            or (
                name == arguments.get("ruleName")
                and arguments.get("namespace") in (None, namespace)
            )
        ]
        if len(rules) != 1:
            raise GraphQLError("Several rules match." if rules else "Rule not found.")
        job = Job(str(uuid4()), rules[0], self.clock())
        self.jobs[job.id] = job
        return {"jobExecutionUuids": [job.id]}

    def _get_jobs(self, _: object, **arguments: Any) -> list[Json]:
        ids = sorted(_normalize_uuids(arguments["jobExecutionUuids"]) & self.jobs.keys())
        return [self.jobs[job_id].render_node(self.clock()) for job_id in ids]


def _normalize_uuids(values: Sequence[str]) -> set[str]:
    return {str(UUID(value)) for value in values}


def _parse_time_range(bounds: Mapping[str, str]) -> tuple[datetime, datetime]:
    after, before = (datetime.fromisoformat(bounds[end]) for end in ("after", "before"))
    if not timedelta(0) < before - after <= MAX_TIME_RANGE:
        raise GraphQLError("A time range must run forwards, and span 2 months at most.")
    return after, before


def _build_page(
    items: Sequence[StoredAlert | Event], first: int | None, cursor: str | None
) -> Json:
    if first is not None and not 0 < first <= MAX_PAGE_SIZE:
        raise GraphQLError(f"`first` must be from 1 to {MAX_PAGE_SIZE}.")
    start = int(cursor or 0)
    end = start + (first or MAX_PAGE_SIZE)
    edges = [{"node": item.render_node()} for item in items[start:end]]
    return {
        "edges": edges,
        "pageInfo": {"hasNextPage": end < len(items), "endCursor": str(end) if edges else None},
    }
