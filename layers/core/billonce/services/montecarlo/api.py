"""The Monte Carlo queries of one gate check, bounded by a deadline and a page limit."""

import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Protocol
from uuid import UUID

from billonce.model.errors import GateUnavailable
from billonce.services.montecarlo import queries, replies
from billonce.services.montecarlo.replies import (
    AlertNode,
    Alerts,
    EventNode,
    Events,
    JobNode,
    MergedNode,
    Reply,
    TableNode,
)

# No request starts later than this. With the transport's timeouts, a check ends in about 90
# seconds, within the 120 that a run reserves at the end of an invocation.
CHECK_SECONDS = 45
MAX_PAGES = 50
MAX_MERGES = 10


class Transport(Protocol):
    def execute(self, query: str, variables: Mapping[str, Any]) -> dict[str, Any]:
        """Return the full GraphQL response, or raise `GateUnavailable` if there is none."""


def is_uuid(text: str) -> bool:
    try:
        return str(UUID(text)) == text.lower()
    except ValueError:
        return False


class ApiSession:
    """Create one per gate check: the `CHECK_SECONDS` deadline starts at construction."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._deadline = time.monotonic() + CHECK_SECONDS

    def find_tables(self, name: str) -> list[TableNode]:
        page = self._execute_query(replies.Tables, queries.FIND_TABLE, name=name).page
        return [edge.node for edge in page.edges]

    def list_updated_alerts(
        self, after: datetime, before: datetime, include: Mapping[str, Sequence[str]]
    ) -> Iterator[AlertNode]:
        window = {"after": after.isoformat(), "before": before.isoformat()}
        return self._iter_nodes(
            Alerts, queries.ALERTS_IN_WINDOW, window=window, filter={"include": include}
        )

    def fetch_alerts_by_id(self, ids: Sequence[str]) -> dict[str, AlertNode]:
        """Each id's alert, or the one that it was merged into. An unknown id is left out."""
        ids = [alert_id for alert_id in ids if is_uuid(alert_id)]
        listed = {
            node.id: node
            for start in range(0, len(ids), queries.PAGE_SIZE)
            for node in self._iter_nodes(
                Alerts, queries.ALERTS_BY_IDS, ids=ids[start : start + queries.PAGE_SIZE]
            )
        }
        # A listing leaves out merged alerts, so only those cost a request each.
        return {
            alert_id: node
            for alert_id in ids
            if (node := listed.get(alert_id) or self._resolve_merged_alert(alert_id))
        }

    def list_breaches(self, start: datetime, **table_or_monitor: str) -> Iterator[EventNode]:
        return self._iter_nodes(
            Events, queries.BREACHES, start=start.isoformat(), **table_or_monitor
        )

    def list_status_change_times(self, alert_id: str) -> list[datetime]:
        events = self._iter_nodes(Events, queries.TIMELINE, id=alert_id)
        return [each.created_time for each in events if each.event_type == "INCIDENT_STATUS_UPDATE"]

    def start_breaker(self, rule: str) -> list[str]:
        if is_uuid(rule):
            variables = {"uuid": rule}
        elif ":" in rule:
            namespace, _, name = rule.partition(":")
            variables = {"namespace": namespace, "name": name} if namespace else {"name": name}
        else:
            variables = {"name": rule}
        started = self._execute_query(replies.Started, queries.START_BREAKER, **variables)
        return started.jobs.job_execution_uuids

    def fetch_breaker_jobs(self, ids: Sequence[str]) -> list[JobNode]:
        return self._execute_query(replies.Jobs, queries.POLL_BREAKERS, ids=list(ids)).jobs

    def _resolve_merged_alert(self, alert_id: str) -> AlertNode | None:
        for _ in range(MAX_MERGES + 1):
            node = self._execute_query(replies.OneAlert, queries.ALERT_BY_ID, id=alert_id).alert
            if not isinstance(node, MergedNode):
                return node
            if node.merged_into_alert_id is None:
                break
            alert_id = node.merged_into_alert_id
        return None

    def _iter_nodes(
        self, model: type[Alerts | Events], query: str, **variables: Any
    ) -> Iterator[Any]:
        cursor = None
        for _ in range(MAX_PAGES):
            page = self._execute_query(model, query, cursor=cursor, **variables).page
            yield from (edge.node for edge in page.edges)
            if not page.page_info.has_next_page:
                return
            if page.page_info.end_cursor in (None, cursor):
                raise GateUnavailable("Monte Carlo has more alerts, but gave no way to reach them.")
            cursor = page.page_info.end_cursor
        raise GateUnavailable(
            f"Monte Carlo's alerts run past {MAX_PAGES} pages. Watch fewer tables or monitors."
        )

    def _execute_query[Model: Reply](
        self, model: type[Model], query: str, **variables: Any
    ) -> Model:
        if time.monotonic() > self._deadline:
            raise GateUnavailable(f"Monte Carlo took over {CHECK_SECONDS} seconds to answer.")
        return replies.parse_reply(model, self._transport.execute(query, variables))
