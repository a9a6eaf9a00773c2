"""The line items of each bill's usage."""

from collections.abc import Iterable
from decimal import Decimal
from itertools import groupby
from typing import Any

from billonce.db import Connection
from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.model.lines import Line
from billonce.model.period import Period
from billonce.model.results.lines import DescriptionTotal, LineRow, LineTotals, PlannedLines

_sql = load_ledger_queries("lines")
_MAX_LISTED_DESCRIPTIONS = 20


def sync_lines_from_proposal(within: Connection, period: Period) -> None:
    """Write the lines of new bills and of bills that track the source. Skip unchanged lines."""
    if _sql.has_staged_or_stored_lines(within, period=period):
        for query in (_sql.create_proposed_lines, _sql.delete_changed, _sql.insert_missing):
            query(within, period=period)


class Lines(Repository):
    def list_lines(self, period: Period, customer_id: str) -> list[Line]:
        """Return the usage lines, ordered by description. Adjustments are not included."""
        rows = self._run_query(
            _sql.list_lines, period=period, customer_id=customer_id, offset=0, limit=None
        )
        return [Line(*row) for row in rows]

    def list_line_page(self, period: Period, customer_id: str, **window: int) -> list[LineRow]:
        return _to_line_rows(
            self._run_query(_sql.list_lines, period=period, customer_id=customer_id, **window)
        )

    def fill_preview_from_proposal(self, within: Connection, period: Period) -> None:
        """Call after `PlanPreview` is filled, and before either `get_preview_*` method.

        The same applies to `fill_preview_from_records`.
        """
        self._run_query(_sql.create_proposed_lines, within, period=period)
        self._run_query(_sql.fill_preview_from_proposal, within, period=period)

    def fill_preview_from_records(self, within: Connection, period: Period) -> None:
        self._run_query(_sql.fill_preview_from_records, within, period=period)

    def get_preview_lines(
        self, within: Connection, customer_id: str, **window: int
    ) -> PlannedLines | None:
        bill = self._run_query(_sql.get_preview_bill, within, customer_id=customer_id)
        if bill is None:
            return None
        rows = self._run_query(_sql.get_preview_lines, within, customer_id=customer_id, **window)
        return PlannedLines(**bill._asdict(), lines=_to_line_rows(rows))

    def get_preview_totals(self, within: Connection) -> dict[str, LineTotals]:
        """By currency."""
        rows = self._run_query(_sql.get_preview_totals, within, limit=_MAX_LISTED_DESCRIPTIONS)
        return {
            code: _build_line_totals(list(group))
            for code, group in groupby(rows, lambda row: row.currency)
        }


def _build_line_totals(rows: list[Any]) -> LineTotals:
    largest = [DescriptionTotal(**_to_line_fields(row), customers=row.customers) for row in rows]
    return LineTotals(
        largest=largest,
        other_descriptions=rows[0].descriptions - len(largest),
        other_cents=int(rows[0].total_cents) - sum(each.amount_cents for each in largest),
    )


def _to_line_rows(rows: Iterable[Any]) -> list[LineRow]:
    return [LineRow(**_to_line_fields(row)) for row in rows]


def _to_line_fields(row: Any) -> dict[str, Any]:
    quantity: Decimal | None = row.quantity
    return {
        "description": row.description,
        "amount_cents": int(row.amount_cents),
        "quantity": None if quantity is None else f"{quantity:f}",
    }
