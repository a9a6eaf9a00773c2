"""Confirming halts, and refusing commands while one is active."""

from collections.abc import Sequence

from billonce.admin.context import AdminContext
from billonce.model.advice import Advice
from billonce.model.errors import Refused
from billonce.model.halts import Halt, describe_halts, join_halt_kinds
from billonce.model.suggested_commands import REASON, build_command


def confirm_halts(context: AdminContext, reason: str) -> list[Halt]:
    """Returns the halts that were confirmed.

    A restore that this call is the first to record is refused once, with its description. Otherwise
    a `resume` that was meant for a pause would confirm a restore that nobody has seen.
    """
    ledger = context.ledger
    halts = ledger.identity.list_active_halts()
    if any(halt.id is None for halt in halts):
        ledger.identity.record_changed_fingerprint()
        raise _build_refusal(halts)
    if halts:
        with ledger.database.transaction() as transaction:
            ledger.identity.confirm_halts(transaction, halts, context.rules.namespace)
            detail = f"Confirmed {join_halt_kinds(halts)}: {reason}"
            ledger.controls.audit(transaction, "resume", detail)
    return halts


def require_not_halted(context: AdminContext) -> None:
    if halts := context.ledger.identity.list_active_halts():
        raise _build_refusal(halts)


def _build_refusal(halts: Sequence[Halt]) -> Refused:
    return Refused(
        Advice(describe_halts(halts), " Then run ", build_command("resume", None, *REASON), ".")
    )
