"""Compares Stripe's charges and the usage source with the billing records, in temporary tables.

It needs a dedicated connection, since the tables outlive the transactions between network calls.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple

from psycopg2.extras import Json

from billonce.db import Connection
from billonce.ledger.adjustments import create_unadjusted_table
from billonce.ledger.comparison_checkpoints import ComparisonCheckpoints
from billonce.ledger.earlier_charges import build_pairing_query
from billonce.ledger.plan_preview import set_repeatable_read
from billonce.ledger.repository import Repository, load_ledger_queries, to_subquery
from billonce.ledger.row_conversion import to_json_rows
from billonce.ledger.untagged_charges import (
    RECONCILED_MATCHES,
    UNCHECKED_MATCHES,
    ChargeMatch,
    fetch_matches,
)
from billonce.model.differences import EXPLAINED_KINDS, SUM_NAMES
from billonce.model.invoices import Invoice
from billonce.model.payments import Charge
from billonce.model.period import Period

_sql = load_ledger_queries("comparison")
_invoices = load_ledger_queries("comparison_invoices")
_CASH_NAMES = ("cash_recorded", "cash_unrecorded", "cash_refunded", "cash_disputed", "movements")
_PAIR_CHARGES = (
    "CREATE TEMP TABLE equal ON COMMIT DROP AS SELECT charge_id, customer_id"
    f" FROM ({build_pairing_query(to_subquery(_sql.charges_to_pair))}) AS pairs"
)
_MATCH_UNTAGGED = (
    "CREATE TEMP TABLE untagged_matches ON COMMIT DROP AS"
    f" SELECT charge_id, customer_id FROM ({RECONCILED_MATCHES}) AS matches"
)
_PAGE_SIZE = 200
_INVOICE_FIELDS = (
    "status",
    "currency",
    "subtotal_cents",
    "stripe_customer_id",
    "intent_id",
    "created",
)


class ListedCharge(NamedTuple):
    charge: Charge
    names_period: bool
    descriptions: Sequence[str] = ()
    # The charge has no tags, and no configured description matches it exactly.
    in_doubt: bool = False
    # A configured description matches part of the charge's description.
    has_other_words: bool = False
    # The amount withdrawn by disputes. Zero if they were won.
    disputed_cents: int = 0


class Comparison(Repository):
    @property
    def parts(self) -> ComparisonCheckpoints:
        return ComparisonCheckpoints(self._database, self._clock, self._actor)

    def create_temp_tables(self, period: Period) -> None:
        """Must be called before any Stripe object is listed."""
        self._run_query(_sql.create_temp_tables, period=period)
        self._run_query(_invoices.create_temp_tables, period=period)

    def add_charges(self, charges: Iterable[ListedCharge]) -> None:
        rows = [
            {
                **vars(charge),
                "charge_id": charge.id,
                "tags": None,
                "description": None,
                "decline": None,
                "tagged_for": charge.tags.customer_id if charge.tags and names_period else None,
                "names_period": names_period,
                "descriptions": descriptions,
                "in_doubt": in_doubt,
                "has_other_words": has_other_words,
                "disputed": lost_cents > 0,
                "disputed_cents": lost_cents,
                "whole_cents": charge.amount_cents,
                "whole_refund_cents": charge.refunded_cents,
                "whole_dispute_cents": lost_cents,
            }
            for charge, names_period, descriptions, in_doubt, has_other_words, lost_cents in charges
        ]
        if rows:
            self._run_query(_sql.add_charges, charges=Json(rows))

    def find_unlisted_charge_ids(self, limit: int) -> list[str]:
        """Return the ids of recorded charges that Stripe's list did not confirm, newest first."""
        return [
            row.charge_id for row in self._run_query(_sql.find_unlisted_charge_ids, limit=limit)
        ]

    def add_invoices(self, invoices: Iterable[Invoice]) -> None:
        """All `invoices` must be tagged with the compared period."""
        rows = [
            {"invoice_id": invoice.id, "customer_id": invoice.tags.customer_id}
            | {name: getattr(invoice, name) for name in _INVOICE_FIELDS}
            for invoice in invoices
            if invoice.tags
        ]
        if rows:
            self._run_query(_invoices.add_invoices, invoices=Json(rows))

    def find_unlisted_invoice_ids(self, limit: int) -> list[str]:
        return [
            row.invoice_id
            for row in self._run_query(_invoices.find_unlisted_invoice_ids, limit=limit)
        ]

    def match_invoice_charges(self) -> None:
        """Must be called once, after all charges and invoices are added."""
        with self._database.transaction() as transaction:
            _invoices.attribute_charges(transaction)

    def find_unchecked_matches(self, period: Period) -> list[ChargeMatch]:
        """Returns one match for each listed charge that may pay a bill and has no stored origin."""
        with self._database.transaction() as transaction:
            return fetch_matches(transaction, UNCHECKED_MATCHES, period=period)

    def iter_orphan_charges(self, period: Period, after: str = "") -> Iterator[Any]:
        """Yield rows in `charge_id` order. No transaction is open while a row is yielded."""
        with self._open_matched_snapshot(period) as transaction:
            _sql.create_orphans_table(transaction)
        while rows := self._run_query(_sql.list_orphan_charges, after=after, limit=_PAGE_SIZE):
            yield from rows
            after = rows[-1].charge_id

    def compare_and_save(
        self,
        period: Period,
        *,
        closed: bool,
        propose: Callable[[Connection], bool],
        began_at: datetime | None = None,
    ) -> None:
        """`propose` fills the table `proposal`, or returns False if the source has no rows."""
        with self._open_matched_snapshot(period) as transaction:
            self._run_query(_sql.find_payment_differences, transaction, period=period)
            self._run_query(_invoices.find_differences, transaction, period=period)
            rows = self._run_query(_sql.sum_payments, transaction)
            rows += self._run_query(_sql.sum_cash, transaction)
            rows += self._run_query(_sql.count_movements, transaction, period=period)
            if usage_compared := propose(transaction):
                repaid = [
                    row.customer_id
                    for row in self._run_query(_sql.list_repaid_customers, transaction)
                ]
                create_unadjusted_table(transaction, period, closed=closed, repaid=repaid)
                self._run_query(_sql.find_usage_differences, transaction, closed=closed)
                rows += self._run_query(_sql.sum_source_usage, transaction)
            else:
                _sql.create_empty_proposal(transaction)
            self._run_query(_sql.find_double_repayments, transaction, period=period)
        sums: dict[str, dict[str, int]] = defaultdict(
            lambda: dict.fromkeys(SUM_NAMES + _CASH_NAMES, 0)
        )
        for row in to_json_rows(rows):
            sums[row.pop("currency")].update(row)
        # Save outside the snapshot transaction, so that concurrent comparisons serialize.
        with self._database.transaction() as transaction:
            summary = {"usage_compared": usage_compared, "sums": Json(sums), "began_at": began_at}
            if self._run_query(_sql.save_summary, transaction, period=period, **summary):
                kinds = [kind.value for kind in EXPLAINED_KINDS]
                self._run_query(
                    _sql.save_differences, transaction, period=period, explained_kinds=kinds
                )

    @contextmanager
    def _open_matched_snapshot(self, period: Period) -> Iterator[Connection]:
        # Check before the snapshot: if no run is active, the snapshot misses no pending write.
        anyone_billing = self._run_query(_sql.is_anyone_billing)
        with self._database.transaction() as transaction:
            set_repeatable_read(transaction)
            _sql.prepare_matching(transaction)
            transaction.cursor().execute(_MATCH_UNTAGGED, {"period": period})
            self._run_query(
                _sql.match_charges, transaction, period=period, anyone_billing=anyone_billing
            )
            transaction.cursor().execute(_PAIR_CHARGES, {"period": period})
            self._run_query(_sql.attribute_charges, transaction, period=period)
            yield transaction
