from dataclasses import replace

import pytest

from billonce.model.differences import EXPLAINED_KINDS, Difference, Kind
from tests.model.examples import NOVEMBER

REFUND = Difference(
    id="d1",
    kind=Kind.REFUND,
    explained=False,
    accepted_because=None,
    customer_id="acme",
    charge_id="ch_1",
    record_state="paid",
    currency="usd",
    ledger_cents=4900,
    found_cents=4400,
    amount_cents=500,
    remedy=None,
    note=None,
)
ACCEPT = "accept --period 2026-11 --difference d1 --reason TEXT"
ADJUST = "adjust --period 2026-11 --from-drift --reason TEXT"


def build_difference_result(**changes):
    return replace(REFUND, **changes).as_result(NOVEMBER)


@pytest.mark.parametrize(
    ("kind", "remedy", "command"),
    [
        (Kind.DUPLICATE, None, "reconcile --period 2026-11"),
        (Kind.ORPHAN, None, "reconcile --period 2026-11"),
        (Kind.ORPHAN, "adopt", "reconcile --period 2026-11 --adopt"),
        (Kind.ORPHAN, "look", ACCEPT),
        (Kind.DRIFT, "adjust", ADJUST),
        (Kind.DRIFT, "wait", ADJUST),
        (Kind.DRIFT, "mend", ACCEPT),
        (Kind.LATE_USAGE, "run", "run --period 2026-11"),
        (Kind.MISSING_PAYMENT, None, ACCEPT),
        (Kind.WRONG_AMOUNT, None, ACCEPT),
        (Kind.REFUND, None, ACCEPT),
        (Kind.DISPUTE, None, ACCEPT),
    ],
)
def test_an_unexplained_difference_has_advice_and_its_command(kind, remedy, command):
    row = build_difference_result(kind=kind, remedy=remedy)
    assert row.advice
    assert row.commands == [f"billonce {command}"]


@pytest.mark.parametrize("kind", EXPLAINED_KINDS)
def test_an_explained_difference_asks_for_nothing(kind):
    row = build_difference_result(kind=kind, explained=True)
    assert (row.advice, row.commands) == (None, [])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "$5.00 of a payment of $49.00 was refunded."),
        ({"kind": Kind.WRONG_AMOUNT, "currency": "jpy"}, "has ¥4,900, and Stripe took ¥4,400."),
        ({"kind": Kind.DRIFT, "remedy": "mend", "found_cents": None}, "has an unknown amount."),
        ({"kind": Kind.ORPHAN, "record_state": None}, "took $44.00, and the ledger has no record."),
        ({"explained": True, "accepted_because": "{found}"}, "refunded. Accepted: {found}"),
    ],
)
def test_a_difference_is_put_in_words_and_money(changes, words):
    assert build_difference_result(**changes).what.endswith(words)
