from datetime import UTC, datetime

import pytest

from billonce.model.month_names import find_named_periods

CREATED = int(datetime(2027, 1, 2, tzinfo=UTC).timestamp())


@pytest.mark.parametrize(
    "text",
    ["2026-11", "11/2026", "202611", "11/26", "Nov '26", "NOV2026", "November", "Nov 1-30, 2026"],
)
def test_each_spelling_names_the_period(text):
    assert find_named_periods(f"Usage {text}", CREATED) == ["2026-11"]


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("November 2025", ["2025-11"]),
        ("From 11/01/2026", ["2026-01", "2026-11"]),
        ("February, in advance", ["2027-02"]),
        ("Order 92026114 for Novak, which may be late", []),
    ],
)
def test_other_text_does_not_name_the_period(description, expected):
    assert find_named_periods(description, CREATED) == expected
