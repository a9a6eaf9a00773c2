"""A usage table or view, beside the ledger or in another Postgres."""

import json
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

import psycopg2
from psycopg2 import errors
from psycopg2.extensions import cursor as TupleCursor
from psycopg2.sql import SQL, Composable, Identifier
from pydantic import SecretStr

from billonce.db import Connection
from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.services.usage.columns import AMOUNT, Columns
from billonce.services.usage.currencies import is_mostly_currencies
from billonce.services.usage.differing_columns import MAXIMUM_SECONDS, compute_row_limit
from billonce.services.usage.read_only import format_error_cause, open_read_only
from billonce.services.usage.rows import RawRow, UsageRow, collect_periods
from billonce.services.usage.staging import QUERIES, Staged, Staging
from billonce.services.usage.table_sql import Column, Table

_BATCH_ROWS = 5000


class TableReader:
    def __init__(self, table: str, columns: Columns, database_url: SecretStr | None) -> None:
        self.name = f"table {table}" + (" in the usage database" if database_url else "")
        self._table = table
        self.columns = columns
        self._database_url = database_url

    def stage_rows(self, connection: Connection, period: Period) -> Staged:
        staging = Staging(connection, self.columns, period)
        if self._database_url is None:
            self._stage_local_rows(connection, period, staging)
        else:
            staging.insert_rows(self._iter_remote_rows(connection, period, staging))
        return staging.finish()

    def check_readable(self, connection: Connection, period: Period) -> str:
        with open_read_only(connection, self._database_url) as reader, self._translate_errors():
            table = self._find_table(reader)
            reader.cursor().execute(table.select_nothing())
            self._require_no_other_currency(reader, table, period)
        names = ", ".join(table.names)
        return f"{self.name} can be read: {names}"

    def list_periods(self, connection: Connection) -> list[Period]:
        with open_read_only(connection, self._database_url) as reader, self._translate_errors():
            found = _stream_rows(reader, self._find_table(reader).select_period_values())
            raw_rows = (RawRow([None, None, value, None, None]) for (value,) in found)
            return sorted(collect_periods(raw_rows, self.columns, self.name))

    def iter_full_rows(
        self, connection: Connection, period: Period, sample: Mapping[str, int]
    ) -> Generator[RawRow]:
        """The sample's rows, with every cell that the role may read."""
        with open_read_only(connection, self._database_url) as reader:
            QUERIES.set_statement_timeout(reader, limit=f"{MAXIMUM_SECONDS}s")
            table = self._find_table(reader)
            cursor = reader.cursor(cursor_factory=TupleCursor)
            cursor.execute(table.select_sample(period, list(sample), compute_row_limit(sample)))
            found = cursor.fetchall()
        names = [column.name for column in table.readable]
        for cells, digests in found:
            yield RawRow(cells, every_cell=dict(zip(names, digests, strict=True)))

    def _stage_local_rows(self, connection: Connection, period: Period, staging: Staging) -> None:
        with self._translate_errors(), connection.cursor() as cursor:
            select = self._prepare_table(connection, period, staging).select_rows(period)
            cursor.execute(SQL("INSERT INTO pg_temp.usage_rows {}").format(select))
            staging.count += cursor.rowcount
        if not QUERIES.has_unusual_rows(connection):
            return
        QUERIES.extract_unusual_rows(connection)
        staging.count -= int(QUERIES.count_unusual_rows(connection))
        unusual = _stream_rows(connection, SQL(QUERIES.list_unusual_rows.sql))
        rows = staging.validate_rows((RawRow(json.loads(cells)) for (cells,) in unusual), self.name)
        # A connection cannot fetch during a COPY, so alternate between the two in batches.
        while batch := list(islice(rows, _BATCH_ROWS)):
            staging.insert_rows(batch)

    def _iter_remote_rows(
        self, connection: Connection, period: Period, staging: Staging
    ) -> Iterator[UsageRow]:
        with open_read_only(connection, self._database_url) as remote, self._translate_errors():
            select = self._prepare_table(remote, period, staging).select_cells(period)
            yield from staging.validate_rows(map(RawRow, _stream_rows(remote, select)), self.name)

    def _prepare_table(self, connection: Connection, period: Period, staging: Staging) -> Table:
        QUERIES.set_full_float_precision(connection)
        table = self._find_table(connection)
        self._require_no_other_currency(connection, table, period)
        is_decimal = table.has_decimal_amounts
        if table.columns[AMOUNT].type_name == "numeric":
            cursor = connection.cursor(cursor_factory=TupleCursor)
            cursor.execute(table.select_has_integer_amount(period))
            is_decimal = not cursor.fetchall()[0][0]
        staging.checks.amounts.is_decimal_column = is_decimal
        return table

    def _require_no_other_currency(
        self, connection: Connection, table: Table, period: Period
    ) -> None:
        if not table.other_text:
            return
        cursor = connection.cursor(cursor_factory=TupleCursor)
        cursor.execute(table.count_currencies(period))
        for column, counts in zip(table.other_text, cursor.fetchall()[0], strict=True):
            if is_mostly_currencies(*counts):
                raise self.columns.build_ignored_currency_error(column.name, self.name)

    def _find_table(self, connection: Connection) -> Table:
        found = list(QUERIES.find_tables(connection, name=self._table))
        if not found:
            raise BadInput(
                f"There is no {self.name}. Name it as schema.table in BILLONCE_USAGE or --usage; "
                "a folder needs a slash, as in ./exports."
            )
        if len(found) > 1 and not found[0].is_exact:
            raise BadInput(f"More than one name matches {self.name}. Put it in double quotes.")
        listed = list(QUERIES.list_table_columns(connection, oid=found[0].oid))
        columns = [Column(row.name, row.type_name) for row in listed]
        positions = self.columns.resolve_positions([column.name for column in columns], self.name)
        self.columns.require_present(positions, self.name)
        text = [row.name for row in listed if row.is_text and row.is_readable]
        candidates = self.columns.list_currency_candidates(text, positions)
        return Table(
            Identifier(found[0].schema_name, found[0].table_name),
            {index: columns[position] for index, position in positions.items()},
            [column for column, row in zip(columns, listed, strict=True) if row.is_readable],
            [column for column in columns if column.name in candidates],
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except errors.InsufficientPrivilege as error:
            raise BadInput(
                f"Cannot read {self.name}: {format_error_cause(error)}. "
                "Grant billonce's role USAGE on the schema and SELECT on the table."
            ) from None
        except psycopg2.DatabaseError as error:
            # A view can fail in any way. A failing server is not the user's input.
            if error.pgcode is None or error.pgcode.startswith(("08", "40", "53", "57", "58")):
                raise
            raise BadInput(f"Cannot read {self.name}: {format_error_cause(error)}.") from None


def _stream_rows(connection: Connection, select: Composable) -> Iterator[tuple[Any, ...]]:
    cursor = connection.cursor("billonce_usage", cursor_factory=TupleCursor)
    cursor.itersize = _BATCH_ROWS
    cursor.execute(select)
    yield from cursor
    # After a failure, the rollback closes it.
    cursor.close()
