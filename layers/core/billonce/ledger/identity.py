"""The ledger's id and database fingerprint, and its halts."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from billonce.db import Connection
from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.model.halts import Halt, HaltKind

_sql = load_ledger_queries("identity")


@dataclass(frozen=True)
class Confirmation:
    confirmed_at: datetime
    is_separate_ledger: bool


class Identity(Repository):
    def get_ledger_id(self) -> str | None:
        """`None` until the first operator command or period."""
        ledger_id: str | None = self._run_query(_sql.get_ledger_id)
        return ledger_id

    def list_active_halts(self) -> list[Halt]:
        rows = self._run_query(_sql.list_active_halts)
        return [Halt(**row._asdict() | {"kind": HaltKind(row.kind)}) for row in rows]

    def record_changed_fingerprint(self) -> None:
        """Afterwards every active halt has an id."""
        self._run_query(_sql.record_changed_fingerprint)

    def record_halt(
        self,
        kind: HaltKind,
        object_id: str,
        created_at: datetime,
        other_ledger_id: str | None = None,
        namespace: str | None = None,
    ) -> None:
        """Does nothing if a halt with this `kind` and `other_ledger_id` is active."""
        self._run_query(
            _sql.record_halt,
            kind=kind.value,
            object_id=object_id,
            created_at=created_at,
            other_ledger_id=other_ledger_id,
            namespace=namespace,
        )

    def get_last_confirmation(
        self, kind: HaltKind, other_ledger_id: str | None = None
    ) -> Confirmation | None:
        row = self._run_query(
            _sql.get_last_confirmation, kind=kind.value, other_ledger_id=other_ledger_id
        )
        return Confirmation(*row) if row else None

    def get_newest_stored_object(self) -> tuple[str, datetime] | None:
        """The id of a charge, invoice or intent, and the `updated_at` of its record."""
        row = self._run_query(_sql.get_newest_stored_object)
        return (row.object_id, row.updated_at) if row else None

    def record_notice(self, halt: Halt) -> None:
        self._run_query(_sql.record_notice, halt_id=halt.id)

    def confirm_halts(self, within: Connection, halts: Sequence[Halt], namespace: str) -> None:
        """`namespace` is the current value of BILLONCE_NAMESPACE."""
        for halt in halts:
            is_separate = halt.kind is HaltKind.SECOND_LEDGER and halt.namespace != namespace
            self._run_query(
                _sql.confirm_halt, within, halt_id=halt.id, is_separate_ledger=is_separate
            )
            if halt.kind is HaltKind.RESTORE:
                self._run_query(_sql.update_fingerprint, within)
            if is_separate:
                self._run_query(
                    _sql.replace_unused_namespace,
                    within,
                    old_namespace=halt.namespace,
                    new_namespace=namespace,
                )
