"""Checkpoints that persist a comparison's temporary tables between invocations."""

from datetime import timedelta
from typing import Any

from psycopg2.extras import Json

from billonce.ledger.plan_preview import set_repeatable_read
from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.model.period import Period

_sql = load_ledger_queries("comparison_checkpoints")
# A checkpoint survives a few sweeps. After that, its Stripe data is too stale to report.
LIFETIME = timedelta(hours=1)


class ComparisonCheckpoints(Repository):
    """Shares the connection of a `Comparison` on which `create_temp_tables` was called."""

    def restore_checkpoint(
        self, period: Period, owner: str, basis: object
    ) -> dict[str, Any] | None:
        """Restore the tables and return the position, if an unexpired checkpoint has `basis`."""
        with self._database.transaction() as transaction:
            set_repeatable_read(transaction)
            key = {"period": period, "owner": owner}
            saved = self._run_query(_sql.get_checkpoint, transaction, **key, lifetime=LIFETIME)
            if saved is None or saved.pop("basis") != basis:
                return None
            self._run_query(_sql.restore_checkpoint, transaction, **key)
        return dict(saved)

    def save_checkpoint(
        self, period: Period, owner: str, basis: object, position: dict[str, Any]
    ) -> None:
        with self._database.transaction() as transaction:
            saved = Json(position | {"basis": basis})
            self._run_query(
                _sql.save_checkpoint, transaction, period=period, owner=owner, position=saved
            )

    def delete_checkpoint(self, period: Period, owner: str) -> None:
        with self._database.transaction() as transaction:
            key = {"period": period, "owner": owner}
            for row in self._run_query(
                _sql.delete_checkpoints, transaction, **key, lifetime=LIFETIME
            ):
                self._run_query(
                    _sql.delete_checkpoint_rows, transaction, period=row.period, owner=row.owner
                )
