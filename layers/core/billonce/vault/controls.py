"""The pause and the closed periods that the proxy enforces for every vault key."""

from collections.abc import Iterable

from billonce.db import Database
from billonce.model.clock import Clock
from billonce.model.period import Period
from billonce.vault.schema import QUERIES


class VaultControls:
    """Each method is idempotent, and commits one statement."""

    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock

    def set_pause(self) -> None:
        self._database.run(QUERIES.insert_pause, now=self._clock())

    def clear_pause(self) -> bool:
        """Return False if the vault was not paused."""
        return bool(self._database.run(QUERIES.delete_pause))

    def close_periods(self, periods: Iterable[Period]) -> None:
        names = [str(period) for period in periods]
        self._database.run(QUERIES.insert_closed_periods, periods=names, now=self._clock())
