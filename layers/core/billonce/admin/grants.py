"""Ledger privileges of each database role. The vault's grants are in `vault/grants.py`."""

from psycopg2 import sql

from billonce.db import Connection
from billonce.model.permissions import Permission

# Tables that a role can write only if it has this permission. Billing has none, and can write
# every other table, including one that a later migration adds.
RESERVED: dict[Permission, tuple[str, ...]] = {
    "operate": (
        *("pause", "waivers", "accepted_differences", "accepted_drift", "requests"),
        *("identity", "halt_confirmations", "renamed_ids"),
    ),
    "approve": ("migrations",),
}
APPEND_ONLY = ("audit_log", "movements", "halts")
# Only the owner can delete from tables that are not listed here.
DELETABLE = (
    *("adjustments", "bill_lines", "changes", "differences", "notices", "pause", "tallies"),
    *("unfinished_comparisons", "unfinished_comparison_rows"),
)

_READ = """
    REVOKE ALL ON ALL TABLES IN SCHEMA billonce FROM {role};
    ALTER DEFAULT PRIVILEGES IN SCHEMA billonce REVOKE ALL ON TABLES FROM {role};
    GRANT USAGE ON SCHEMA billonce TO {role};
    GRANT SELECT ON ALL TABLES IN SCHEMA billonce TO {role};
    ALTER DEFAULT PRIVILEGES IN SCHEMA billonce GRANT SELECT ON TABLES TO {role};
"""
_READ_VIEWS = """
    GRANT USAGE ON SCHEMA billonce_reporting TO {role};
    GRANT SELECT ON ALL TABLES IN SCHEMA billonce_reporting TO {role};
    ALTER DEFAULT PRIVILEGES IN SCHEMA billonce_reporting GRANT SELECT ON TABLES TO {role};
"""
_WRITE = """
    GRANT INSERT, UPDATE ON ALL TABLES IN SCHEMA billonce TO {role};
    GRANT DELETE ON {deletable} TO {role};
    GRANT USAGE ON ALL SEQUENCES IN SCHEMA billonce TO {role};
    ALTER DEFAULT PRIVILEGES IN SCHEMA billonce GRANT INSERT, UPDATE ON TABLES TO {role};
    ALTER DEFAULT PRIVILEGES IN SCHEMA billonce GRANT USAGE ON SEQUENCES TO {role};
    REVOKE UPDATE ON {append_only} FROM {role};
    REVOKE INSERT, UPDATE, DELETE ON {reserved} FROM {role};
"""
_RESERVED_FROM = {
    "billing": (*RESERVED["operate"], *RESERVED["approve"]),
    "operate": RESERVED["approve"],
}


def grant_ledger_privileges(connection: Connection, role: str, role_kind: str) -> None:
    """Revoke all privileges of `role` first, so that manual grants are removed."""
    reserved = _RESERVED_FROM.get(role_kind)
    statement = sql.SQL(_READ + _WRITE if reserved else _READ).format(
        role=sql.Identifier(role),
        deletable=_join_table_identifiers(DELETABLE),
        append_only=_join_table_identifiers(APPEND_ONLY),
        reserved=_join_table_identifiers(reserved or ()),
    )
    connection.cursor().execute(statement)
    grant_reporting_views(connection, role)


def grant_reporting_views(connection: Connection, role: str) -> None:
    """Views run with their owner's privileges, so `role` needs none on the tables."""
    connection.cursor().execute(sql.SQL(_READ_VIEWS).format(role=sql.Identifier(role)))


def _join_table_identifiers(names: tuple[str, ...]) -> sql.Composed:
    return sql.SQL(", ").join(sql.Identifier("billonce", name) for name in names)
