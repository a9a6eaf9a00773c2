"""A usage source, whatever its kind."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

import psycopg2
from pydantic import SecretStr

from billonce.db import Connection
from billonce.model.errors import BadInput, BillonceError, DatabaseUnavailable
from billonce.model.period import Period
from billonce.services.usage.columns import Columns
from billonce.services.usage.differing_columns import find_differing_columns
from billonce.services.usage.export import ExportReader
from billonce.services.usage.parts import list_local_parts
from billonce.services.usage.reader import Reader
from billonce.services.usage.readiness import get_wait_reason, query_watermark
from billonce.services.usage.staging import QUERIES, Staged
from billonce.services.usage.table import TableReader
from billonce.services.usage.values import quote_value
from billonce.services.usage.warehouse.table import WarehouseReader
from billonce.services.usage.warehouse.url import get_warehouse_scheme
lazy from billonce.services.usage.s3 import list_s3_parts

_IDENTIFIER = r'(?:[^\W\d][\w$]*|"[^"\x00-\x1f]+")'
# By warehouse. Only what matches is ever put in SQL as a table's name.
_TABLES = {
    None: re.compile(rf"{_IDENTIFIER}(?:\.{_IDENTIFIER})?"),
    "snowflake": re.compile(rf"{_IDENTIFIER}(?:\.{_IDENTIFIER}){{0,2}}"),
    "bigquery": re.compile(r"`?(?:(?:[a-z][a-z0-9.:-]*`?\.`?)?\w+`?\.`?)?[\w-]+`?"),
}
_FILE_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx"),
    *(".gz", ".bz2", ".xz", ".zst"),
)


@dataclass(frozen=True)
class UsageSource:
    location: str
    _reader: Reader
    _database_url: SecretStr | None
    _readiness_query: str | None
    # True if `location` came from `--usage`. A run then pins its period to it.
    is_override: bool = False
    # Opens another location with the same settings. None if the source cannot be replaced.
    _open_location: Callable[[str], UsageSource] | None = None

    def apply_pin(self, pinned_location: str | None) -> UsageSource:
        """Return the source at `pinned_location`, unless this one takes precedence."""
        if pinned_location is None or self.is_override or self._open_location is None:
            return self
        return self._open_location(pinned_location)

    def list_write_times(self, period: Period) -> set[datetime]:
        """Return the modification times of an export's files. A table has none."""
        reader = self._reader
        return reader.list_write_times(period) if isinstance(reader, ExportReader) else set()

    @property
    def name(self) -> str:
        return self._reader.name

    @property
    def is_metered(self) -> bool:
        """Whether a run queries a warehouse, which charges per query or per resume."""
        is_queried = self._readiness_query or isinstance(self._reader, WarehouseReader)
        return bool(is_queried and get_warehouse_scheme(self._database_url))

    def stage_rows(self, connection: Connection, period: Period) -> Staged:
        """Create and fill the temporary table `usage_rows`, inside the caller's transaction."""
        staged = self._reader.stage_rows(connection, period)
        # Undated rows are staged for every month, and must not make an absent one look present.
        undated = QUERIES.get_problem_if_all_undated(connection)
        return replace(staged, rows=0, undated=undated) if undated else staged

    def find_differing_columns(
        self, connection: Connection, period: Period, sample: Mapping[str, int]
    ) -> dict[str, list[str]]:
        """Return the columns that differ between the rows of each customer in `sample`.

        `sample` maps customer ids to row counts. The names are quoted. They are only a hint, so a
        read error gives an empty result.
        """
        try:
            with closing(self._reader.iter_full_rows(connection, period, sample)) as rows:
                found = find_differing_columns(rows, self._reader.columns, period, sample)
        except BillonceError, psycopg2.DatabaseError:
            if connection.closed:
                raise
            return {}
        return {customer_id: list(map(quote_value, names)) for customer_id, names in found.items()}

    def describe_empty(self, period: Period, staged: Staged) -> str:
        if staged.undated:
            return (
                f"{self.name} has dates that cannot be read, and none that is in {period}:"
                f" {staged.undated}"
            )
        return f"{self.name} has no usage for {period}."

    def check_readable(self, connection: Connection, period: Period) -> str:
        """Prove cheaply that the source can be read, or raise BadInput with the remedy."""
        summary = self._reader.check_readable(connection, period)
        if self._readiness_query:
            watermark = query_watermark(connection, self._database_url, self._readiness_query)
            summary += f"; loaded through {watermark}" if watermark else "; nothing is loaded yet"
        return summary

    def check_readiness(self, connection: Connection, period: Period) -> str | None:
        """Return the reason to wait, or `None` if ready. A failed readiness query is a reason."""
        if not self._readiness_query:
            return None
        try:
            watermark = query_watermark(connection, self._database_url, self._readiness_query)
        except (BadInput, DatabaseUnavailable) as error:
            return str(error)
        return get_wait_reason(watermark, period)

    def list_periods(self, connection: Connection) -> list[Period]:
        """The months that the source holds, oldest first."""
        return self._reader.list_periods(connection)


def open_usage(
    location: str,
    *,
    columns: Mapping[str, str] = {},
    database_url: SecretStr | None = None,
    readiness_query: str | None = None,
    line_columns: Sequence[str] = (),
    terms_column: str | None = None,
    is_override: bool = False,
) -> UsageSource:
    """The location's form alone decides what it is. Nothing is read yet."""
    names = Columns(columns, line_columns, terms_column)
    warehouse = get_warehouse_scheme(database_url)
    reader: Reader
    if re.match(r"s3://[\w.{}-]+(/|$)", location):
        reader = ExportReader(location, names, list_s3_parts)
    elif "://" in location or "password=" in location or not location.strip():
        # The location is not quoted, as it may hold a password.
        raise BadInput(
            "Usage must be a table, a file, a folder or s3://bucket/key. "
            "Another database's URL goes in BILLONCE_USAGE_DATABASE_URL."
        )
    elif location.lower().endswith(_FILE_SUFFIXES) or not _TABLES[warehouse].fullmatch(location):
        if is_override:
            # The location is stored, and later commands may have another working directory.
            location = os.path.abspath(os.path.expanduser(location))  # noqa: PTH100, PTH111
        reader = ExportReader(location, names, list_local_parts)
    elif database_url and warehouse:
        reader = WarehouseReader(location, names, database_url, warehouse)
    else:
        reader = TableReader(location, names, database_url)
    open_location = partial(
        open_usage,
        columns=columns,
        database_url=database_url,
        readiness_query=readiness_query,
        line_columns=line_columns,
        terms_column=terms_column,
    )
    return UsageSource(location, reader, database_url, readiness_query, is_override, open_location)
