"""Queries for period reports and movement exports."""

from datetime import datetime
from typing import NamedTuple

from billonce.db import Connection
from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.ledger.row_conversion import to_json_rows, to_result_rows
from billonce.model.bridge import Slice
from billonce.model.money import CURRENCIES
from billonce.model.period import Period
from billonce.model.results.report import BillLine, MovementRow, ReportRecord, TimelineEvent
from billonce.model.results.status import Books

_sql = load_ledger_queries("reporting")


class MovementCursor(NamedTuple):
    """An export's position, and the id of the newest movement that it includes."""

    after_time: datetime
    after_id: int
    last_id: int


class Reporting(Repository):
    def list_bridge_slices(self, within: Connection, period: Period) -> list[Slice]:
        return [
            Slice(**row)
            for row in to_json_rows(self._run_query(_sql.list_bridge_slices, within, period=period))
        ]

    def get_monthly_books(
        self, first: Period, last: Period, within: Connection | None = None
    ) -> dict[str, dict[str, Books]]:
        """By month, then by currency."""
        months: dict[str, dict[str, Books]] = {}
        while first <= last:
            months[str(first)], first = {}, first.next
        for row in to_json_rows(
            self._run_query(_sql.get_monthly_books, within, first=min(months), last=last)
        ):
            month, currency = row.pop("period"), row.pop("currency")
            if currency in CURRENCIES:
                months[month][currency] = Books(**row)
        return months

    def count_lines(self, period: Period) -> int:
        return int(self._run_query(_sql.count_lines, period=period))

    def list_lines(self, period: Period, *, offset: int, limit: int) -> list[BillLine]:
        return to_result_rows(
            BillLine, self._run_query(_sql.list_lines, period=period, offset=offset, limit=limit)
        )

    def get_timeline(self, period: Period, limit: int) -> tuple[list[TimelineEvent], int]:
        """Return the latest `limit` entries, oldest first, and the count of earlier entries."""
        rows = to_json_rows(self._run_query(_sql.get_timeline, period=period, limit=limit))
        total_count = max((row.pop("entries") for row in rows), default=0)
        return [TimelineEvent.model_validate(row) for row in rows[::-1]], total_count - len(rows)

    def list_records(
        self, period: Period, *, after: str, exceptions_only: bool, limit: int
    ) -> list[ReportRecord]:
        params = {"after": after, "exceptions_only": exceptions_only, "limit": limit}
        return to_result_rows(
            ReportRecord, self._run_query(_sql.list_records, period=period, **params)
        )

    def create_movement_cursor(
        self, period: Period | None, start: datetime, end: datetime
    ) -> tuple[MovementCursor, int]:
        """Return the initial cursor and the number of movements after it."""
        found = self._run_query(_sql.count_movements, period=period, start=start, end=end)
        return MovementCursor(start, 0, found.last_id), found.movements

    def list_movements(
        self, period: Period | None, cursor: MovementCursor, end: datetime, limit: int
    ) -> tuple[list[MovementRow], list[MovementCursor]]:
        """Return movements in date order, and the cursor after each."""
        rows = self._run_query(
            _sql.list_movements, period=period, end=end, limit=limit, **cursor._asdict()
        )
        cursors = [MovementCursor(row.occurred_at, row.movement_id, cursor.last_id) for row in rows]
        return to_result_rows(MovementRow, rows), cursors
