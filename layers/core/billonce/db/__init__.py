"""Connections, named queries and migrations, for both the ledger and the vault."""

from billonce.db.connections import Connection, Database, connect, translate_database_errors
from billonce.db.migrations import Schema
from billonce.db.queries import load_queries

__all__ = [
    "Connection",
    "Database",
    "Schema",
    "connect",
    "load_queries",
    "translate_database_errors",
]
