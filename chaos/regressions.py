"""The product with a fault put back that it once had, and that a narrower campaign did not see."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

from billonce.billing.catch_up import CatchUp
from billonce.ledger import comparison, proposal
from billonce.ledger.records import Records
from chaos.harness import DatabaseHarness

_DOUBTS = "billonce.credits_in_doubt"


def _replace_required_text(text: str, old: str, new: str) -> str:
    assert old in text
    return text.replace(old, new)


def _inject_chargeless_payment_bug(harness: DatabaseHarness) -> AbstractContextManager[object]:
    """The catch-up knows a payment only by its charge, and a pending card may have none."""
    take = CatchUp._sync_intents

    def skip_chargeless_intents(self: CatchUp, page: Any) -> bool:
        return take(self, [each for each in page if each.charge_id or each.status != "processing"])

    return patch.object(CatchUp, "_sync_intents", skip_chargeless_intents)


def _inject_missing_row_bug(harness: DatabaseHarness) -> AbstractContextManager[object]:
    """An unpaid bill follows the usage table to zero."""
    fill = _replace_required_text(
        proposal._FILL, "THEN 'usage_missing'", "AND false THEN 'usage_missing'"
    )
    return patch.object(proposal, "_FILL", fill)


def _inject_unrelated_charge_bug(harness: DatabaseHarness) -> AbstractContextManager[object]:
    """A charge that is unrelated to one bill is taken to be unrelated to every bill."""
    mark = Records.mark_unrelated

    def mark_unrelated_to_all_bills(self: Records, within: Any, record: Any, charge_id: str) -> Any:
        within.cursor().execute(
            "UPDATE billonce.outside_charges SET unrelated = true WHERE charge_id = %s", [charge_id]
        )
        return mark(self, within, record, charge_id)

    return patch.object(Records, "mark_unrelated", mark_unrelated_to_all_bills)


@contextmanager
def _inject_double_repayment_bug(harness: DatabaseHarness) -> Iterator[None]:
    """Nothing sets a credit against a refund that was made in Stripe."""
    [(view,)] = harness.execute_sql("SELECT rtrim(pg_get_viewdef(%s::regclass), ';')", _DOUBTS)
    harness.execute_sql(
        f"CREATE OR REPLACE VIEW {_DOUBTS} AS SELECT * FROM ({view}) AS doubts WHERE false"
    )
    try:
        with (
            patch("billonce.admin.adjust.find_repaid_customers", lambda *_: set()),
            patch.object(comparison._sql, "find_double_repayments", lambda *_, **__: None),
        ):
            yield
    finally:
        harness.execute_sql(f"CREATE OR REPLACE VIEW {_DOUBTS} AS {view}")


CASES: dict[str, Callable[[DatabaseHarness], AbstractContextManager[object]]] = {
    "payment-without-charge": _inject_chargeless_payment_bug,
    "missing-row": _inject_missing_row_bug,
    "unrelated-charge": _inject_unrelated_charge_bug,
    "refund-and-credit": _inject_double_repayment_bug,
}
