"""The base class and query loading for the ledger's repositories."""

from collections.abc import Callable
from pathlib import Path
from types import GeneratorType
from typing import Any

from psycopg2.extensions import adapt, register_adapter

from billonce.db import Connection, Database, load_queries
from billonce.model.clock import Clock
from billonce.model.period import Period

register_adapter(Period, lambda period: adapt(str(period)))


def load_ledger_queries(name: str) -> Any:
    return load_queries(Path(__file__).parent / "queries" / f"{name}.sql")


def to_subquery(query: Any) -> str:
    """Return the SQL of `query` without its semicolon, for embedding in another statement."""
    return str(query.sql).rstrip().removesuffix(";")


class Repository:
    """Binds `:now` to the clock's time and `:actor` to the actor in every query."""

    def __init__(self, database: Database, clock: Clock, actor: str) -> None:
        self._database = database
        self._clock = clock
        self._actor = actor

    def _run_query(
        self, query: Callable[..., Any], within: Connection | None = None, /, **parameters: object
    ) -> Any:
        """Run `query` in the transaction `within`, or autocommit it if that is `None`."""
        parameters |= {"now": self._clock(), "actor": self._actor}
        if within is None:
            return self._database.run(query, **parameters)
        result = query(within, **parameters)
        return list(result) if isinstance(result, GeneratorType) else result
