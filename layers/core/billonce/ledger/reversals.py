"""Refunds, disputes and returns, and the refunds that operators have asked for."""

from collections.abc import Sequence
from typing import NamedTuple

from psycopg2.extras import Json

from billonce.db import Connection
from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.model.period import Period
from billonce.model.record import Bill
from billonce.model.reversals import Refund, Reversal

_sql = load_ledger_queries("reversals")


class Credits(NamedTuple):
    given_cents: int
    waiting_cents: int


def _get_bill_key(bill: Bill) -> dict[str, object]:
    return {"period": bill.period, "customer_id": bill.customer_id, "currency": bill.currency}


class Reversals(Repository):
    def record_reversals(self, bill: Bill, found: Sequence[Reversal]) -> None:
        """The caller must hold the payment lock of `bill` from before it reads Stripe."""
        with self._database.transaction() as transaction:
            requested_ids = {refund.id for refund in self.list_refunds(bill, transaction)}
            for reversal in found:
                derived_fields = {
                    "taken_cents": reversal.taken_cents,
                    "is_undecided": reversal.is_undecided,
                }
                self._run_query(
                    _sql.upsert_reversal,
                    transaction,
                    **_get_bill_key(bill),
                    **vars(reversal),
                    **derived_fields,
                )
                state = "made" if reversal.taken_cents else "unmade"
                if reversal.refund_id in requested_ids:
                    self._run_query(
                        _sql.set_refund_state, transaction, id=reversal.refund_id, state=state
                    )
                elif reversal.refund_id:
                    self._add_lost_refund(transaction, bill, reversal, state)
                    requested_ids.add(reversal.refund_id)
            self._run_query(_sql.shrink_write_off, transaction, **_get_bill_key(bill))

    def is_undecided(self, bill: Bill) -> bool:
        return bool(self._run_query(_sql.is_undecided, **_get_bill_key(bill)))

    def list_refunds(self, bill: Bill, within: Connection | None = None) -> list[Refund]:
        return [
            Refund(*row)
            for row in self._run_query(_sql.list_refunds, within, **_get_bill_key(bill))
        ]

    def find_succeeded_refund_id(self, bill: Bill, cents: int, reason: str | None) -> str | None:
        found = self._run_query(
            _sql.find_succeeded_refund_id, **_get_bill_key(bill), cents=cents, reason=reason
        )
        return found and str(found)

    def get_credits(self, bill: Bill, within: Connection | None = None) -> Credits:
        return Credits(*self._run_query(_sql.get_credits, within, **_get_bill_key(bill)))

    def get_adjustment_fingerprint(
        self, bill: Bill, within: Connection | None = None
    ) -> list[object]:
        """The value changes when the customer gets an adjustment, or a bill claims one."""
        return list(self._run_query(_sql.get_adjustment_fingerprint, within, **_get_bill_key(bill)))

    def list_bills_with_pending_credits(self, period: Period) -> list[tuple[Period, str]]:
        """Return the bills whose pending credit a plan of `period` may apply."""
        rows = self._run_query(_sql.list_bills_with_pending_credits, period=period)
        return [(Period.parse(row.period), row.customer_id) for row in rows]

    def add_refund(self, within: Connection, bill: Bill, refund: Refund, reason: str) -> None:
        values = vars(refund) | {"call": refund.call and Json(refund.call)}
        self._run_query(_sql.add_refund, within, **_get_bill_key(bill), **values, reason=reason)

    def abandon_refund(self, refund: Refund, within: Connection | None = None) -> None:
        """Mark `refund` as abandoned and restore its credit. A later poll can mark it made."""
        self._run_query(_sql.abandon_refund, within, id=refund.id)

    def _add_lost_refund(self, within: Connection, bill: Bill, found: Reversal, state: str) -> None:
        assert found.refund_id
        cents = found.before_tax_cents or found.amount_cents
        credit = min(cents, self.get_credits(bill, within).waiting_cents)
        refund = Refund(
            found.refund_id, state, cents, found.amount_cents, credit, 0, None, found.created_at
        )
        self.add_refund(within, bill, refund, "The refund was found at Stripe after a restore.")
