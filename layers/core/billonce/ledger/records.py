"""Queries and state transitions for billing records."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import fields, replace
from datetime import UTC, datetime
from typing import Any

from psycopg2.extras import Json

from billonce.db import Connection
from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.model.payments import Charge
from billonce.model.period import Period
from billonce.model.record import BillingRecord, State
from billonce.model.terms import CHARGE
from billonce.model.totals import Tally, Totals
from billonce.model.transitions import METHOD_CHECK, METHOD_CHECKS_END, PENDING_CHECK

_sql = load_ledger_queries("records")
_PAGE_SIZE = 200
_FIELDS = [field.name for field in fields(BillingRecord)]


def _to_record(row: Any) -> BillingRecord:
    values = {name: getattr(row, name) for name in _FIELDS}
    values.update(period=Period.parse(row.period), state=State(row.state))
    return BillingRecord(**values)


def build_totals_from_rows(rows: Any) -> Totals:
    def to_tally(row: Any) -> Tally:
        sums = (int(value or 0) for value in (row.records, row.amount_cents, row.drift_cents))
        return Tally(State(row.state), row.currency, *sums)

    return Totals([to_tally(row) for row in rows])


class Records(Repository):
    def get(self, period: Period, customer_id: str) -> BillingRecord | None:
        return self.get_many(period, [customer_id]).get(customer_id)

    def get_many(self, period: Period, customer_ids: Collection[str]) -> dict[str, BillingRecord]:
        rows = self._run_query(_sql.get_many, period=period, customer_ids=list(customer_ids))
        return {row.customer_id: _to_record(row) for row in rows}

    def get_latest_period(self, customer_id: str) -> Period | None:
        found = self._run_query(_sql.get_latest_period, customer_id=customer_id)
        return Period.parse(found) if found else None

    def iter_records(
        self,
        period: Period,
        *states: State,
        due_by: datetime | None = None,
        needs_plan: bool | None = None,
    ) -> Iterator[BillingRecord]:
        """Open records, a page at a time, with no connection held in between."""
        for state in states:
            after = ""
            while True:
                rows = self._run_query(
                    _sql.list_open_records,
                    period=period,
                    state=state.value,
                    after=after,
                    due_by=due_by,
                    needs_plan=needs_plan,
                    size=_PAGE_SIZE,
                )
                yield from map(_to_record, rows)
                if len(rows) < _PAGE_SIZE:
                    break
                after = rows[-1].customer_id

    def has_records_to_plan(self, period: Period) -> bool:
        return bool(self._run_query(_sql.has_records_to_plan, period=period))

    def sum_declined_write_offs(self, period: Period) -> dict[str, int]:
        """By currency."""
        return dict(self._run_query(_sql.sum_declined_write_offs, period=period))

    def has_any_invoice(self) -> bool:
        return bool(self._run_query(_sql.has_any_invoice))

    def retry_untaxed(self, period: Period, *, now: bool) -> None:
        """Replan the bills whose tax calculation failed: `now`, or every `METHOD_CHECK`."""
        time = self._clock()
        if now or time < period.end + METHOD_CHECKS_END:
            held_by = time if now else time - METHOD_CHECK
            self._run_query(_sql.retry_untaxed, period=period, held_by=held_by)

    def count_due(self, period: Period) -> int:
        """Count the declined and failed records that are due for a retry or a recheck."""
        return int(self._run_query(_sql.count_due, period=period))

    def save(self, record: BillingRecord, within: Connection | None = None) -> BillingRecord | None:
        """Commit a changed copy. `None` if the record has changed since it was read.

        Also `None` if the change begins an attempt while billing is paused or the month is closed.
        """
        values = vars(record) | {
            "state": record.state.value,
            "declines": Json(record.declines),
            "refused_methods": list(record.refused_methods),
            "paid_with": (record.paid_with and Json(record.paid_with)) or None,
        }
        version = self._run_query(_sql.save_record, within, **values)
        return None if version is None else replace(record, version=version)

    def adopt_charge(
        self, period: Period, customer_id: str, seen: BillingRecord | None, charge: Charge
    ) -> bool:
        """Record `charge` as the customer's payment, unless the record changed since `seen`."""
        is_pending, invoice = charge.status == "pending", charge.invoice
        charged_at = (invoice and invoice.paid_at) or datetime.fromtimestamp(charge.created, UTC)
        adopted = self._run_query(
            _sql.adopt_charge,
            period=period,
            customer_id=customer_id,
            version=seen.version if seen else None,
            state=(State.PROCESSING if is_pending else State.PAID).value,
            stripe_customer_id=charge.stripe_customer_id,
            currency=charge.currency,
            amount_cents=charge.amount_cents,
            intent_id=invoice.intent_id if invoice else charge.intent_id,
            invoice_id=invoice and invoice.id,
            invoice_number=invoice and invoice.number,
            invoice_due_at=invoice and invoice.due_at,
            tax_cents=invoice.tax_cents if invoice else 0,
            paid_with=Json(invoice.paid_with) if invoice and invoice.paid_with else None,
            terms=invoice.terms if invoice else CHARGE,
            charge_id=charge.charge_id,
            detail=None if charge.tags else "An earlier script made this charge.",
            charged_at=None if is_pending else charged_at,
            due_at=self._clock() + PENDING_CHECK if is_pending else None,
        )
        return bool(adopted)

    def record_outside_charge(
        self, period: Period, charge: Charge, descriptions: Sequence[str] = ()
    ) -> bool:
        """Store a charge that no record created, and its matches. True if a row changed."""
        changed = self._run_query(
            _sql.record_outside_charge,
            period=period,
            charge_id=charge.id,
            customer_id=charge.tags.customer_id if charge.tags else None,
            stripe_customer_id=charge.stripe_customer_id,
            currency=charge.currency,
            amount_cents=charge.amount_cents,
            status=charge.status,
            refunded=charge.has_refund,
            descriptions=list(descriptions),
            exact_descriptions=charge.find_exact_templates(period, descriptions),
        )
        return bool(changed)

    def list_pending_outside_charge_ids(self, period: Period) -> list[str]:
        return [
            row.charge_id
            for row in self._run_query(_sql.list_pending_outside_charge_ids, period=period)
        ]

    def save_mandate(self, stripe_customer_id: str, method: str, mandate: str) -> None:
        self._run_query(
            _sql.save_mandate,
            stripe_customer_id=stripe_customer_id,
            payment_method=method,
            mandate=mandate,
        )

    def unblock_payment_methods(self, within: Connection, stripe_customer_id: str | None) -> None:
        self._run_query(_sql.unblock_payment_methods, within, stripe_customer_id=stripe_customer_id)

    def block_payment_method(
        self,
        stripe_customer_id: str,
        method: str,
        decline_code: str,
        declined_at: datetime | None = None,
    ) -> None:
        """Has no effect if an operator unblocked `method` after `declined_at`."""
        self._run_query(
            _sql.block_payment_method,
            stripe_customer_id=stripe_customer_id,
            payment_method=method,
            decline_code=decline_code,
            declined_at=declined_at,
        )

    def preview_release(self, record: BillingRecord) -> BillingRecord:
        """A held record, with the payer, currency and amount that its release would bill."""
        bill = self._run_query(
            _sql.get_source_bill, period=record.period, customer_id=record.customer_id
        )
        if bill is None:
            return record
        return replace(record, amount_cents=bill.pop("usage_cents"), **bill)

    def release_hold(
        self, within: Connection, record: BillingRecord, stated_cents: int | None, reason: str
    ) -> bool:
        """`record` must be the result of `preview_release`."""
        changed = self._run_query(
            _sql.release_hold,
            within,
            period=record.period,
            customer_id=record.customer_id,
            version=record.version,
            stripe_customer_id=record.stripe_customer_id,
            currency=record.currency,
            usage_cents=record.amount_cents if stated_cents is None else stated_cents,
            stated_cents=stated_cents,
            reason=reason,
        )
        return bool(changed)

    def mark_unrelated(self, within: Connection, record: BillingRecord, charge_id: str) -> bool:
        changed = self._run_query(
            _sql.mark_unrelated,
            within,
            period=record.period,
            customer_id=record.customer_id,
            stripe_customer_id=record.stripe_customer_id,
            charge_id=charge_id,
        )
        return bool(changed)

    def get_totals(self, period: Period, within: Connection | None = None) -> Totals:
        return build_totals_from_rows(self._run_query(_sql.get_totals, within, period=period))

    def get_open_totals(self, period: Period, within: Connection | None = None) -> Totals:
        """The balances of the bills that a close leaves open: with tax, less credit notes."""
        return build_totals_from_rows(self._run_query(_sql.get_open_totals, within, period=period))

    def get_voidable_totals(self, period: Period) -> Totals:
        """The amounts that a void would write off, including invoices' tax and credit notes."""
        return build_totals_from_rows(self._run_query(_sql.get_voidable_totals, period=period))

    def compact_totals(self, period: Period) -> None:
        self._run_query(_sql.compact_totals, period=period)
