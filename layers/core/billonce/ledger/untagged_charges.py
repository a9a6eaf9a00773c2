"""Stores untagged charges, and matches them with the bills that they may pay."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from psycopg2.extras import Json

from billonce.db import Connection
from billonce.ledger.repository import Repository, load_ledger_queries, to_subquery
from billonce.model.month_names import find_named_periods
from billonce.model.payments import Charge, ChargeOrigin
from billonce.model.period import Period

_sql = load_ledger_queries("untagged_charges")
_tuning = load_ledger_queries("proposal/table")


class ChargeMatch(NamedTuple):
    """An untagged charge, and the `customer_id` of a bill that it may pay."""

    charge_id: str
    intent_id: str | None
    customer_id: str
    currency: str
    amount_cents: int
    status: str
    refunded: bool
    origin: str | None


def _build_query(select: str, bills: Any, charges: Any = _sql.stored_charges) -> str:
    """`select` reads `matches`: the result of the matching rule for `bills` and `charges`."""
    return (
        f"WITH charges AS NOT MATERIALIZED ({to_subquery(charges)}),"
        f" bills AS NOT MATERIALIZED ({to_subquery(bills)}),"
        f" matches AS ({to_subquery(_sql.matches)}) {select}"
    )


RECONCILED_MATCHES = _build_query("SELECT * FROM matches", _sql.reconciled_bills)
UNCHECKED_MATCHES = _build_query(to_subquery(_sql.unchecked_listed_matches), _sql.reconciled_bills)
_UNRECORDED_MATCHES = _build_query(to_subquery(_sql.unrecorded_matches), _sql.unpaid_bills)
_PREVIEWED_MATCHES = _build_query(
    to_subquery(_sql.unrecorded_matches), _sql.previewed_bills, _sql.previewed_charges
)


def fetch_matches(within: Connection, query: str, **parameters: object) -> list[ChargeMatch]:
    _tuning.tune_planner(within)
    with within.cursor() as cursor:
        cursor.execute(f"SELECT {', '.join(ChargeMatch._fields)} FROM ({query}) AS m", parameters)
        return [ChargeMatch(*row) for row in cursor]


def find_previewed_matches(
    within: Connection, period: Period, charges: Iterable[Charge]
) -> list[ChargeMatch]:
    """Requires the temporary tables `outlook` and `adoptions`. Does not store `charges`."""
    return fetch_matches(within, _PREVIEWED_MATCHES, period=period, charges=Json(_to_rows(charges)))


def hold_previewed_bills(within: Connection, details: Mapping[str, str]) -> None:
    """`details` maps each customer id to its hold's message. Updates only `outlook`."""
    _sql.hold_previewed_bills(within, customer_ids=list(details), details=list(details.values()))


def _to_rows(charges: Iterable[Charge]) -> list[dict[str, object]]:
    return [
        {
            "charge_id": charge.id,
            "intent_id": charge.intent_id,
            "stripe_customer_id": charge.stripe_customer_id,
            "currency": charge.currency,
            "amount_cents": charge.amount_cents,
            "status": charge.status,
            "refunded": charge.has_refund,
            "created": charge.created,
            "named_periods": find_named_periods(charge.description or "", charge.created),
        }
        for charge in charges
        if charge.stripe_customer_id and not charge.tags
    ]


class UntaggedCharges(Repository):
    def store_charges(self, charges: Iterable[Charge]) -> None:
        """Ignores a charge that has tags or has no Stripe customer."""
        if rows := _to_rows(charges):
            self._run_query(_sql.store_charges, charges=Json(rows))

    def mark_failed(self, charge_id: str) -> None:
        self._run_query(_sql.mark_failed, charge_id=charge_id)

    def save_origin(self, charge_id: str, origin: ChargeOrigin) -> None:
        self._run_query(_sql.save_origin, charge_id=charge_id, origin=origin.value)

    def find_unrecorded_matches(self, period: Period) -> list[ChargeMatch]:
        with self._database.transaction() as transaction:
            return fetch_matches(transaction, _UNRECORDED_MATCHES, period=period)

    def add_hold(self, period: Period, match: ChargeMatch) -> bool:
        """Makes the next plan hold the bill. Returns False if that was already recorded."""
        key = {"charge_id": match.charge_id, "customer_id": match.customer_id}
        return bool(self._run_query(_sql.add_hold, period=period, **key))

    def clear_exempt_holds(self, period: Period) -> bool:
        """Marks as unrelated each holding charge whose origin exempts it. True if there was any."""
        return bool(self._run_query(_sql.clear_exempt_holds, period=period))
