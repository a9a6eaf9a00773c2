"""A period's stored or proposed records, compared with the previous period."""

from typing import Any

from billonce.db import Connection
from billonce.ledger.records import build_totals_from_rows
from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.ledger.row_conversion import to_result_rows
from billonce.model.period import Period
from billonce.model.record import COLLECTABLE, State
from billonce.model.results.plan import (
    ChangedBill,
    PlannedBill,
    PlannedHold,
    SharedPayerBill,
    TermsTotal,
    UsageChange,
)
from billonce.model.totals import Totals

_sql = load_ledger_queries("plan_preview")
_MAX_LISTED_CUSTOMERS = 10


def set_repeatable_read(within: Connection) -> None:
    """Must be the first statement of the transaction `within`."""
    _sql.set_repeatable_read(within)


class PlanPreview(Repository):
    """Reads the temporary table `outlook`, which either `fill_from_*` method creates."""

    def fill_from_proposal(self, within: Connection) -> None:
        self._run_query(_sql.fill_from_proposal, within)

    def fill_from_records(self, within: Connection, period: Period) -> None:
        self._run_query(_sql.fill_from_records, within, period=period)

    def get_totals(self, within: Connection) -> Totals:
        return build_totals_from_rows(self._run_query(_sql.get_totals, within))

    def get_totals_by_terms(self, within: Connection) -> list[TermsTotal]:
        states = [state.value for state in COLLECTABLE | {State.EXTERNAL}]
        return to_result_rows(
            TermsTotal, self._run_query(_sql.get_totals_by_terms, within, states=states)
        )

    def count_holds_by_reason(self, within: Connection) -> dict[str, int]:
        return {
            row.reason: row.records for row in self._run_query(_sql.count_holds_by_reason, within)
        }

    def list_holds(self, within: Connection, *, offset: int, limit: int) -> list[PlannedHold]:
        return to_result_rows(
            PlannedHold, self._run_query(_sql.list_holds, within, offset=offset, limit=limit)
        )

    def count_changed_bills(self, within: Connection) -> int:
        return int(self._run_query(_sql.count_changed_bills, within))

    def list_changed_bills(
        self, within: Connection, *, offset: int, limit: int
    ) -> list[ChangedBill]:
        rows = self._run_query(_sql.list_changed_bills, within, offset=offset, limit=limit)
        return to_result_rows(ChangedBill, rows)

    def get_shared_payers(
        self, within: Connection, *, offset: int, limit: int
    ) -> list[SharedPayerBill]:
        rows = self._run_query(_sql.get_shared_payers, within, offset=offset, limit=limit)
        return to_result_rows(SharedPayerBill, rows)

    def list_bills(self, within: Connection, *, after: str, limit: int) -> list[PlannedBill]:
        return to_result_rows(
            PlannedBill, self._run_query(_sql.list_bills, within, after=after, limit=limit)
        )

    def compute_checksum(self, within: Connection) -> str:
        return str(self._run_query(_sql.compute_checksum, within))

    def compute_usage_change(self, within: Connection, period: Period) -> dict[str, UsageChange]:
        """By currency. The steps sum exactly to the difference between the two periods' usage."""
        self._run_query(
            _sql.compare_periods, within, period=period, previous_period=period.previous
        )
        change: dict[str, dict[str, Any]] = {}
        for row in self._run_query(_sql.sum_usage_changes, within):
            entry = change.setdefault(
                row.currency,
                {"previous": 0, "current": 0, "steps": {}, "movers": [], "new": [], "vanished": []},
            )
            entry["previous"] += int(row.previous_cents)
            entry["current"] += int(row.current_cents)
            if row.kind == "held_or_void":
                entry["previous_held_or_void"] = int(row.previous_cents)
            entry["steps"][row.kind] = {
                "customers": row.customers,
                "change": int(row.current_cents - row.previous_cents),
            }
        for row in self._run_query(_sql.list_largest_changes, within, limit=_MAX_LISTED_CUSTOMERS):
            change[row.currency]["movers" if row.kind in ("up", "down") else row.kind].append(
                {
                    "customer_id": row.customer_id,
                    "previous": int(row.previous_cents),
                    "current": int(row.current_cents),
                }
            )
        return {currency: UsageChange.model_validate(entry) for currency, entry in change.items()}
