"""A migrated database that one history after another uses, with backups of its rows."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from pydantic import SecretStr

from billonce.db import Connection, Database, Schema, connect
from billonce.ledger.schema import SCHEMA as LEDGER
from billonce.settings import load_settings
from billonce.vault.schema import SCHEMA as VAULT
from billonce_sandbox.montecarlo.simulator import DEFAULT_TABLE
from chaos.connections import VAULT_MARK, Pool
from chaos.processes import InlineExecutor, Timer

FIRST_PERIOD = "2026-10"
STRIPE_KEY = "sk_test_chaos"
_SCHEMAS = {"ledger": LEDGER.name, "vault": VAULT.name}
_VACUUM_EVERY, _REBUILD_EVERY = 20, 200
_CONNECT = "billonce.db.connections.connect"
_PASS_COPIED_IDS = """
    SELECT setval(oid, nextval(oid) + 1000) FROM pg_class
    WHERE relkind = 'S' AND relnamespace::regnamespace::text LIKE 'billonce%'
"""
_USAGE_TABLE = """
    CREATE TABLE usage_events_daily (
        customer_id text, stripe_customer_id text, billing_period text, amount_cents numeric,
        currency text, product text, terms text)
"""
_TABLES = """
    SELECT table_schema || '.' || table_name,
        string_agg(quote_ident(column_name), ', ' ORDER BY ordinal_position)
    FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
    WHERE table_schema = %s AND table_name <> 'migrations' AND is_generated = 'NEVER'
        AND table_type = 'BASE TABLE'
    GROUP BY 1 ORDER BY 1
"""

# By schema and table, the rows as JSON. An empty table is left out.
Backup = dict[str, dict[str, str]]


class _CapturingLogHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(self.format(record))


def _migrate_schemas(database: Database) -> None:
    LEDGER.migrate(database)
    VAULT.migrate(database)


class DatabaseHarness:
    def __init__(self, url: str, stack: ExitStack) -> None:
        self.url = url
        self.settings = load_settings(
            database_url=url,
            billonce_vault_database_url=url + VAULT_MARK,
            billonce_usage="usage_events_daily",
            billonce_usage_database_url=None,
            billonce_vault_function=None,
            keybrake_api_key=None,
            stripe_secret_key=STRIPE_KEY,
            billonce_watched_tables=DEFAULT_TABLE,
            billonce_first_period=FIRST_PERIOD,
            billonce_headroom_percent=110,
            billonce_workers=1,
            billonce_rate=1_000_000,
        )
        with Database(SecretStr(url)) as database:
            _migrate_schemas(database)
        self._session = stack.enter_context(closing(connect(SecretStr(url))))
        # The campaign's own writes pass by the triggers, as a restore does.
        self.execute_sql("SET session_replication_role = replica; SET lock_timeout = '20s'")
        self.execute_sql(f"SET synchronous_commit = off; {_USAGE_TABLE}")
        self._columns = {
            part: dict(self.execute_sql(_TABLES, name)) for part, name in _SCHEMAS.items()
        }
        self._histories = 0
        self.pool = stack.enter_context(closing(Pool(url)))
        self.log = _CapturingLogHandler()

    def execute_sql(self, statement: str, *parameters: object) -> list[Any]:
        with self._session.cursor() as cursor:
            cursor.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else []

    def create_backup(self, session: Connection | None = None) -> Backup:
        """All that is committed, at one instant."""
        tables = [(part, table) for part, tables in self._columns.items() for table in tables]
        reads = ", ".join(f"(SELECT json_agg(t)::text FROM {table} t)" for _, table in tables)
        backup: Backup = {part: {} for part in _SCHEMAS}
        with (session or self._session).cursor() as cursor:
            cursor.execute(f"SELECT ARRAY[{reads}]")
            [(contents,)] = cursor.fetchall()
        for (part, table), rows in zip(tables, contents, strict=True):
            if rows:
                backup[part][table] = rows
        return backup

    def restore_tables(self, part: str, tables: dict[str, str]) -> None:
        """Every connection to this part is lost, as it would be."""
        for lease in [lease for lease in self.pool.leases if lease.schema == part]:
            lease.close()
        columns = self._columns[part]
        statements = [f"DELETE FROM {table}" for table in columns] + [
            f"INSERT INTO {table} ({columns[table]}) OVERRIDING SYSTEM VALUE"
            f" SELECT {columns[table]} FROM json_populate_recordset(NULL::{table}, %s)"
            for table in tables
        ]
        self.execute_sql(";".join(statements), *tables.values())

    def change_fingerprint(self) -> None:
        """Make the stored fingerprint that of another database, as a real restore would."""
        self.execute_sql(
            """UPDATE billonce.identity SET fingerprint = fingerprint || '{"database": 0}'"""
        )

    @contextmanager
    def create_scratch_database(self) -> Iterator[str]:
        """Yields the URL of an empty one, on the same server."""
        address = urlsplit(self.url)
        name = f"{address.path[1:]}_other"
        self.execute_sql(f"CREATE DATABASE {name}")
        try:
            yield address._replace(path=f"/{name}").geturl()
        finally:
            self.execute_sql(f"DROP DATABASE {name} WITH (FORCE)")

    def migrate_and_copy(self, url: str) -> None:
        """Upgrade that database, and take its rows in place of this one's."""
        with patch(_CONNECT, connect), Database(SecretStr(url)) as database:
            _migrate_schemas(database)
            with database.connection() as session:
                backup = self.create_backup(session)
        for part, tables in backup.items():
            self.restore_tables(part, tables)
        self.execute_sql(_PASS_COPIED_IDS)
        # The copy stands for an upgrade in place, which keeps the fingerprint.
        self.execute_sql("UPDATE billonce.identity SET fingerprint = billonce.get_fingerprint()")

    def reset_state(self) -> None:
        for part in _SCHEMAS:
            self.restore_tables(part, {})
        self.log.lines.clear()
        self._histories += 1
        if self._histories % _VACUUM_EVERY == 0:
            # Each plan's temporary tables leave dead rows in the catalog, and swell its indexes.
            self.execute_sql("VACUUM" if self._histories % _REBUILD_EVERY else "VACUUM FULL")


@contextmanager
def open_harness(url: str) -> Iterator[DatabaseHarness]:
    """`url` is an empty database. These are all the changes that the product is run with."""
    with ExitStack() as stack:
        harness = DatabaseHarness(url, stack)
        logger = logging.getLogger("billonce")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.DEBUG)
        for change in (
            patch(_CONNECT, harness.pool.connect),
            patch("billonce.ledger.lock.connect", harness.pool.connect),
            # So a run never learns that it has lost its lock, which is the worse case.
            patch("billonce.ledger.lock._HEARTBEAT_SECONDS", 86_400),
            patch("billonce.billing.workers.ThreadPoolExecutor", InlineExecutor),
            patch("billonce.billing.invocation.time", Timer),
            patch("billonce.billing.cancellation.time", Timer),
            patch.object(Schema, "require_current", lambda schema, database: None),
            patch.object(logger, "handlers", [harness.log]),
            patch.object(logger, "propagate", False),
        ):
            stack.enter_context(change)
        yield harness
