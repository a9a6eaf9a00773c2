"""The test Postgres server. It reuses a database if a reset restores its initial state."""

import uuid
from contextlib import closing, contextmanager, suppress

import psycopg2
from pydantic import SecretStr

from billonce.db import connect
from billonce.model.errors import DatabaseUnavailable
from billonce_sandbox.postgres import Postgres
from tests.pooler import Pooler

_OTHER_SESSIONS = """
    SELECT FROM pg_stat_activity WHERE datname = current_database()
        AND backend_type = 'client backend' AND pid <> pg_backend_pid() AND pid <> ALL (%s::int[])
"""
# Objects created after `initdb` have an oid of 16384 or more.
_OURS = "pg_class WHERE oid >= 16384 AND relpersistence <> 't'"
_USED = f"{_OURS} AND relkind = 'r' AND pg_relation_size(oid) > 0"
# `TRUNCATE` invalidates cached plans. A table under ten pages is planned like a new table.
_MAX_BYTES_TO_DELETE = 9 * 8192
_EMPTY = f"""
    SET session_replication_role = replica; SET client_min_messages = warning;
    DO $$ BEGIN
        EXECUTE coalesce((
            SELECT 'DROP TABLE ' || string_agg(oid::regclass::text, ', ') || ' CASCADE' FROM {_OURS}
                AND relkind = 'r' AND relnamespace = 'public'::regnamespace), '');
        EXECUTE coalesce((
            SELECT 'TRUNCATE ' || string_agg(oid::regclass::text, ', ') || ' CASCADE' FROM {_USED}
                AND pg_relation_size(oid) > {_MAX_BYTES_TO_DELETE}), '');
        EXECUTE coalesce((
            SELECT string_agg('DELETE FROM ' || oid::regclass, '; ') FROM {_USED}), '');
    END $$;
    SELECT setval(oid, 1, false) FROM {_OURS} AND relkind = 'S'
"""
# A catalog row gets a new `xmin` at any change. But `TRUNCATE` changes the rows of `pg_class`,
# and a restore that of `pg_database`.
_FINGERPRINT = f"""
    WITH ours AS (SELECT * FROM {_OURS}), parts (part) AS (
    SELECT concat(oid, relname, relnamespace, relowner, relacl, reloptions, relrowsecurity)
        FROM ours
    UNION ALL SELECT xmin::text FROM pg_attribute WHERE attrelid IN (SELECT oid FROM ours)
    UNION ALL SELECT xmin::text FROM pg_statistic WHERE starelid IN (SELECT oid FROM ours)
    UNION ALL SELECT xmin::text FROM pg_proc WHERE oid >= 16384
    UNION ALL SELECT xmin::text FROM pg_rewrite WHERE oid >= 16384
    UNION ALL SELECT xmin::text FROM pg_trigger
    UNION ALL SELECT xmin::text FROM pg_constraint
    UNION ALL SELECT xmin::text FROM pg_default_acl
    UNION ALL SELECT xmin::text FROM pg_namespace WHERE nspname !~ '^pg_'
    UNION ALL SELECT concat(datdba, datacl, datconnlimit, datallowconn) FROM pg_database
        WHERE datname = current_database()
    UNION ALL SELECT xmin::text FROM pg_db_role_setting)
    SELECT md5(string_agg(part, ',' ORDER BY part)) FROM parts
"""


class PooledPostgres(Postgres):
    def __enter__(self):
        super().__enter__()
        # Otherwise the WAL, which only crash recovery needs, allocates up to 1 GB of memory.
        for setting in ("full_page_writes = off", "max_wal_size = '128MB'"):
            self._execute_sql(f"ALTER SYSTEM SET {setting}")
        self._execute_sql("SELECT pg_reload_conf()")
        self.pooler = Pooler(self.get_url(""))
        self._spare = {}
        return self

    def create_database(self, name, template="template1"):
        self.pooler.close_idle_sessions(self.get_url(template))
        return super().create_database(name, template)

    def drop_database(self, name):
        self.pooler.close_idle_sessions(self.get_url(name))
        super().drop_database(name)

    def create_backup(self, name):
        # A failed test may have left a backup database.
        self.drop_database(f"{name}_backup")
        self.create_database(f"{name}_backup", name)

    def restore_backup(self, name):
        """Terminates every connection, as a real restore does."""
        self.drop_database(name)
        self._execute_sql("ALTER DATABASE {} RENAME TO {}", f"{name}_backup", name)

    def list_databases(self, prefix):
        with (
            closing(connect(SecretStr(self.get_url()))) as connection,
            connection.cursor() as cursor,
        ):
            cursor.execute("SELECT datname FROM pg_database WHERE datname ^@ %s", [prefix])
            return [name for (name,) in cursor]

    @contextmanager
    def lease_template_copy(self, template):
        """Yields the name of a database. The template has no table in the schema `public`."""
        copy = self._spare.pop(template, None) if self.pooler.is_on else None
        copy = copy or _ReusableDatabase(self, template)
        yield copy.name
        self.pooler.close_unused_leases(copy.url)
        if self.pooler.is_on and copy.try_reset(self.pooler.list_idle_pids(copy.url)):
            self._spare[template] = copy
        else:
            self.drop_database(copy.name)


def _build_refill_sql(cursor, table):
    cursor.execute(f"SELECT quote_literal(json_agg(t)::text) FROM {table} t")
    rows = cursor.fetchone()[0] or "'[]'"
    return f"INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, {rows})"


class _ReusableDatabase:
    def __init__(self, postgres, template):
        self.name = f"test_{uuid.uuid4().hex}"
        self.url = postgres.create_database(self.name, template)
        with self._open_cursor() as cursor:
            cursor.execute(f"SELECT oid::regclass::text FROM {_USED}")
            # Migrations fill a few tables.
            self._refill = ";".join(
                _build_refill_sql(cursor, table) for (table,) in cursor.fetchall()
            )
            self._as_new = self._read_fingerprint(cursor)

    def try_reset(self, idle_processes):
        """Return False if the database was dropped, is in use, or differs from its template."""
        with suppress(psycopg2.Error, DatabaseUnavailable), self._open_cursor() as cursor:
            cursor.execute(_OTHER_SESSIONS, [idle_processes])
            if not cursor.rowcount:
                cursor.execute(f"{_EMPTY}; {self._refill}")
                return self._read_fingerprint(cursor) == self._as_new
        return False

    def _read_fingerprint(self, cursor):
        cursor.execute(_FINGERPRINT)
        return cursor.fetchone()[0]

    @contextmanager
    def _open_cursor(self):
        with closing(connect(SecretStr(self.url))) as connection:
            yield connection.cursor()
