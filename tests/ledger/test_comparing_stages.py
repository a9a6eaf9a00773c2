"""The stages that compare a bill with other ids and earlier months."""

import pytest

from tests.ledger.rows import BILL, NOW, USAGE, insert_bill, insert_period

PAID = {"state": "paid", "charge_id": "ch_1"}
B = {"customer_id": "b", "stripe_customer_id": "cus_b"}
SETTLED = BILL | {"state": "paid", "is_paid_or_payable": True}


def list_last_bill_periods(stages):
    stages.insert_rows("usage_by_customer", USAGE)
    stages.fill_tables("earlier_bills")
    return [bill.period for bill in stages.run_stage("last_bills")]


@pytest.mark.parametrize(
    ("month", "bill", "last"),
    [
        ({"collecting_since": NOW}, {}, "2026-10"),
        ({"collecting_since": NOW}, {"state": "held"}, "2026-09"),
        ({"collecting_since": NOW}, {"state": "void"}, "2026-09"),
        ({"collecting_since": NOW}, {"state": "zero", "usage_cents": 0}, "2026-09"),
        ({}, {}, "2026-09"),
        ({}, {"committed_cents": 4900}, "2026-10"),
        ({"closed_at": NOW}, PAID, "2026-10"),
    ],
)
def test_the_last_bill_is_the_last_accepted_one(stages, month, bill, last):
    insert_period(stages, "2026-09")
    insert_bill(stages, "2026-09", **PAID)
    insert_period(stages, "2026-10", **month)
    insert_bill(stages, "2026-10", **bill)
    assert list_last_bill_periods(stages) == [last]


@pytest.mark.parametrize(("september", "last"), [({}, "2026-09"), ({"closed_at": NOW}, "2026-10")])
def test_with_none_accepted_it_is_the_first_of_a_month_not_rejected(stages, september, last):
    for period, month in (("2026-09", september), ("2026-10", {})):
        insert_period(stages, period, **month)
        insert_bill(stages, period, state="void")
    assert list_last_bill_periods(stages) == [last]


@pytest.mark.parametrize(
    ("payers", "new_ids", "swapped"),
    [
        ({"a": "cus_b", "b": "cus_a"}, {"a": ["b"], "b": ["a"]}, {}),
        ({"a": "cus_b"}, {"a": ["b"]}, {}),
        ({"a": "cus_new", "b": "cus_b"}, {}, {}),
        ({"a": "cus_a", "new": "cus_a"}, {"new": ["a"]}, {}),
        ({"new": "cus_a"}, {"new": ["a"]}, {}),
        ({"new": "cus_new"}, {}, {}),
        ({"x": "cus_new", "y": "cus_new"}, {"x": ["y"], "y": ["x"]}, {}),
        ({"a": "cus_new", "new": "cus_a"}, {"new": ["a"]}, {"a": "new"}),
    ],
)
def test_which_ids_are_new_on_a_payer_with_other_ids(stages, payers, new_ids, swapped):
    insert_period(stages, "2026-10", collecting_since=NOW)
    insert_bill(stages, "2026-10", **PAID)
    insert_bill(stages, "2026-10", **PAID | B)
    for name, payer in payers.items():
        stages.insert_rows(
            "usage_by_customer", USAGE | {"customer_id": name, "stripe_customer_id": payer}
        )
    stages.fill_tables("earlier_bills", "last_bills", "shared_payers")
    assert {row.customer_id: row.other_ids for row in stages.run_stage("new_ids")} == new_ids
    assert dict(stages.run_stage("swapped_payers")) == swapped


@pytest.mark.parametrize(
    ("first", "second", "cents", "alike"),
    [
        ("AB12", "ab12", 4900, True),
        ("ab-012", "AB 12", 4900, True),
        ("12", "12.0", 4900, True),
        ("AB12", "ab12", 4901, False),
        ("102", "12", 4900, False),
        ("120", "12", 4900, False),
    ],
)
def test_which_ids_look_alike(stages, first, second, cents, alike):
    stages.insert_rows("usage_by_customer", USAGE | {"customer_id": first})
    stages.insert_rows("usage_by_customer", USAGE | {"customer_id": second, "source_cents": cents})
    expected = {first: second, second: first} if alike else {first: None, second: None}
    assert {
        row.customer_id: row.lookalike_id for row in stages.run_stage("shared_payers")
    } == expected


@pytest.mark.parametrize(
    ("b_now", "a_cents", "moved"),
    [
        ([], 9800, True),
        ([], 9801, False),
        ([USAGE | B], 9800, False),
        # Among many restated bills, an increase can equal a decrease by coincidence.
        ([USAGE | B | {"source_cents": 4800}], 5000, False),
    ],
)
def test_which_rises_of_a_paid_bill_came_from_another(stages, b_now, a_cents, moved):
    stages.insert_rows("recorded_bills", SETTLED, SETTLED | B)
    stages.insert_rows("usage_by_customer", USAGE | {"source_cents": a_cents}, *b_now)
    stages.fill_tables("changed_bills")
    assert [row[:2] for row in stages.run_stage("moved_usage")] == ([("a", "b")] if moved else [])


@pytest.mark.parametrize(
    ("paid_now", "new_amounts", "repaid_cents", "is_moved"),
    [
        (0, [4900], 0, True),
        (0, [5300], 0, True),
        (0, [5500], 0, False),
        (0, [900, 4000], 0, True),
        (0, [4900], 4900, False),
        (4000, [900], 0, True),
        (4000, [901], 0, False),
        (4900, [4900], 0, False),
    ],
)
def test_which_new_bills_match_a_paid_bills_fall(
    stages, paid_now, new_amounts, repaid_cents, is_moved
):
    stages.insert_rows("recorded_bills", SETTLED)
    stages.insert_rows("repayments", {"customer_id": "a", "repaid_cents": repaid_cents})
    stages.insert_rows("usage_by_customer", USAGE | {"source_cents": paid_now})
    for index, cents in enumerate(new_amounts):
        ids = {"customer_id": f"n{index}", "stripe_customer_id": f"cus_n{index}"}
        stages.insert_rows("usage_by_customer", USAGE | ids | {"source_cents": cents})
    stages.fill_tables("changed_bills")
    assert len(stages.run_stage("moved_usage")) == (len(new_amounts) if is_moved else 0)
