"""The latest reconciliation of each period, and the differences that operators have accepted."""

from billonce.ledger.plan_preview import set_repeatable_read
from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.ledger.row_conversion import to_json_rows
from billonce.model.differences import Difference, Kind
from billonce.model.period import Period
from billonce.model.reconciliation import KindTally, Reconciliation

_sql = load_ledger_queries("reconciliations")


class Reconciliations(Repository):
    def get_latest(
        self, period: Period, *, offset: int = 0, limit: int = 0
    ) -> Reconciliation | None:
        """Includes one page of differences: unexplained first, then by amount, descending."""
        with self._database.transaction() as transaction:
            set_repeatable_read(transaction)
            saved = self._run_query(_sql.get_summary, transaction, period=period)
            if saved is None:
                return None
            tallies = self._run_query(_sql.sum_differences_by_kind, transaction, period=period)
            rows = self._run_query(
                _sql.list_differences, transaction, period=period, offset=offset, limit=limit
            )
        return Reconciliation(
            period,
            saved.checked_at,
            saved.usage_compared,
            saved.sums,
            [KindTally(**row) for row in to_json_rows(tallies)],
            [Difference(**row) for row in to_json_rows(rows)],
        )

    def list_differences_after(self, period: Period, after: str, limit: int) -> list[Difference]:
        """Keyset pagination by id, which is efficient for reading all differences."""
        rows = self._run_query(_sql.list_differences_after, period=period, after=after, limit=limit)
        return [Difference(**row) for row in to_json_rows(rows)]

    def accept_differences(
        self, period: Period, reason: str, *, id: str | None, kind: Kind | None
    ) -> int:
        """Accept the difference `id`, or all of `kind`. Returns how many were unexplained."""
        filters = {"id": id, "kind": kind and kind.value}
        return int(
            self._run_query(_sql.accept_differences, period=period, reason=reason, **filters)
        )
