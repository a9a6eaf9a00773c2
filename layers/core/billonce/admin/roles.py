"""Least-privilege database roles, one for each of the stack's functions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

import psycopg2
from psycopg2 import errors, sql
from psycopg2.extensions import encrypt_password, make_dsn
from pydantic import SecretStr

from billonce.admin.grants import grant_ledger_privileges, grant_reporting_views
from billonce.db import Connection, Database
from billonce.db.addresses import parse_address
from billonce.model.advice import Advice, Command
from billonce.model.errors import BadInput, BillonceError, Refused
from billonce.services.usage import UsageSource
from billonce.services.usage.staging import QUERIES as USAGE_QUERIES
from billonce.settings import Settings
from billonce.vault.grants import grant_budget_reading, grant_operate_role, grant_vault_roles

DatabaseRole = Literal["billing", "minting", "proxy", "look", "operate"]
SERVICE_ROLES: tuple[DatabaseRole, ...] = ("billing", "minting", "proxy")
# Created only if they have a password. The `approve` permission uses the owner role.
_OPERATOR_ROLES: tuple[DatabaseRole, ...] = ("look", "operate")
_VAULT_ROLES = ("minting", "proxy")

# Arbitrary advisory lock key that serializes concurrent `migrate` commands.
_ROLES_LOCK = 0x62696C6C726F6C65

# Neon's error for a hashed password, raised at commit.
_PLAINTEXT_PASSWORD_ERROR = "only supports being given plaintext passwords"
# Connections that the proxy role's limit leaves for other functions and operators.
_RESERVED_CONNECTIONS = 20

_EXISTING_ROLE = """
    SELECT shobj_description(oid, 'pg_authid') AS mark,
        pg_has_role(oid, current_user, 'MEMBER') AS acts_as_owner
    FROM pg_roles WHERE rolname = %s
"""


def get_role_name(settings: Settings, role_kind: DatabaseRole) -> str:
    return f"{settings.billonce_role_prefix}_{role_kind}"


def list_configured_roles(settings: Settings) -> list[DatabaseRole]:
    passwords = settings.billonce_role_passwords
    return [
        *SERVICE_ROLES,
        *(
            role_kind
            for role_kind in _OPERATOR_ROLES
            if get_role_name(settings, role_kind) in passwords
        ),
    ]


def list_ledger_roles(settings: Settings) -> list[DatabaseRole]:
    """Return the roles that read the ledger and the usage."""
    return [
        role_kind for role_kind in list_configured_roles(settings) if role_kind not in _VAULT_ROLES
    ]


def build_role_url(settings: Settings, role_kind: DatabaseRole) -> SecretStr:
    """The owner's connection string, with the role's name and password in place of its own."""
    owner = settings.vault_url if role_kind in _VAULT_ROLES else settings.ledger_url
    login = {
        "user": get_role_name(settings, role_kind) + settings.billonce_database_user_suffix,
        "password": _get_role_password(settings, role_kind).get_secret_value(),
    }
    return SecretStr(make_dsn(None, **parse_address(owner) | login))


def compute_proxy_connection_limit(connection: Connection, settings: Settings) -> int:
    """Return the configured limit, or enough for two concurrent runs, capped to leave a reserve."""
    cursor = connection.cursor()
    cursor.execute("SHOW max_connections")
    max_connections = int(cursor.fetchall()[0][0])
    available = max(max_connections - _RESERVED_CONNECTIONS, max_connections // 2)
    return settings.billonce_proxy_connections or min(2 * settings.billonce_workers + 16, available)


def get_minting_limits(settings: Settings) -> dict[str, int]:
    return {
        "headroom_percent": settings.billonce_headroom_percent,
        "growth_limit_percent": settings.billonce_growth_limit_percent,
        "retention_days": settings.billonce_retention_days,
    }


def create_roles(settings: Settings, usage: UsageSource) -> tuple[list[str], list[str]]:
    """Run as the owner, after migrating. Return role names and missing-grant warnings."""
    names = {
        role_kind: get_role_name(settings, role_kind)
        for role_kind in list_configured_roles(settings)
    }
    operators = [role_kind for role_kind in _OPERATOR_ROLES if role_kind in names]

    def grant_in_ledger(connection: Connection) -> list[str]:
        warnings = _check_user_suffix(connection, settings)
        for role_kind in list_ledger_roles(settings):
            grant_ledger_privileges(connection, names[role_kind], role_kind)
            warnings += _grant_database(connection, names[role_kind], "CONNECT", "TEMPORARY")
            # Any other name is a file, or a table in another database.
            if usage.name == f"table {settings.billonce_usage}":
                warnings += _grant_usage_table(
                    connection, names[role_kind], settings.billonce_usage
                )
        return warnings

    def grant_in_vault(connection: Connection) -> list[str]:
        minting, proxy = names["minting"], names["proxy"]
        grant_vault_roles(
            connection, minting_role=minting, proxy_role=proxy, **get_minting_limits(settings)
        )
        connection.cursor().execute(
            sql.SQL("ALTER ROLE {} CONNECTION LIMIT %s").format(sql.Identifier(proxy)),
            [compute_proxy_connection_limit(connection, settings)],
        )
        for role_kind in operators:
            grant_budget_reading(connection, names[role_kind])
        if "operate" in names:
            grant_operate_role(connection, names["operate"])
        roles = (minting, proxy, *(names[role_kind] for role_kind in operators))
        return [each for role in roles for each in _grant_database(connection, role, "CONNECT")]

    warnings = _set_up_roles(
        settings, settings.ledger_url, list_ledger_roles(settings), grant_in_ledger
    )
    # A vault in a database of its own may be on another server, with roles of its own.
    vault_operators = (
        operators
        if _get_host_and_port(settings.vault_url) != _get_host_and_port(settings.ledger_url)
        else []
    )
    warnings += _set_up_roles(
        settings, settings.vault_url, ["minting", "proxy", *vault_operators], grant_in_vault
    )
    return list(names.values()), list(dict.fromkeys(warnings))


def set_up_reporting_role(settings: Settings, role: str) -> list[str]:
    """Grant `role` the reporting views. A new role has no login. Return missing-grant warnings."""
    with _open_locked_transaction(settings.ledger_url) as connection:
        cursor = connection.cursor()
        cursor.execute(_EXISTING_ROLE, [role])
        if cursor.fetchone() is None:
            try:
                cursor.execute(sql.SQL("CREATE ROLE {}").format(sql.Identifier(role)))
            except (errors.InsufficientPrivilege, errors.ReservedName) as error:
                cause = error.diag.message_primary
                raise Refused(f"Cannot create the role {role}: {cause}.") from None
        grant_reporting_views(connection, role)
        return _grant_database(connection, role, "CONNECT")


def _get_host_and_port(url: SecretStr) -> tuple[str | None, str]:
    address = parse_address(url)
    return address.get("host"), address.get("port", "5432")


def _set_up_roles(
    settings: Settings,
    url: SecretStr,
    to_create: list[DatabaseRole],
    grant: Callable[[Connection], list[str]],
    *,
    hashed: bool = True,
) -> list[str]:
    try:
        with _open_locked_transaction(url) as connection:
            for role_kind in to_create:
                _create_or_update_role(connection, settings, role_kind, hashed)
            return grant(connection)
    except psycopg2.InternalError as error:
        cause = error.diag.message_primary or ""
    if hashed and _PLAINTEXT_PASSWORD_ERROR in cause:
        return _set_up_roles(settings, url, to_create, grant, hashed=False)
    raise BillonceError(f"Cannot set up the roles: {cause}")


def _check_user_suffix(connection: Connection, settings: Settings) -> list[str]:
    """Poolers such as Supabase's route to a database by the user name's suffix."""
    cursor = connection.cursor()
    cursor.execute("SELECT session_user")
    suffix = connection.info.user.removeprefix(cursor.fetchall()[0][0])
    if not suffix.startswith(".") or suffix == settings.billonce_database_user_suffix:
        return []
    return [
        "The roles cannot log in through this pooler until the stack's DatabaseUserSuffix, or"
        f" BILLONCE_DATABASE_USER_SUFFIX, is set to {suffix}"
    ]


def _get_role_password(settings: Settings, role_kind: DatabaseRole) -> SecretStr:
    role = get_role_name(settings, role_kind)
    password = settings.billonce_role_passwords.get(role)
    if not (password and password.get_secret_value().isprintable()):
        raise BadInput(f"BILLONCE_ROLE_PASSWORDS has no printable password for the role {role}.")
    return password


@contextmanager
def _open_locked_transaction(url: SecretStr) -> Iterator[Connection]:
    with Database(url) as database, database.transaction() as connection:
        connection.cursor().execute("SELECT pg_advisory_xact_lock(%s)", [_ROLES_LOCK])
        yield connection


def _create_or_update_role(
    connection: Connection, settings: Settings, role_kind: DatabaseRole, hashed: bool
) -> None:
    role, password = (
        get_role_name(settings, role_kind),
        _get_role_password(settings, role_kind).get_secret_value(),
    )
    # Roles are cluster-wide. Two stacks that shared one would overwrite each other's password.
    comment = f"billonce, for the database {connection.info.dbname}"
    cursor = connection.cursor()
    cursor.execute(_EXISTING_ROLE, [role])
    existing = cursor.fetchone()
    if existing:
        existing_comment, acts_as_owner = existing
        if acts_as_owner:
            raise Refused(f"The role {role} has the owner's rights. Choose another role prefix.")
        if existing_comment not in (None, comment):
            names = (get_role_name(settings, each) for each in list_configured_roles(settings))
            reset_statements = (f"COMMENT ON ROLE {name} IS NULL;" for name in names)
            raise Refused(
                f"The role {role} is in use elsewhere ({existing_comment!r})."
                " Choose another role prefix."
                f" If the ledger has moved here, run: {' '.join(reset_statements)}"
            )
    if hashed:
        # The server may log the statement.
        password = encrypt_password(password, role, connection, "scram-sha-256")
    statement = sql.SQL("{verb} ROLE {role} LOGIN PASSWORD %s; COMMENT ON ROLE {role} IS %s")
    verb = sql.SQL("ALTER" if existing else "CREATE")
    try:
        cursor.execute(statement.format(verb=verb, role=sql.Identifier(role)), [password, comment])
    except psycopg2.Error as error:
        if error.pgcode is None or isinstance(error, psycopg2.InternalError):
            raise
        raise BillonceError(
            f"Cannot set up the role {role}: {error.diag.message_primary}. The database's owner"
            " needs CREATEROLE, and ADMIN OPTION on a role that someone else created."
        ) from None


def _grant_database(connection: Connection, role: str, *privileges: str) -> list[str]:
    database = connection.info.dbname
    return [
        warning
        for privilege in privileges
        for warning in _try_grant_privilege(
            connection, role, privilege, "database", sql.Identifier(database)
        )
    ]


def _grant_usage_table(connection: Connection, role: str, table: str) -> list[str]:
    tables = []
    with _suppress_privilege_error(connection):
        tables = list(USAGE_QUERIES.find_tables(connection, name=table))
    if not tables or (len(tables) > 1 and not tables[0].is_exact):
        return [
            Advice(
                f"The database's owner cannot find the usage table {table}, so {role} was not",
                Advice(" granted it. When it can, run ", Command("migrate"), " again."),
            )
        ]
    schema, name = tables[0].schema_name, tables[0].table_name
    return [
        *_try_grant_privilege(connection, role, "USAGE", "schema", sql.Identifier(schema)),
        *_try_grant_privilege(connection, role, "SELECT", "table", sql.Identifier(schema, name)),
    ]


def _try_grant_privilege(
    connection: Connection, role: str, privilege: str, kind: str, target: sql.Identifier
) -> list[str]:
    """Grant `privilege` and verify it: if another role owns `target`, Postgres often only warns."""
    grant = sql.SQL(f"GRANT {privilege} ON {kind.upper()} {{}} TO {{}}").format(
        target, sql.Identifier(role)
    )
    # Only a table's name is parsed as SQL.
    name = target.as_string(connection) if kind == "table" else target.string
    cursor = connection.cursor()
    with _suppress_privilege_error(connection):
        cursor.execute(grant)
    with _suppress_privilege_error(connection):
        cursor.execute(f"SELECT has_{kind}_privilege(%s, %s, %s)", [role, name, privilege])
        if cursor.fetchall()[0][0]:
            return []
    return [f"Have the {kind}'s owner run: {grant.as_string(connection)}"]


@contextmanager
def _suppress_privilege_error(connection: Connection) -> Iterator[None]:
    cursor = connection.cursor()
    cursor.execute("SAVEPOINT attempt")
    try:
        yield
    except errors.InsufficientPrivilege:
        cursor.execute("ROLLBACK TO attempt")
