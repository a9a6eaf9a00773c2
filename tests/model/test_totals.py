import pytest

from billonce.model.record import State
from billonce.model.totals import Tally, Totals, is_mostly_failed
from billonce.model.vault import Budget

# $100 is expected, and $150 is the limit.
BUDGETS = {"usd": Budget(10_000, 15_000, 0, "previous_month")}


def build_tally(state, cents, records=1, currency="usd", drift=0):
    return Tally(State(state), currency, records, cents, drift)


def test_currencies_are_never_added_and_only_what_is_collected_counts():
    left_out = [build_tally(state, 7) for state in ("held", "void", "carried")]
    totals = Totals(
        [
            build_tally("paid", 100, 2),
            build_tally("failed", 20),
            build_tally("paid", 5000, currency="jpy"),
            *left_out,
        ]
    )
    assert totals.counts == {"paid": 3, "failed": 1, "held": 1, "void": 1, "carried": 1}
    assert totals.summarize_by_currency() == {
        "usd": {"planned": 120, "paid": 100},
        "jpy": {"planned": 5000, "paid": 5000},
    }


def test_a_currency_with_only_a_budget_or_a_carry_is_approved_at_nothing():
    totals = Totals(
        [build_tally("carried", 20, currency="eur"), build_tally("planned", 90, currency="jpy")]
    )
    assert totals.get_approval_totals(BUDGETS) == {"eur": 0, "jpy": 90, "usd": 0}


@pytest.mark.parametrize(
    "tallies",
    [
        [build_tally("planned", 15_000)],
        [build_tally("planned", 5000)],
        [build_tally("paid", 20_000)],
        [build_tally("planned", 1000), build_tally("void", 9000)],
        [build_tally("planned", 1000), build_tally("held", 9000)],
        [build_tally("planned", 10_000, 9), build_tally("held", 900_000)],
        [build_tally("planned", 10_000), build_tally("carried", 20, currency="eur")],
        [build_tally("paid", 10_000, drift=-9000)],
    ],
)
def test_totals_that_need_no_approval(tallies):
    assert Totals(tallies).list_approval_reasons(BUDGETS) == []


@pytest.mark.parametrize(
    ("tallies", "words"),
    [
        ([build_tally("planned", 15_001)], "$150.01 is over the budget of $150.00"),
        ([build_tally("paid", 15_000), build_tally("declined", 1)], "over the budget"),
        ([build_tally("planned", 4999)], "$49.99 is under half of the expected $100.00"),
        ([], "$0.00 is under half"),
        ([build_tally("planned", 1000), build_tally("held", 900_000)], "$9,000.00 is held"),
        (
            [build_tally("planned", 9000), build_tally("held", 900_000, 9)],
            "leaves out most customers",
        ),
        (
            [build_tally("paid", 9000, drift=-8000), build_tally("planned", 100)],
            "$11.00 in the source now",
        ),
        (
            [build_tally("planned", 10_000), build_tally("planned", 80, currency="jpy")],
            "¥80 has nothing",
        ),
    ],
)
def test_totals_that_a_person_must_approve(tallies, words):
    [objection] = Totals(tallies).list_approval_reasons(BUDGETS)
    assert words in objection


def test_a_first_month_needs_approval_even_if_all_is_carried():
    [objection] = Totals([build_tally("carried", 49)]).list_approval_reasons({})
    assert "nothing to be compared to" in objection


def test_an_approval_covers_its_exact_total_however_much_is_held():
    approved = {"usd": Budget(9000, 9900, 0, "approved")}
    held = build_tally("held", 900_000, 9)
    assert not Totals([build_tally("planned", 9000), held]).list_approval_reasons(approved)
    assert Totals([build_tally("planned", 9001), held]).list_approval_reasons(approved)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"failed": 1}, False),
        ({"failed": 2, "paid": 2}, False),
        ({"failed": 2, "paid": 1, "zero": 50}, True),
    ],
)
def test_mostly_failed_is_over_half_and_more_than_one(counts, expected):
    assert is_mostly_failed(counts) == expected
