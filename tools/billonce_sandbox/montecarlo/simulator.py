"""The Monte Carlo simulator: its HTTP and in-process interfaces, and test setup methods."""

import json
import threading
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from functools import cache, lru_cache
from http import HTTPStatus
from importlib.resources import files
from typing import Any, Literal
from uuid import uuid4
from wsgiref.types import StartResponse, WSGIEnvironment

import graphql

from billonce.model.clock import Clock, read_system_clock
from billonce.model.errors import GateUnavailable
from billonce_sandbox.montecarlo.account import (
    BREACH,
    GROUPING_WINDOW,
    Account,
    Event,
    Json,
    Rule,
    StoredAlert,
    Table,
)

Failure = Literal["unavailable", "rate_limited", "errors", "partial", "not_json"]

DEFAULT_TABLE = "analytics:billing.usage_events_daily"

_OPEN_STATUSES = (None, "ACKNOWLEDGED", "WORK_IN_PROGRESS")
_MAX_REQUEST_BYTES = 1024 * 1024
_OUTAGES: dict[Failure | None, tuple[HTTPStatus, Json | str]] = {
    "unavailable": (HTTPStatus.SERVICE_UNAVAILABLE, {"message": "Service Unavailable"}),
    "rate_limited": (HTTPStatus.TOO_MANY_REQUESTS, {"message": "Limit Exceeded"}),
    "not_json": (HTTPStatus.OK, "<html>Down for maintenance</html>"),
    "errors": (HTTPStatus.OK, {"data": None, "errors": [{"message": "Internal error"}]}),
}


@cache
def load_schema() -> graphql.GraphQLSchema:
    return graphql.build_schema((files(__package__) / "schema.graphql").read_text("utf-8"))


@lru_cache(maxsize=64)
def _compile_query(query: str) -> tuple[str, graphql.DocumentNode]:
    """Return the operation name and the parsed document. Raise `GraphQLError` if invalid."""
    document = graphql.parse(query)
    if errors := graphql.validate(load_schema(), document):
        raise errors[0]
    operation = graphql.get_operation_ast(document)
    return (operation.name.value if operation and operation.name else ""), document


class MonteCarloSimulator:
    """A WSGI application that serves `/graphql`. It is also a transport for `MonteCarlo`."""

    def __init__(
        self,
        clock: Clock = read_system_clock,
        key_id: str = "sandbox-id",
        token: str = "sandbox-token",
        tables: Sequence[str] = (DEFAULT_TABLE,),
    ) -> None:
        self.key_id = key_id
        self.token = token
        self.failure: Failure | None = None
        # If true, a breach is grouped only into an open alert, as a table monitor can be set to.
        self.groups_into_open_alerts_only = False
        self.requests: list[str] = []
        self._clock = clock
        self._lock = threading.Lock()
        self._uuid = uuid4()
        self._account = Account(clock)
        for name in tables:
            self.add_table(name)

    def add_table(self, name: str, *, monitored: bool = True) -> str:
        """Return its MCON. Each table has its own warehouse, so a name may be added twice."""
        mcon = f"MCON++{self._uuid}++{uuid4()}++table++{name.lower()}"
        with self._lock:
            self._account.tables.append(Table(name.lower(), mcon, monitored))
        return mcon

    def mute_table(self, table: str | None = None, muted: bool = True) -> None:
        with self._lock:
            self._get_table(table).muted = muted

    def mute_event_types(self, *event_types: str, table: str | None = None) -> None:
        """Mute only `event_types`. It is assumed that `isMuted` then stays false."""
        with self._lock:
            self._get_table(table).muted_event_types = event_types

    def open_alert(
        self,
        table: str | None = None,
        title: str = "Volume anomaly",
        type: str = "ANOMALIES",
        priority: str | None = None,
        monitor_id: str | None = None,
    ) -> str:
        """Return the alert id. As in Monte Carlo, no alert is stored if `table` is muted."""
        alert_id, now = str(uuid4()), self._clock()
        with self._lock:
            if not (target := self._get_table(table)).suppresses_breaches:
                alert = self._account.alerts[alert_id] = StoredAlert(
                    alert_id, title, type, priority, set(), set(), now, now
                )
                self._add_breach(alert, target, monitor_id)
        return alert_id

    def record_breach(self, table: str | None = None, monitor_id: str | None = None) -> str:
        """A table monitor's breach. Return the id of the alert that it joins or opens.

        It is assumed that a resolved alert stays resolved when a breach joins it.
        """
        with self._lock:
            target = self._get_table(table)
            schema_mcons = {t.mcon for t in self._account.tables if t.schema == target.schema}
            for alert in reversed(self._account.alerts.values()):
                if (
                    alert.mcons & schema_mcons
                    and alert.type == "ANOMALIES"
                    and not (alert.merged_into or target.suppresses_breaches)
                    and self._clock() - alert.created < GROUPING_WINDOW
                    and (alert.status in _OPEN_STATUSES or not self.groups_into_open_alerts_only)
                ):
                    self._add_breach(alert, target, monitor_id)
                    return alert.id
        return self.open_alert(table, monitor_id=monitor_id)

    def add_comment(self, alert_id: str) -> None:
        with self._lock:
            self._add_to_timeline(self._account.alerts[alert_id], "COMMENT")

    def set_max_lookback(self, days: int) -> None:
        """Whether Monte Carlo has such a limit is not known."""
        self._account.history = timedelta(days=days)

    def set_status(self, alert_id: str, status: str | None) -> None:
        with self._lock:
            alert = self._account.alerts[alert_id]
            alert.status = status
            self._add_to_timeline(alert, "INCIDENT_STATUS_UPDATE")

    def resolve_alert(self, alert_id: str, status: str = "FIXED") -> None:
        self.set_status(alert_id, status)

    def merge_alert(self, alert_id: str, into: str) -> None:
        with self._lock:
            source, target = self._account.alerts[alert_id], self._account.alerts[into]
            source.merged_into, target.updated = into, self._clock()
            target.mcons |= source.mcons
            target.monitor_ids |= source.monitor_ids
            for event in self._account.events:
                if event.alert is source and event.type == BREACH:
                    event.alert, event.merged = target, True

    def delete_alert(self, alert_id: str) -> None:
        with self._lock:
            del self._account.alerts[alert_id]

    def add_breaker(
        self,
        name: str,
        namespace: str | None = None,
        breaches: int = 0,
        seconds: float = 0,
        error: str | None = None,
    ) -> str:
        """Return the rule's uuid. A second call changes the rule, for jobs that start later."""
        with self._lock:
            existing_rule = self._account.rules.get((namespace, name))
            rule = Rule(
                existing_rule.uuid if existing_rule else str(uuid4()), breaches, seconds, error
            )
            self._account.rules[namespace, name] = rule
        return rule.uuid

    def execute(self, query: str, variables: Mapping[str, Any]) -> Json:
        """Return the GraphQL response. Raise `GateUnavailable` on a non-200 or non-JSON reply."""
        status, body = self._execute_query(query, variables)
        if isinstance(body, str):
            raise GateUnavailable("Monte Carlo's answer is not a JSON object.")
        if status != HTTPStatus.OK:
            raise GateUnavailable(f"Monte Carlo is unavailable (HTTP {status.value}).")
        return body

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        status, body = self._handle_request(environ)
        content_type = "text/html" if isinstance(body, str) else "application/json"
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        headers = [("Content-Type", content_type), ("Content-Length", str(len(content)))]
        start_response(f"{status.value} {status.phrase}", headers)
        return [content]

    def _handle_request(self, environ: WSGIEnvironment) -> tuple[HTTPStatus, Json | str]:
        if (environ["REQUEST_METHOD"], environ["PATH_INFO"]) != ("POST", "/graphql"):
            return HTTPStatus.NOT_FOUND, {"message": "Not Found"}
        credentials = environ.get("HTTP_X_MCD_ID"), environ.get("HTTP_X_MCD_TOKEN")
        if credentials != (self.key_id, self.token):
            return HTTPStatus.UNAUTHORIZED, {"message": "Unauthorized"}
        length = int(environ.get("CONTENT_LENGTH") or 0)
        if length > _MAX_REQUEST_BYTES:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, {"message": "Request Too Long"}
        try:
            request = json.loads(environ["wsgi.input"].read(length))
            query, variables = str(request["query"]), dict(request.get("variables") or {})
        except ValueError, TypeError, KeyError, RecursionError:
            return HTTPStatus.BAD_REQUEST, {"message": "Not a GraphQL request"}
        return self._execute_query(query, variables)

    def _execute_query(
        self, query: str, variables: Mapping[str, Any]
    ) -> tuple[HTTPStatus, Json | str]:
        try:
            name, document = _compile_query(query)
        except graphql.GraphQLError as error:
            return HTTPStatus.OK, {"errors": [error.formatted]}
        with self._lock:
            self.requests.append(name)
            failure = self.failure
            if outage := _OUTAGES.get(failure):
                return outage
            result = graphql.execute_sync(
                load_schema(),
                document,
                self._account.get_resolvers(),
                variable_values=dict(variables),
            )
        body: Json = dict(result.formatted)
        if failure == "partial":
            # Worst case: the partial data is indistinguishable from an empty alert list.
            if page := (body["data"] or {}).get("getAlerts"):
                page["edges"] = []
            body["errors"] = [{"message": "Some results could not be loaded"}]
        return HTTPStatus.OK, body

    def _add_breach(self, alert: StoredAlert, table: Table, monitor_id: str | None) -> None:
        alert.updated = self._clock()
        alert.mcons.add(table.mcon)
        if monitor_id := monitor_id and monitor_id.lower():
            alert.monitor_ids.add(monitor_id)
        self._account.events.append(Event(BREACH, alert, alert.updated, table.name, monitor_id))

    def _add_to_timeline(self, alert: StoredAlert, type: str) -> None:
        alert.updated = self._clock()
        self._account.events.append(Event(type, alert, alert.updated))

    def _get_table(self, name: str | None) -> Table:
        for table in self._account.tables:
            if name is None or table.name == name.lower():
                return table
        raise KeyError(f"The simulator has no table {name}.")
