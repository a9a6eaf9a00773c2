"""The earlier charges that a run would adopt, in the temporary table `adoptions`."""

from collections.abc import Sequence

from psycopg2.extras import Json

from billonce.db import Connection
from billonce.ledger.earlier_charges import KNOWN_CHARGES, build_pairing_query
from billonce.ledger.repository import load_ledger_queries, to_subquery
from billonce.ledger.row_conversion import to_result_rows
from billonce.model.payments import Charge
from billonce.model.period import Period
from billonce.model.results.plan import PlannedAdoption

_sql = load_ledger_queries("adoptions")
_FILL = "CREATE TEMP TABLE adoptions ON COMMIT DROP AS " + build_pairing_query(
    f"WITH known AS ({KNOWN_CHARGES}) {to_subquery(_sql.charges)}", to_subquery(_sql.bills)
)
_CHARGES_PER_INSERT = 2_000


def create_adoptions_table(
    within: Connection,
    period: Period,
    descriptions: Sequence[str],
    fetched_charges: Sequence[Charge],
) -> None:
    """Requires the table `outlook`. A charge in `fetched_charges` overrides its stored row."""
    _sql.create_temp_tables(within)
    start_time = period.start.timestamp()
    fetched_charges = [
        charge
        for charge in fetched_charges
        if charge.created >= start_time and charge.find_matching_templates(period, descriptions)
    ]
    for start in range(0, len(fetched_charges), _CHARGES_PER_INSERT):
        rows = [
            {
                "charge_id": charge.id,
                "stripe_customer_id": charge.stripe_customer_id,
                "currency": charge.currency,
                "amount_cents": charge.amount_cents,
                "status": charge.status,
                "refunded": charge.has_refund,
                "is_exact": bool(charge.find_exact_templates(period, descriptions)),
            }
            for charge in fetched_charges[start : start + _CHARGES_PER_INSERT]
        ]
        _sql.add_charges(within, charges=Json(rows))
    within.cursor().execute(_FILL, {"period": period, "descriptions": list(descriptions)})


def summarize_adoptions(within: Connection) -> tuple[int, dict[str, int]]:
    rows = list(_sql.sum_adoptions(within))
    return sum(row.charges for row in rows), {row.currency: row.amount_cents for row in rows}


def list_adoptions(within: Connection, *, offset: int, limit: int) -> list[PlannedAdoption]:
    return to_result_rows(PlannedAdoption, _sql.list_adoptions(within, offset=offset, limit=limit))
