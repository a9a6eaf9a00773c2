"""Evidence that the ledger and Stripe do not share one history, which stops collection."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from billonce.model.formatting import format_utc_time


class HaltKind(StrEnum):
    RESTORE = "restore"
    SECOND_LEDGER = "second_ledger"
    OTHER_ACCOUNT = "other_account"


@dataclass(frozen=True)
class Halt:
    """A row of `billonce.active_halts`."""

    id: str | None
    kind: HaltKind
    object_id: str | None
    other_ledger_id: str | None
    namespace: str | None
    lost_since: datetime | None
    was_notified: bool

    def describe(self) -> str:
        if self.kind is HaltKind.SECOND_LEDGER:
            return (
                f"Another ledger created {self.object_id} at Stripe, in this ledger's namespace"
                f" {self.namespace!r}. If it bills another product, set BILLONCE_NAMESPACE to a"
                " different value before you resume. If this ledger replaces it, stop it and keep"
                " the namespace: its payments are then adopted, and its receipts, voids and"
                " credits must be entered again."
            )
        if self.kind is HaltKind.OTHER_ACCOUNT:
            return (
                f"Stripe does not have {self.object_id}, which this ledger stores, so the Stripe"
                " key is for another account. Correct the key before you resume, unless you have"
                " moved accounts: payments in the old account are not visible from the new one."
            )
        evidence = (
            f"Stripe has {self.object_id}, whose attempt this ledger never recorded"
            if self.object_id
            else "its database fingerprint changed"
        )
        since = format_utc_time(self.lost_since) if self.lost_since else "the backup"
        return (
            f"The ledger was restored, copied or failed over: {evidence}. Receipts, voids, credits,"
            f" renames, releases, approvals and a pause recorded after {since} may be lost. Enter"
            " them again before you resume."
        )


def describe_halts(halts: Iterable[Halt]) -> str:
    return " ".join(["Collection is halted.", *dict.fromkeys(halt.describe() for halt in halts)])


def join_halt_kinds(halts: Iterable[Halt]) -> str:
    return ", ".join(sorted({halt.kind.value for halt in halts}))
