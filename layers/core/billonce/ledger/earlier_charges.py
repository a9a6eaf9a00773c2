"""Charges that an earlier script made, and which bills they pay."""

from collections.abc import Sequence
from dataclasses import dataclass

from billonce.ledger.repository import Repository, load_ledger_queries, to_subquery
from billonce.ledger.untagged_charges import UntaggedCharges
from billonce.model.period import Period

_sql = load_ledger_queries("earlier_charges")
_tuning = load_ledger_queries("proposal/table")
KNOWN_CHARGES = to_subquery(_sql.known_charges)


@dataclass(frozen=True)
class ChargeBillPair:
    """A charge, and the customer whose bill it pays."""

    charge_id: str
    customer_id: str
    stripe_customer_id: str
    currency: str
    amount_cents: int
    status: str


def build_pairing_query(
    charges: str = KNOWN_CHARGES, bills: str = to_subquery(_sql.recorded_bills)
) -> str:
    """Apply the query `pairs` to `charges` and `bills`, for a run, `reconcile` and `plan`."""
    return (
        f"WITH charges AS ({charges}), bills AS NOT MATERIALIZED ({bills})"
        f" SELECT * FROM ({to_subquery(_sql.pairs)}) AS pairs"
    )


class EarlierCharges(Repository):
    @property
    def untagged(self) -> UntaggedCharges:
        return UntaggedCharges(self._database, self._clock, self._actor)

    def find_pairs(self, period: Period, descriptions: Sequence[str]) -> list[ChargeBillPair]:
        """Pair the bills of `period` with the outside charges that are stored in the ledger."""
        if not self._run_query(_sql.has_unclaimed_charges, period=period):
            return []
        with self._database.transaction() as transaction, transaction.cursor() as cursor:
            _tuning.tune_planner(transaction)
            cursor.execute(
                build_pairing_query(), {"period": period, "descriptions": list(descriptions)}
            )
            return [ChargeBillPair(*row) for row in cursor]

    def has_unheld_matching_bill(self, period: Period) -> bool:
        """Whether a bill that a charge may pay could still be collected."""
        return bool(self._run_query(_sql.has_unheld_matching_bill, period=period))
