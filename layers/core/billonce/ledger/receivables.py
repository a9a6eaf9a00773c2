"""Open balances, receipts and aging, and customer lookup by Stripe id."""

from datetime import datetime
from typing import NamedTuple

from billonce.db import Connection
from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.ledger.row_conversion import to_result_rows
from billonce.model.period import Period
from billonce.model.record import Bill, BillingRecord
from billonce.model.results.status import AGES, OpenByAge

_sql = load_ledger_queries("receivables")


class Balance(NamedTuple):
    open_cents: int
    written_off_cents: int


class Receivables(Repository):
    def get_balance(self, bill: Bill) -> Balance:
        """Zero for a bill bill_key amount cannot be read."""
        row = self._run_query(_sql.get_balance, period=bill.period, customer_id=bill.customer_id)
        return Balance(*(row or (0, 0)))

    def list_receipts(self, bill: Bill, at: datetime, reference: str) -> list[int]:
        """Return the amounts recorded with this `at` and `reference`. An undo is negative."""
        bill_key = {"period": bill.period, "customer_id": bill.customer_id}
        rows = self._run_query(_sql.list_receipts, **bill_key, at=at, reference=reference)
        return [row.amount_cents for row in rows]

    def convert_to_receipt(
        self, within: Connection, record: BillingRecord, cents: int, at: datetime, reference: str
    ) -> None:
        """Apply the operator's `at` and `reference` to an outside payment found at Stripe."""
        names = ("period", "customer_id", "currency", "invoice_id")
        bill_key = {name: getattr(record, name) for name in names}
        self._run_query(
            _sql.convert_to_receipt, within, **bill_key, cents=cents, at=at, reference=reference
        )

    def get_aging_buckets(self, period: Period | None = None) -> list[OpenByAge]:
        return to_result_rows(
            OpenByAge, self._run_query(_sql.get_aging_buckets, period=period, ages=list(AGES))
        )

    def find_customers_by_stripe_id(self, stripe_id: str, limit: int) -> list[str]:
        """`stripe_id`: a customer, payment, invoice, refund or dispute id, or invoice number."""
        rows = self._run_query(_sql.find_customers_by_stripe_id, id=stripe_id, limit=limit)
        return [row.customer_id for row in rows]
