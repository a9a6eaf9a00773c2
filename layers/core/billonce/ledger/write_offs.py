"""The bills that `close --write-off` has voided, as its audit rows record them."""

from billonce.db import Database
from billonce.ledger.repository import load_ledger_queries
from billonce.model.period import Period
from billonce.model.record import State
from billonce.model.totals import Tally, Totals

_sql = load_ledger_queries("write_offs")


def sum_write_offs(database: Database, period: Period) -> Totals:
    """Include every invocation of `close` for `period`, also one that was interrupted."""
    rows = database.run(_sql.sum_write_offs, period=period)
    return Totals(
        [Tally(State.VOID, row.currency, row.bill_count, row.amount_cents, 0) for row in rows]
    )
