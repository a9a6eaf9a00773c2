"""The vault's own tables and queries."""

from collections.abc import Callable
from pathlib import Path

from billonce.db import Schema, load_queries
from billonce.model.errors import DatabaseUnavailable

SCHEMA = Schema("billonce_vault", Path(__file__).with_name("migrations"))
QUERIES = load_queries(Path(__file__).with_name("queries.sql"))


def call_with_one_retry[Result](operation: Callable[[], Result]) -> Result:
    """Retry once: a connection dropped while its Lambda was frozen fails only on its next use."""
    try:
        return operation()
    except DatabaseUnavailable:
        return operation()
