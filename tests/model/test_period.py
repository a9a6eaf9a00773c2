from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from billonce.model.errors import BadInput
from billonce.model.period import Period

MONTHS = st.builds(Period, st.integers(2000, 2999), st.integers(1, 12))
TICK = timedelta(microseconds=1)


@pytest.mark.parametrize(
    "text",
    ["", "2026-1", "2026-00", "2026-13", "1999-12", "2026-11-01", "2026-11\n", "2\u066026-11"],
)
def test_only_a_year_and_a_month_are_read(text):
    with pytest.raises(BadInput, match="YYYY-MM"):
        Period.parse(text)


@given(MONTHS, MONTHS)
def test_a_months_text_reads_back_and_sorts_as_time_does(one, other):
    assert Period.parse(str(one)) == one
    assert (one < other) == (str(one) < str(other)) == (one.start < other.start)


@given(MONTHS)
def test_months_meet_with_no_gap_and_no_overlap(month):
    assert Period.from_datetime(month.start - TICK) == month.previous
    assert Period.from_datetime(month.start) == Period.from_datetime(month.end - TICK) == month
    assert Period.from_datetime(month.end) == month.next
    assert (month.has_ended(month.end - TICK), month.has_ended(month.end)) == (False, True)


def test_a_month_is_counted_in_utc():
    assert Period(2026, 12).end == datetime(2027, 1, 1, tzinfo=UTC)
    assert Period.from_datetime(datetime.fromisoformat("2026-12-31T20:00-05:00")) == Period(2027, 1)
    assert [Period(year, 2).days for year in (2027, 2028, 2100)] == [28, 29, 28]
