"""The doctor's checks of Postgres, and of the usage source."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any

import psycopg2
from pydantic import SecretStr

from billonce.admin import roles
from billonce.admin.context import AdminContext
from billonce.admin.doctor_checks import Finding, build_skipped_finding, run_check
from billonce.db import Connection, Database, connect, translate_database_errors
from billonce.db.migrations import OLDEST_POSTGRES
from billonce.ledger.schema import SCHEMA as LEDGER_SCHEMA
from billonce.model.advice import Advice, Command
from billonce.model.errors import BillonceError
from billonce.model.period import Period
from billonce.settings import Settings
from billonce.vault.schema import QUERIES as VAULT_QUERIES
from billonce.vault.schema import SCHEMA as VAULT_SCHEMA

_MIGRATE_REMEDY = Advice("Run ", Command("migrate"), ".")
_DATABASE_REMEDY = (
    "Point DATABASE_URL, or the stack's database secret, at the primary of Postgres 14 or later."
    " From a stack, check its subnets and security groups too."
)
_POOLER_REMEDY = "Connect to Postgres directly, or through a pool with `pool_mode = session`."
_USAGE_REMEDY = "Check BILLONCE_USAGE and BILLONCE_USAGE_COLUMNS, and that billonce may read it."
_GRANT_REMEDY = Advice(
    "Run ",
    Command("migrate"),
    ", which grants the table or prints the GRANT for its owner. dbt drops"
    " grants when it rebuilds a table, so name the role in the model's `grants` too.",
)
_NO_VAULT_CONTROLS = [
    (table, "INSERT, UPDATE, DELETE, TRUNCATE", False)
    for table in ("billonce_vault.pause", "billonce_vault.closed_periods")
]
# Per role: (table, privileges, True if required or False if forbidden).
_EXPECTED_PRIVILEGES: dict[roles.DatabaseRole, list[tuple[str, str, bool]]] = {
    "billing": [
        ("billonce.billing_records", "UPDATE", True),
        ("billonce.audit_log", "INSERT", True),
        ("billonce.audit_log", "UPDATE, DELETE, TRUNCATE", False),
        ("billonce.pause", "INSERT, UPDATE, DELETE, TRUNCATE", False),
        ("billonce.waivers", "INSERT, UPDATE", False),
        ("billonce.requests", "INSERT, UPDATE", False),
        *_NO_VAULT_CONTROLS,
        ("billonce_vault.budgets", "INSERT, UPDATE, DELETE, TRUNCATE", False),
    ],
    "minting": [
        ("billonce_vault.keys", "INSERT", True),
        ("billonce_vault.budgets", "INSERT, UPDATE, DELETE, TRUNCATE", False),
        ("billonce_vault.minting_limits", "INSERT, UPDATE, DELETE, TRUNCATE", False),
        *_NO_VAULT_CONTROLS,
    ],
    "proxy": [
        ("billonce_vault.payments", "UPDATE", True),
        *_NO_VAULT_CONTROLS,
        ("billonce_vault.budgets", "INSERT, UPDATE, DELETE, TRUNCATE", False),
    ],
    "look": [
        ("billonce.billing_records", "SELECT", True),
        ("billonce.billing_records", "INSERT, UPDATE, DELETE, TRUNCATE", False),
        ("billonce.pause", "INSERT, UPDATE, DELETE, TRUNCATE", False),
        ("billonce_vault.budgets", "INSERT, UPDATE, DELETE, TRUNCATE", False),
    ],
    "operate": [
        ("billonce.pause", "INSERT", True),
        ("billonce.audit_log", "UPDATE, DELETE, TRUNCATE", False),
        ("billonce_vault.budgets", "INSERT, UPDATE, DELETE, TRUNCATE", False),
    ],
}
# Uses the oid, because name lookup fails in a schema on which the role lacks USAGE.
_HAS_PRIVILEGE_QUERY = """
    SELECT bool_or(has_schema_privilege(n.oid, 'USAGE') AND CASE
        WHEN asked IN ('DELETE', 'TRUNCATE') THEN has_table_privilege(c.oid, asked)
        ELSE has_any_column_privilege(c.oid, asked) END)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, string_to_table(%s, ', ') asked
    WHERE n.nspname || '.' || c.relname = %s
"""


def run_database_checks(context: AdminContext) -> Iterator[Finding]:
    settings = context.settings
    checks: list[tuple[str, Callable[[], str], str]] = [
        ("schema", lambda: _check_schemas(settings), _MIGRATE_REMEDY),
        ("pooler", lambda: _check_session_pooling(settings.ledger_url), _POOLER_REMEDY),
        ("usage", lambda: _check_usage_access(context, settings.ledger_url), _USAGE_REMEDY),
    ]
    if settings.billonce_role_passwords:
        for reader in roles.list_ledger_roles(settings):
            name = f"usage, as {roles.get_role_name(settings, reader)}"
            checks.append((name, partial(_check_usage_as_role, context, reader), _GRANT_REMEDY))
        remedy: str = Advice(
            _MIGRATE_REMEDY, " Revoke any right that was granted by hand or through another role."
        )
        checks += [
            (
                f"role {roles.get_role_name(settings, role)}",
                partial(_check_role_privileges, settings, role),
                remedy,
            )
            for role in roles.list_configured_roles(settings)
        ]
    database = run_check("database", lambda: _check_server(settings.ledger_url), _DATABASE_REMEDY)
    yield database
    for name, check, remedy in checks:
        yield (
            run_check(name, check, remedy) if database.ok else build_skipped_finding(name, database)
        )


def _fetch_row(connection: Connection, statement: str, *parameters: object) -> Any:
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        return cursor.fetchone()


def _check_server(url: SecretStr) -> str:
    with Database(url) as database, database.connection() as connection:
        major, minor = divmod(connection.server_version, 10_000)
        if major < OLDEST_POSTGRES:
            raise BillonceError(f"This is Postgres {major}, and billonce needs {OLDEST_POSTGRES}.")
        if _fetch_row(connection, "SHOW transaction_read_only")[0] == "on":
            raise BillonceError("The database is read-only. It may be a replica.")
        return f"Postgres {major}.{minor}, {connection.info.dbname}, as {connection.info.user}."


def _check_schemas(settings: Settings) -> str:
    with Database(settings.ledger_url) as database:
        LEDGER_SCHEMA.require_current(database)
    with Database(settings.vault_url) as database:
        VAULT_SCHEMA.require_current(database)
    return "The ledger and the vault are migrated."


def _check_session_pooling(url: SecretStr) -> str:
    """Detect transaction pooling, which silently reassigns sessions that hold advisory locks."""
    key = secrets.randbits(63)
    lock_query = "SELECT pg_try_advisory_lock(%s), pg_backend_pid()"
    with (
        translate_database_errors(),
        closing(connect(url)) as holder,
        closing(connect(url)) as contender,
    ):
        try:
            _, backend_pid = _fetch_row(holder, lock_query, key)
            # The pid is checked twice, to detect a pooler that assigns sessions round-robin.
            session_changed = _fetch_row(holder, "SELECT pg_backend_pid()")[0] != backend_pid
            # An open transaction pins the session of `contender`, so `holder` cannot reuse it.
            contender.autocommit = False
            lock_shared, _ = _fetch_row(contender, lock_query, key)
            if (
                lock_shared
                or session_changed
                or _fetch_row(holder, "SELECT pg_backend_pid()")[0] != backend_pid
            ):
                raise BillonceError(
                    "Connections share sessions, so the lock would not keep two runs apart."
                )
        finally:
            # Pooled sessions outlive these connections, and would retain the lock.
            with suppress(psycopg2.Error):
                _fetch_row(
                    contender, "SELECT pg_advisory_unlock(%s) FROM generate_series(1, 2)", key
                )
                contender.rollback()
                _fetch_row(holder, "SELECT pg_advisory_unlock(%s)", key)
    return "An advisory lock stays with its connection, and shuts another out."


def _check_usage_access(context: AdminContext, url: SecretStr) -> str:
    last_month = Period.from_datetime(context.clock()).previous
    with Database(url) as database, database.connection() as connection:
        description = context.usage.check_readable(connection, last_month)
        # A run stages the usage in a temporary table.
        if not _fetch_row(connection, "SELECT has_database_privilege(current_database(), 'TEMP')")[
            0
        ]:
            raise BillonceError(
                f"{connection.info.user} may not create temporary tables. Grant it TEMPORARY on"
                f" the database {connection.info.dbname}."
            )
    return f"{description[:1].upper()}{description[1:]}."


def _check_usage_as_role(context: AdminContext, role: roles.DatabaseRole) -> str:
    return _check_usage_access(context, roles.build_role_url(context.settings, role))


def _check_role_privileges(settings: Settings, role: roles.DatabaseRole) -> str:
    with (
        Database(roles.build_role_url(settings, role)) as database,
        database.connection() as connection,
    ):
        for table, privileges, is_required in _EXPECTED_PRIVILEGES[role]:
            privilege_row = _fetch_row(connection, _HAS_PRIVILEGE_QUERY, privileges, table)
            if bool(privilege_row and privilege_row[0]) != is_required:
                violation = f"lacks {privileges} on" if is_required else "can change"
                raise BillonceError(f"It {violation} {table}.")
        if role == "proxy":
            limit = "SELECT rolconnlimit FROM pg_roles WHERE rolname = current_user"
            stored, expected = (
                _fetch_row(connection, limit)[0],
                roles.compute_proxy_connection_limit(connection, settings),
            )
            _require_limits_match({"connection limit": stored}, {"connection limit": expected})
    if role == "minting":
        with Database(settings.vault_url) as database:
            row = database.run(VAULT_QUERIES.minting_limits)
        _require_limits_match(row._asdict() if row else {}, roles.get_minting_limits(settings))
    return "It can log in and do its work, and cannot raise a budget."


def _require_limits_match(stored: dict[str, int], expected: dict[str, int]) -> None:
    """A role's limits change only when `migrate` runs."""
    for name, value in expected.items():
        if stored.get(name) != value:
            label = name.replace("_", " ")
            raise BillonceError(
                f"Its {label} is {stored.get(name)}, and the settings ask for {value}."
            )
