"""The SELECTs that read a warehouse's table. They filter rows, and do not validate them."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from billonce.model.period import Period
from billonce.services.usage.currencies import SPELLINGS
from billonce.services.usage.dates import SURE_DATE
from billonce.services.usage.values import NULL_MARKERS
from billonce.services.usage.warehouse.session import Column, Kind, Session

_TIME_FORMATS = {
    Kind.DATE: "%Y-%m-%d",
    Kind.LOCAL_TIME: "%Y-%m-%d %H:%M:%S",
    Kind.INSTANT: "%Y-%m-%d %H:%M:%S+00:00",
}
# The dates that the row rules can read lie between these.
_FIRST, _LAST = Period(2000, 1).start, Period(2999, 12).end


class SelectBuilder:
    def __init__(self, session: Session, location: str, period_column: Column) -> None:
        self._session = session
        self._table = session.render_table_name(location)
        self._period = period_column

    def select_month(self, columns: Sequence[Column], period: Period) -> str:
        names = ", ".join(self._session.quote_identifier(column.name) for column in columns)
        return f"SELECT {names} FROM {self._table} WHERE ({self._render_period_filter(period)})"

    def select_sample(
        self, columns: Sequence[Column], period: Period, customer: Column, ids: Iterable[str]
    ) -> str:
        return (
            f"{self.select_month(columns, period)} AND"
            f" TRIM({self._render_text(customer)}) IN {_render_string_list(ids)}"
        )

    def select_period_values(self) -> str:
        return (
            f"SELECT DISTINCT {self._session.quote_identifier(self._period.name)}"
            f" FROM {self._table}"
        )

    def count_currencies(self, columns: Sequence[Column], period: Period) -> str:
        """For each column, how many values are currencies, and then how many there are."""
        tests = (
            f"IN {_render_string_list(sorted(SPELLINGS))}",
            f"NOT IN {_render_string_list(NULL_MARKERS)}",
        )
        counts = ", ".join(
            f"COUNT(CASE WHEN TRIM({self._render_text(column)}) {test} THEN 1 END)"
            for column in columns
            for test in tests
        )
        return f"SELECT {counts} FROM {self._table} WHERE {self._render_period_filter(period)}"

    def _render_text(self, column: Column) -> str:
        name = self._session.quote_identifier(column.name)
        return name if column.kind is Kind.TEXT else f"CAST({name} AS STRING)"

    def _render_period_filter(self, period: Period) -> str:
        """Match the rows of `period`, and those whose period only the row rules can parse."""
        column = self._period
        name = self._session.quote_identifier(column.name)
        if column.kind not in _TIME_FORMATS:
            text, month = self._render_text(column), str(period)
            return (
                f"{text} LIKE '{month}%' OR {text} = '{month.replace('-', '')}' OR {name} IS NULL"
                f" OR NOT {self._session.render_regex_match(text, SURE_DATE)}"
            )

        def render_time(moment: datetime) -> str:
            return f"CAST('{moment:{_TIME_FORMATS[column.kind]}}' AS {column.type_name})"

        # The bare column is compared with constants, so that other months' partitions are skipped.
        within = f"{name} >= {render_time(period.start)} AND {name} < {render_time(period.end)}"
        if column.kind is Kind.INSTANT:
            # In another zone, an instant of the day before or after may be of this month.
            day = timedelta(days=1)
            within = (
                f"{name} > {render_time(period.start - day)}"
                f" AND {name} < {render_time(period.end + day)}"
                f" AND {name} <> {render_time(period.end)}"
            )
        return (
            f"({within}) OR {name} IS NULL OR {name} <"
            f" {render_time(_FIRST)} OR {name} >= {render_time(_LAST)}"
        )


def _render_string_list(texts: Iterable[str]) -> str:
    """Both warehouses escape with a backslash. No text here has a control character."""
    escaped = (re.sub(r"['\\]", r"\\\g<0>", text) for text in texts)
    return "(" + ", ".join(f"'{text}'" for text in escaped) + ")"
