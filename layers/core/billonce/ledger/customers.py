"""Which customer ids are one customer, and which are separate accounts on one payer."""

from typing import NamedTuple

from billonce.db import Connection
from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.model.period import Period
from billonce.model.record import Bill

_sql = load_ledger_queries("customers")


class MergedBill(NamedTuple):
    """A bill whose usage is on the bill of `kept_id` after a rename."""

    period: str
    customer_id: str
    state: str
    currency: str | None
    usage_cents: int | None
    kept_id: str
    is_kept_written_off: bool


class Customers(Repository):
    def get_bill_id(
        self, period: Period, customer_id: str, within: Connection | None = None
    ) -> str:
        """The id under which this customer's bill for `period` is stored."""
        return str(
            self._run_query(_sql.get_bill_id, within, period=period, customer_id=customer_id)
        )

    def get_current_id(self, within: Connection, customer_id: str) -> str:
        return str(self._run_query(_sql.get_current_id, within, customer_id=customer_id))

    def link_ids(self, within: Connection, old_id: str, new_id: str) -> None:
        """Make `new_id` the current id of both ids, and of every id linked to either."""
        self._run_query(_sql.link_ids, within, old_id=old_id, new_id=new_id)

    def unlink_id(self, within: Connection, old_id: str) -> None:
        self._run_query(_sql.unlink_id, within, old_id=old_id)

    def get_merged_bills(self, within: Connection, customer_id: str) -> list[MergedBill]:
        rows = self._run_query(_sql.get_merged_bills, within, customer_id=customer_id)
        return [MergedBill(*row) for row in rows]

    def invalidate_plans(self, within: Connection, customer_id: str) -> list[Period]:
        """Returns the periods that must be planned again."""
        rows = self._run_query(_sql.invalidate_plans, within, customer_id=customer_id)
        return [Period.parse(row.period) for row in rows]

    def has_unconfirmed_shared_payers(self, period: Period) -> bool:
        """Whether accepting the totals of `period` would confirm ids as separate accounts."""
        return bool(self._run_query(_sql.has_unconfirmed_shared_payers, period=period))

    def confirm_separate_account(self, within: Connection, bill: Bill) -> None:
        self._run_query(
            _sql.confirm_separate_account,
            within,
            customer_id=bill.customer_id,
            stripe_customer_id=bill.stripe_customer_id,
        )
