"""Pausing billing, and waiving alerts."""

import re
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta

from psycopg2 import errors

from billonce.admin.arguments import Name, Reason
from billonce.admin.context import AdminContext
from billonce.admin.halts import confirm_halts
from billonce.admin.vault_controls import copy_controls_to_vault, open_vault_controls
from billonce.db import Database
from billonce.ledger.controls import Controls
from billonce.ledger.schema import SCHEMA
from billonce.model.advice import Advice
from billonce.model.errors import BadInput, BillonceError, DatabaseUnavailable
from billonce.model.halts import join_halt_kinds
from billonce.model.results.actions import PauseResult, WaiveResult
from billonce.model.suggested_commands import REASON, build_command
from billonce.vault.controls import VaultControls

# Waivers must expire, so that a forgotten one cannot bypass the gate indefinitely.
_MAX_WAIVER_DURATION = timedelta(days=92)


def pause(context: AdminContext, *, reason: Reason) -> PauseResult:
    """Pause billing. Uses one connection per database, and works before a pending `migrate`.

    The vault is written first, so that after a crash it rejects payments from every key.
    """
    settings = context.settings
    ledger_url = settings.ledger_url
    with ExitStack() as stack:
        # Both connect on first use, so a failure of one does not prevent the other's write.
        ledger_database, vault_database = (
            stack.enter_context(Database(url, urgent=True, reconnect=True))
            for url in (ledger_url, settings.vault_url)
        )
        if settings.vault_url == ledger_url:
            vault_database = ledger_database
        vault = VaultControls(vault_database, context.clock)
        vault_error = _try_pause_vault(vault)
        if isinstance(vault_error, DatabaseUnavailable) and vault_database is ledger_database:
            raise vault_error
        try:
            changed = Controls(ledger_database, context.clock, context.actor).pause(reason)
        except errors.UndefinedTable:
            SCHEMA.require_current(ledger_database)
            raise
        # A concurrent `resume` may have cleared the vault's pause before the ledger's was written.
        if error := vault_error or _try_pause_vault(vault):
            raise BillonceError(
                "Billing is paused in the ledger but not in the vault, so a script's vault key can"
                f" still charge. Repeat `billonce pause`. {error}"
            ) from error
    return PauseResult(
        paused=True,
        changed=changed,
        message="Billing is paused. Payments in flight are still recorded."
        if changed
        else "Billing was already paused.",
        next_step=Advice("To go on, run ", build_command("resume", None, *REASON), "."),
    )


def _try_pause_vault(vault: VaultControls) -> BillonceError | None:
    """Return the error, if any. A vault with no `pause` table gets the pause from `migrate`."""
    try:
        with suppress(errors.UndefinedTable):
            vault.set_pause()
    except BillonceError as error:
        return error
    return None


def resume(context: AdminContext, *, reason: Reason) -> PauseResult:
    """The vault is written last, so that after a crash it still refuses payments."""
    halts = confirm_halts(context, reason)
    changed = context.ledger.controls.resume(reason) or bool(halts)
    # A restored vault must have its closed periods before it accepts payments.
    copy_controls_to_vault(context)
    with open_vault_controls(context) as vault:
        changed |= vault.clear_pause()
        # A concurrent `pause` may have written both databases since the ledger's was cleared.
        if context.ledger.controls.get_current_pause():
            vault.set_pause()
    confirmed = f" Confirmed: {join_halt_kinds(halts)}." if halts else ""
    return PauseResult(
        paused=False,
        changed=changed,
        message=f"Billing may go on.{confirmed}" if changed else "Billing was not paused.",
        next_step=Advice(
            "Run ", build_command("run"), ". A deployed stack also goes on by itself."
        ),
    )


def waive(context: AdminContext, *, alert_id: Name, until: Name, reason: Reason) -> WaiveResult:
    alert_id = _parse_alert_id(alert_id)
    end, now = _parse_waiver_expiry(until), context.clock()
    if not now < end <= now + _MAX_WAIVER_DURATION:
        raise BadInput(f"--until must lie within the next {_MAX_WAIVER_DURATION.days} days.")
    controls = context.ledger.controls
    controls.waive_alert(alert_id, end, reason)
    message = f"Billing may pass alert {alert_id} until {end:%Y-%m-%d %H:%M} UTC."
    if alert_id not in controls.get_unresolved_alert_ids():
        message += " No run has met an alert with this id, so check its spelling."
    return WaiveResult(alert_id=alert_id, until=end.isoformat(), message=message)


def _parse_alert_id(alert: str) -> str:
    """Return the alert id from `alert`, which is an id or an alert page URL."""
    if "://" not in alert:
        return alert
    if url_match := re.search(r"/(?:alerts|incidents)/([\w-]+)", alert):
        return url_match[1]
    raise BadInput("That URL names no alert. Give the alert's id, or a URL with /alerts/ID.")


def _parse_waiver_expiry(text: str) -> datetime:
    """Parse ISO 8601 `text`, defaulting to UTC. A date without a time means the end of that day."""
    try:
        expiry = datetime.fromisoformat(text)
        if re.fullmatch(r"[\d-]+", text):
            expiry += timedelta(days=1)
        return expiry.astimezone(UTC) if expiry.tzinfo else expiry.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        raise BadInput(
            f"{text[:40]!r} is not a time: write --until as 2026-12-05 or 2026-12-05T18:00."
        ) from None
