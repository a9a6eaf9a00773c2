"""One customer's history in `period`, or in all periods if `period` is `None`."""

from collections.abc import Collection
from typing import Any

from billonce.db import Connection
from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.ledger.row_conversion import to_json_rows, to_result_rows
from billonce.model.lines import format_line_name
from billonce.model.period import Period
from billonce.model.results.story import (
    AuditEvent,
    History,
    Movement,
    OutsideCharge,
    PastAdjustment,
    RecordRow,
    SourceRow,
)

_sql = load_ledger_queries("customer_history")


class CustomerHistory(Repository):
    def list_records(self, customer_id: str, period: Period | None) -> list[RecordRow]:
        return to_result_rows(
            RecordRow, self._run_query(_sql.list_records, customer_id=customer_id, period=period)
        )

    def get_history(
        self,
        customer_id: str,
        period: Period | None,
        stripe_customer_ids: Collection[str],
        **window: int,
    ) -> History:
        params = {
            "customer_id": customer_id,
            "period": period,
            "stripe_customer_ids": list(stripe_customer_ids),
            **window,
        }
        return History(
            events=to_result_rows(AuditEvent, self._run_query(_sql.list_audit_events, **params)),
            adjustments=to_result_rows(
                PastAdjustment, self._run_query(_sql.list_adjustments, **params)
            ),
            outside_charges=to_result_rows(
                OutsideCharge, self._run_query(_sql.list_outside_charges, **params)
            ),
        )

    def list_movements(
        self, customer_id: str, period: Period | None, **window: int
    ) -> list[Movement]:
        return to_result_rows(
            Movement,
            self._run_query(_sql.list_movements, customer_id=customer_id, period=period, **window),
        )

    def list_source_rows(
        self, within: Connection, customer_id: str, **window: int
    ) -> list[SourceRow]:
        """Requires the table `usage_rows` in the transaction `within`."""
        found = self._run_query(_sql.list_source_rows, within, customer_id=customer_id, **window)
        return [_to_source_row(**row) for row in to_json_rows(found)]


def _to_source_row(line: str | None, terms: str | None, **fields: Any) -> SourceRow:
    details = {"line": line and format_line_name(line), "terms": terms}
    present_details = {name: value for name, value in details.items() if value}
    return SourceRow.model_validate(fields | present_details)
