"""Numbered `.sql` files, each applied once."""

from dataclasses import dataclass
from pathlib import Path

from psycopg2 import sql

from billonce.db.connections import Connection, Database
from billonce.model.errors import BillonceError

# `idle_session_timeout`, which frees a dead holder's lock, came with Postgres 14.
OLDEST_POSTGRES = 14
# Arbitrary advisory lock key that serializes concurrent `migrate` commands.
_MIGRATION_LOCK = 0x62696C6C6D696772


@dataclass(frozen=True)
class Schema:
    name: str
    migrations: Path

    def migrate(self, database: Database) -> list[str]:
        """Apply pending migrations in one transaction, and return their names."""
        with database.transaction() as connection, connection.cursor() as cursor:
            if connection.server_version < OLDEST_POSTGRES * 10_000:
                raise BillonceError(f"billonce needs Postgres {OLDEST_POSTGRES} or later.")
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_MIGRATION_LOCK])
            cursor.execute(self._format_sql("CREATE SCHEMA IF NOT EXISTS {}"))
            cursor.execute(
                self._format_sql(
                    "CREATE TABLE IF NOT EXISTS {}.migrations"
                    " (name text PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())"
                )
            )
            pending = self._list_pending_migrations(connection)
            for path in pending:
                cursor.execute(path.read_text(encoding="utf-8"))
                cursor.execute(
                    self._format_sql("INSERT INTO {}.migrations VALUES (%s)"), [path.stem]
                )
        return [f"{self.name}/{path.stem}" for path in pending]

    def require_current(self, database: Database) -> None:
        with database.connection() as connection:
            if self._list_pending_migrations(connection):
                raise BillonceError(
                    f"The database's schema {self.name} is not migrated. Run `billonce migrate`."
                )

    def _list_pending_migrations(self, connection: Connection) -> list[Path]:
        migration_paths = sorted(self.migrations.glob("*.sql"))
        with connection.cursor() as cursor:
            cursor.execute("SELECT to_regclass(%s) IS NOT NULL", [f"{self.name}.migrations"])
            if not cursor.fetchall()[0][0]:
                return migration_paths
            cursor.execute(self._format_sql("SELECT name FROM {}.migrations"))
            applied = {row[0] for row in cursor}
        if applied - {path.stem for path in migration_paths}:
            raise BillonceError(
                f"The schema {self.name} was migrated by a newer billonce. Upgrade this one."
            )
        return [path for path in migration_paths if path.stem not in applied]

    def _format_sql(self, statement: str) -> sql.Composed:
        return sql.SQL(statement).format(sql.Identifier(self.name))
