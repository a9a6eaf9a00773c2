"""The interface of a usage source. A reader produces raw rows, and rows.py validates them."""

from collections.abc import Generator, Mapping
from typing import Protocol

from billonce.db import Connection
from billonce.model.period import Period
from billonce.services.usage.columns import Columns
from billonce.services.usage.rows import RawRow
from billonce.services.usage.staging import Staged


class Reader(Protocol):
    """`connection` is always the ledger's."""

    name: str
    columns: Columns

    def stage_rows(self, connection: Connection, period: Period) -> Staged:
        """Pass the month's rows through a `Staging`."""

    def check_readable(self, connection: Connection, period: Period) -> str:
        """Prove cheaply that the source can be read, or raise BadInput with the remedy."""

    def list_periods(self, connection: Connection) -> list[Period]: ...

    def iter_full_rows(
        self, connection: Connection, period: Period, sample: Mapping[str, int]
    ) -> Generator[RawRow]:
        """Yield rows with `every_cell` set, including those of the customers in `sample`."""
