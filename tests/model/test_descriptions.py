import pytest

from billonce.model.descriptions import has_template_match, is_exact_match
from billonce.model.period import Period

SPELLINGS = ["2026-09", "2026/09", "09/2026", "9/2026", "September 2026", "SEP 2026", "Sept. 2026"]


@pytest.mark.parametrize("month", SPELLINGS)
def test_a_month_is_known_by_each_usual_spelling_and_by_no_other_month(month):
    text = f"Billing  for {month}."
    assert is_exact_match(text, "billing for {period}", Period(2026, 9))
    others = [Period(2025, 9), *(Period(2026, number) for number in range(1, 13) if number != 9)]
    assert not any(has_template_match(text, "billing for {period}", other) for other in others)


@pytest.mark.parametrize("text", ["2026-11", "11/2026"])
def test_january_is_not_found_inside_november(text):
    assert not has_template_match(text, "{any}{period}{any}", Period(2026, 1))


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("Billing for 2026-09", True),
        ("Billing for 2026-08, billing for 2026-09", True),
        ("Support billing for 2026-09", False),
        ("Billing for 2026-09 support", False),
        ("Billing for 2026-09-15", False),
    ],
)
def test_other_words_leave_a_mention_that_is_not_exact(text, exact):
    assert has_template_match(text, "Billing for {period}", Period(2026, 9))
    assert is_exact_match(text, "Billing for {period}", Period(2026, 9)) is exact
