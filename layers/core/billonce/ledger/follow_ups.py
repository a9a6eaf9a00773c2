"""Follow-ups: problems that need operator action after a bill was paid or sent, in any period."""

from collections.abc import Sequence

from billonce.db import Connection
from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.model.follow_ups import FollowUp
from billonce.model.period import Period

_sql = load_ledger_queries("follow_ups")


class FollowUps(Repository):
    def list_follow_ups(
        self, period: Period | None = None, customer_id: str | None = None
    ) -> list[FollowUp]:
        """Ordered by period and kind, then by amount, descending."""
        rows = self._run_query(_sql.list_follow_ups, period=period, customer_id=customer_id)
        return [FollowUp(**row._asdict() | {"period": Period.parse(row.period)}) for row in rows]

    def mark_notified(self, follow_ups: Sequence[FollowUp]) -> None:
        self._run_query(
            _sql.upsert_known_follow_ups, ids=list({each.id for each in follow_ups}), accepted=False
        )

    def accept_follow_up(self, within: Connection, follow_up: FollowUp) -> None:
        self._run_query(_sql.upsert_known_follow_ups, within, ids=[follow_up.id], accepted=True)
