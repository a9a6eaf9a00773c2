"""Filling the temporary table `usage_rows`."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from operator import itemgetter
from pathlib import Path

from billonce.db import Connection, load_queries
from billonce.model.money import DEFAULT_CURRENCY
from billonce.model.period import Period
from billonce.services.usage.checks import SourceChecks
from billonce.services.usage.columns import CURRENCY, Columns
from billonce.services.usage.rows import RawRow, UsageRow, parse_usage_rows

QUERIES = load_queries(Path(__file__).with_name("usage.sql"))
# The write time of an export that states none. It precedes the resolution of every incident.
UNKNOWN_WRITE_TIME = datetime.fromtimestamp(0, UTC)
_ROWS_PER_READ = 1000
_WITHOUT_DETAILS = itemgetter(slice(UsageRow._fields.index("terms")))


@dataclass(frozen=True)
class Staged:
    rows: int
    # If no row has a valid period: the error message of one such row.
    undated: str | None = None


class _CopyInput:
    """Rows as a file for COPY to read, so the session is never idle while a source is slow."""

    def __init__(self, rows: Iterable[Sequence[object]]) -> None:
        self._rows = iter(rows)
        self.failure: BaseException | None = None

    def read(self, _size: int = -1, /) -> bytes:
        text = io.StringIO()
        try:
            csv.writer(text).writerows(islice(self._rows, _ROWS_PER_READ))
        except BaseException as failure:
            # The driver would replace this, even Ctrl-C, with an error of its own.
            self.failure = failure
            return b""
        return text.getvalue().encode()

    readline = read


def create_table(connection: Connection, columns: Columns) -> None:
    QUERIES.create_usage_rows(connection)
    if columns.has_details:
        QUERIES.add_detail_columns(connection)


def copy_rows(connection: Connection, rows: Iterable[UsageRow], *, details: bool = False) -> int:
    source = _CopyInput(rows if details else map(_WITHOUT_DETAILS, rows))
    with connection.cursor() as cursor:
        cursor.copy_expert(QUERIES.copy_usage_rows.sql, source)
        if source.failure is not None:
            raise source.failure
        return cursor.rowcount


class Staging:
    """Loads `usage_rows` for every source: the row rules first, then the source-wide checks."""

    def __init__(self, connection: Connection, columns: Columns, period: Period) -> None:
        self._connection = connection
        self._columns = columns
        self._period = period
        self.checks = SourceChecks(columns, period)
        self.count = 0
        create_table(connection, columns)

    def validate_rows(self, raw_rows: Iterable[RawRow], source: str) -> Iterator[UsageRow]:
        return parse_usage_rows(raw_rows, self._columns, source, self._period, self.checks)

    def insert_rows(self, rows: Iterable[UsageRow]) -> None:
        self.count += copy_rows(self._connection, rows, details=self._columns.has_details)

    def finish(self) -> Staged:
        self.checks.amounts.require_cents(self.count)
        self.checks.zones.require_unambiguous(self._list_times_of_day)
        self._resolve_missing_currencies()
        return Staged(self.count)

    def _resolve_missing_currencies(self) -> None:
        """`DEFAULT_CURRENCY` applies only if no staged row has a currency."""
        if QUERIES.has_any_currency(self._connection):
            column_name = self._columns.names[CURRENCY]
            QUERIES.flag_missing_currencies(self._connection, column_name=column_name)
        else:
            QUERIES.set_default_currency(self._connection, currency=DEFAULT_CURRENCY)

    def _list_times_of_day(self, excluded: list[str], limit: int) -> list[str]:
        found = QUERIES.list_times_of_day(self._connection, excluded=excluded, limit=limit)
        return [row.time_of_day for row in found]
