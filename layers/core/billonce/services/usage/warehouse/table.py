"""A usage table or view in a warehouse."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import cast

from pydantic import SecretStr

from billonce.db import Connection
from billonce.model.period import Period
from billonce.services.usage.columns import CUSTOMER, PERIOD, Columns
from billonce.services.usage.currencies import is_mostly_currencies
from billonce.services.usage.differing_columns import MAXIMUM_SECONDS, compute_row_limit
from billonce.services.usage.rows import (
    ROWS_TO_CHECK,
    RawRow,
    UsageRow,
    collect_periods,
    require_readable_dates,
)
from billonce.services.usage.staging import Staged, Staging
from billonce.services.usage.typed_values import convert_typed_row, stringify_cells
from billonce.services.usage.warehouse.selects import SelectBuilder
from billonce.services.usage.warehouse.session import QUERY_SECONDS, Kind, Session, open_session
from billonce.services.usage.warehouse.url import PRODUCTS


class WarehouseReader:
    def __init__(self, table: str, columns: Columns, database_url: SecretStr, scheme: str) -> None:
        self.name = f"table {table} in {PRODUCTS[scheme]}"
        self.location = table
        self.columns = columns
        self._database_url = database_url

    def stage_rows(self, connection: Connection, period: Period) -> Staged:
        staging = Staging(connection, self.columns, period)

        # The warehouse may be slow to resume, so the session is also opened during the COPY.
        def iter_rows() -> Iterator[UsageRow]:
            with open_session(self._database_url) as session:
                yield from staging.validate_rows(_Table(session, self).iter_rows(period), self.name)

        staging.insert_rows(iter_rows())
        return staging.finish()

    def check_readable(self, connection: Connection, period: Period) -> str:
        with open_session(self._database_url) as session:
            table = _Table(session, self)
            sample = list(table.iter_rows(period, f" LIMIT {ROWS_TO_CHECK}"))
        require_readable_dates(sample, self.columns, self.name)
        return f"{self.name} can be read: {', '.join(column.name for column in table.used)}"

    def list_periods(self, connection: Connection) -> list[Period]:
        with open_session(self._database_url) as session:
            found = session.query_rows(
                _Table(session, self).selects.select_period_values(), QUERY_SECONDS
            )
            raw_rows = (
                convert_typed_row(values, {PERIOD: 0}, self.columns, None) for values in found
            )
            return sorted(collect_periods(raw_rows, self.columns, self.name))

    def iter_full_rows(
        self, connection: Connection, period: Period, sample: Mapping[str, int]
    ) -> Generator[RawRow]:
        with open_session(self._database_url) as session:
            table = _Table(session, self)
            customer = table.listed[table.positions[CUSTOMER]]
            select = table.selects.select_sample(table.listed, period, customer, sample)
            for values in session.query_rows(
                f"{select} LIMIT {compute_row_limit(sample)}", MAXIMUM_SECONDS
            ):
                row = convert_typed_row(values, table.positions, self.columns, None)
                yield row._replace(every_cell=stringify_cells(table.names, values))


class _Table:
    """The table's column metadata and queries, for one session."""

    def __init__(self, session: Session, reader: WarehouseReader) -> None:
        self._session = session
        self._name = reader.name
        self._columns = columns = reader.columns
        self.listed = session.list_columns(reader.location)
        self.names = [column.name for column in self.listed]
        self.positions = columns.resolve_positions(self.names, reader.name)
        columns.require_present(self.positions, reader.name)
        self.used = [self.listed[position] for position in dict.fromkeys(self.positions.values())]
        self.selects = SelectBuilder(session, reader.location, self.listed[self.positions[PERIOD]])

    def iter_rows(self, period: Period, limit: str = "") -> Iterator[RawRow]:
        self._require_no_other_currency(period)
        used_positions = {
            index: self.used.index(self.listed[position])
            for index, position in self.positions.items()
        }
        select = self.selects.select_month(self.used, period) + limit
        for values in self._session.query_rows(select, QUERY_SECONDS):
            yield convert_typed_row(values, used_positions, self._columns, None)

    def _require_no_other_currency(self, period: Period) -> None:
        names = self._columns.list_currency_candidates(self.names, self.positions)
        others = [each for each in self.listed if each.name in names and each.kind is Kind.TEXT]
        if not others:
            return
        [found] = self._session.query_rows(
            self.selects.count_currencies(others, period), QUERY_SECONDS
        )
        counts = cast(Sequence[int], found)
        for column, currencies, values in zip(others, counts[::2], counts[1::2], strict=True):
            if is_mostly_currencies(currencies, values):
                raise self._columns.build_ignored_currency_error(column.name, self._name)
