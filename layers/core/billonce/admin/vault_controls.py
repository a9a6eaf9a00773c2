"""Copying the ledger's pause and closed periods to the vault, which never reads the ledger."""

from collections.abc import Iterator
from contextlib import contextmanager

from billonce.admin.context import AdminContext
from billonce.db import Database
from billonce.ledger.controls import Controls
from billonce.ledger.periods import Periods
from billonce.vault.controls import VaultControls
from billonce.vault.schema import SCHEMA


@contextmanager
def open_vault_controls(context: AdminContext) -> Iterator[VaultControls]:
    with Database(context.settings.vault_url, reconnect=True) as database:
        SCHEMA.require_current(database)
        yield VaultControls(database, context.clock)


def copy_controls_to_vault(context: AdminContext) -> None:
    """Add the restrictions that the vault lacks after an upgrade or a restore. Remove none."""
    with Database(context.settings.ledger_url) as database:
        periods = Periods(database, context.clock, context.actor).list_periods()
        is_paused = Controls(database, context.clock, context.actor).get_current_pause() is not None
    with open_vault_controls(context) as vault:
        if is_paused:
            vault.set_pause()
        vault.close_periods(opened.period for opened in periods if opened.closed_at)
