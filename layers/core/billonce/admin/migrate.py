"""Creating and upgrading the ledger, the vault and the stack's roles."""

from typing import Annotated

from pydantic import StringConstraints

from billonce.admin.context import AdminContext
from billonce.admin.roles import create_roles, set_up_reporting_role
from billonce.admin.vault_controls import copy_controls_to_vault
from billonce.db import Database
from billonce.ledger.schema import SCHEMA as LEDGER
from billonce.model.results.setup import MigrateResult
from billonce.vault.schema import SCHEMA as VAULT

# Postgres truncates identifiers at 63 bytes.
RoleName = Annotated[str, StringConstraints(pattern=r"^[a-z_][a-z0-9_]{0,62}$")]


def migrate(context: AdminContext, *, reporting_role: RoleName | None = None) -> MigrateResult:
    applied = []
    for schema, url in ((LEDGER, context.settings.ledger_url), (VAULT, context.settings.vault_url)):
        with Database(url) as database:
            applied += schema.migrate(database)
    copy_controls_to_vault(context)
    message = f"Applied {', '.join(applied)}." if applied else "The database is up to date."
    roles: list[str] = []
    warnings: list[str] = []
    if context.settings.billonce_role_passwords:
        roles, warnings = create_roles(context.settings, context.usage)
        message += f" The roles {', '.join(roles)} are set up."
    if reporting_role:
        warnings += set_up_reporting_role(context.settings, reporting_role)
        message += f" The role {reporting_role} can read the views in billonce_reporting."
    return MigrateResult(applied=applied, roles=roles, message=message, warnings=warnings)
