"""Least-privilege grants on the vault for each database role. No role can write a budget."""

from psycopg2 import sql

from billonce.db import Connection
from billonce.model.vault import DEFAULT_GROWTH_LIMIT_PERCENT, DEFAULT_HEADROOM_PERCENT
from billonce.vault.schema import QUERIES

# The minting role may insert only the listed columns of a key. Columns that grant more, such as
# refunds, are reserved for the schema owner, which only the admin function logs in as.
_GRANTS = sql.SQL("""
    REVOKE ALL ON ALL TABLES IN SCHEMA billonce_vault FROM {minting}, {proxy};
    GRANT USAGE ON SCHEMA billonce_vault TO {minting}, {proxy};
    GRANT SELECT ON billonce_vault.migrations, billonce_vault.keys, billonce_vault.budgets,
        billonce_vault.totals TO {minting}, {proxy};

    GRANT INSERT (id, secret_hash, period, namespace, label, minted_at, expires_at, may_charge),
        UPDATE (revoked_at) ON billonce_vault.keys TO {minting};
    GRANT EXECUTE ON FUNCTION billonce_vault.fix_derived_budgets, billonce_vault.prune TO {minting};

    GRANT SELECT, INSERT, UPDATE
        ON billonce_vault.totals, billonce_vault.payments, billonce_vault.charge_requests
        TO {proxy};
    GRANT SELECT, INSERT ON billonce_vault.closed_drafts TO {proxy};
    GRANT SELECT, INSERT, UPDATE (state) ON billonce_vault.line_requests TO {proxy};
    GRANT SELECT, INSERT, UPDATE (verdict, status, stripe_request_id)
        ON billonce_vault.calls TO {proxy};
""")
_READ_BUDGETS = sql.SQL("""
    REVOKE ALL ON ALL TABLES IN SCHEMA billonce_vault FROM {role};
    GRANT USAGE ON SCHEMA billonce_vault TO {role};
    GRANT SELECT ON billonce_vault.migrations, billonce_vault.budgets, billonce_vault.totals,
        billonce_vault.payments TO {role};
""")
# No role can delete a closed period. The column grants are for `get_approval_deadline`.
_OPERATE = sql.SQL("""
    GRANT INSERT, DELETE ON billonce_vault.pause TO {role};
    GRANT INSERT ON billonce_vault.closed_periods TO {role};
    GRANT SELECT (key_id, called_at, verdict) ON billonce_vault.calls TO {role};
    GRANT SELECT (id, only_call) ON billonce_vault.keys TO {role};
""")


def grant_vault_roles(
    connection: Connection,
    *,
    minting_role: str,
    proxy_role: str,
    headroom_percent: int = DEFAULT_HEADROOM_PERCENT,
    growth_limit_percent: int = DEFAULT_GROWTH_LIMIT_PERCENT,
    retention_days: int = 400,
) -> None:
    """Run as the schema's owner, after migrating. Idempotent.

    The limits are stored, since a minting role that could pass them could choose its budget.
    """
    roles = {"minting": sql.Identifier(minting_role), "proxy": sql.Identifier(proxy_role)}
    with connection.cursor() as cursor:
        cursor.execute(_GRANTS.format(**roles))
    QUERIES.store_minting_limits(
        connection,
        headroom_percent=headroom_percent,
        growth_limit_percent=growth_limit_percent,
        retention_days=retention_days,
    )


def grant_budget_reading(connection: Connection, role: str) -> None:
    connection.cursor().execute(_READ_BUDGETS.format(role=sql.Identifier(role)))


def grant_operate_role(connection: Connection, role: str) -> None:
    """Let `role` pause, resume and close. Call it after `grant_budget_reading`, which revokes."""
    connection.cursor().execute(_OPERATE.format(role=sql.Identifier(role)))
