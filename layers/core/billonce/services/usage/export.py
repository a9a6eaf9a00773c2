"""An export: a file or a directory of parts, on disk or in S3."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from datetime import datetime
from itertools import islice

from billonce.db import Connection
from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.services.usage.columns import Columns
from billonce.services.usage.differing_columns import MAXIMUM_SECONDS
from billonce.services.usage.formats import PartReader
from billonce.services.usage.layout import is_of_another_month
from billonce.services.usage.parts import Part
from billonce.services.usage.rows import (
    ROWS_TO_CHECK,
    RawRow,
    UsageRow,
    collect_periods,
    require_readable_dates,
)
from billonce.services.usage.staging import Staged, Staging
from billonce.services.usage.values import make_printable

_PERIOD = "{period}"


class ExportReader:
    def __init__(
        self, location: str, columns: Columns, list_parts: Callable[[str], list[Part]]
    ) -> None:
        self.name = make_printable(location, limit=4096)
        self._location = location
        self.columns = columns
        self._list_parts = list_parts

    def stage_rows(self, connection: Connection, period: Period) -> Staged:
        staging = Staging(connection, self.columns, period)
        parts: list[Part] = []

        # Listing can be slow too, so it also happens during the COPY.
        def iter_rows() -> Iterator[UsageRow]:
            parts.extend(self._list_period_parts(period))
            with closing(PartReader(self.columns)) as reader:
                for part in parts:
                    yield from staging.validate_rows(reader.iter_rows(part), part.name)
            if parts:
                reader.require_columns(self._format_name(period))
            if self._list_period_parts(period) != parts:
                raise BadInput(f"{self._format_name(period)} changed while it was read. Try again.")

        staging.insert_rows(iter_rows())
        return staging.finish()

    def list_write_times(self, period: Period) -> set[datetime]:
        return {part.modified_at for part in self._list_period_parts(period)}

    def check_readable(self, connection: Connection, period: Period) -> str:
        name, parts = self._format_name(period), self._list_period_parts(period)
        if not parts:
            return f"{name} has no export yet"
        with closing(PartReader(self.columns)) as reader:
            rows = (row for part in parts for row in reader.iter_rows(part))
            sample = list(islice(rows, ROWS_TO_CHECK))
        reader.require_columns(name)
        require_readable_dates(sample, self.columns, name)
        return f"{name} can be read: {len(parts):,} file{'' if len(parts) == 1 else 's'}"

    def list_periods(self, connection: Connection) -> list[Period]:
        if _PERIOD in self._location:
            raise BadInput(f"{self.name} is a different export for each month. Give --period.")
        months: set[Period] = set()
        with closing(PartReader(self.columns)) as reader:
            for part in self._list_period_parts(None):
                months |= collect_periods(reader.iter_rows(part), self.columns, part.name)
        reader.require_columns(self.name)
        return sorted(months)

    def iter_full_rows(
        self, connection: Connection, period: Period, sample: Mapping[str, int]
    ) -> Generator[RawRow]:
        """Yield rows with `every_cell` set, including those of the customers in `sample`."""
        deadline = time.monotonic() + MAXIMUM_SECONDS
        with closing(PartReader(self.columns, every_cell=True)) as reader:
            for part in self._list_period_parts(period):
                for row in reader.iter_rows(part):
                    if time.monotonic() > deadline:
                        return
                    yield row

    def _format_name(self, period: Period) -> str:
        return self.name.replace(_PERIOD, str(period))

    def _list_period_parts(self, period: Period | None) -> list[Part]:
        parts = self._list_parts(self._location.replace(_PERIOD, str(period)))
        if not parts and _PERIOD not in self._location:
            raise BadInput(f"There is no usage file at {self.name}. Check the path.")
        if period is None:
            return parts
        return [part for part in parts if not is_of_another_month(part, self.columns, period)]
