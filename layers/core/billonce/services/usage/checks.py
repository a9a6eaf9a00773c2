"""Source-wide checks: amounts in dollars, and month boundaries in another time zone.

Either would bill valid-looking rows incorrectly, so the whole source is rejected.
"""

import re
from collections.abc import Callable, Iterable
from datetime import timedelta

from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.services.usage.columns import AMOUNT, PERIOD, Columns
from billonce.services.usage.dates import compute_zone_boundaries, has_zone
from billonce.services.usage.rows import RawRow, UsageRow, format_row_location
from billonce.services.usage.values import quote_value, trim_to_none

# Three digits after a separator may be a thousands group.
_DECIMALS = re.compile(r"[+-]?[0-9][0-9.,' ]*[.,](?![0-9]{3}$)([0-9]+)")
# With DST, local midnight is two UTC times of day. More distinct times indicate event timestamps.
_MIN_EVENT_TIMES = 3


class AmountCheck:
    def __init__(self, columns: Columns) -> None:
        self._column = columns.names[AMOUNT]
        # Set for a table, whose integer amounts are staged without calling `add_row`.
        self.is_decimal_column = False
        self._whole_with_decimals = 0
        self._dollar_like_count = 0
        self._sub_cent_count = 0
        self._unreadable_count = 0
        self._missing_count = 0
        self._example: tuple[str, str] | None = None

    def add_row(self, raw: RawRow, row: UsageRow, source: str) -> None:
        text = trim_to_none(raw.cells[AMOUNT]) or ""
        decimal_match = None if raw.problem else _DECIMALS.fullmatch(text)
        fraction = decimal_match[1].rstrip("0") if decimal_match else ""
        if row.amount_cents is not None:
            self._whole_with_decimals += raw.has_decimal_amount or decimal_match is not None
        elif raw.problem or not text:
            self._missing_count += 1
        elif not fraction:
            self._unreadable_count += 1
        else:
            self._dollar_like_count += len(fraction) <= 2
            self._sub_cent_count += len(fraction) > 2
            self._example = self._example or (format_row_location(source, raw), text)

    def require_cents(self, rows: int) -> None:
        """Reject a column in dollars. A lone fraction among integers holds only its own row."""
        fractions = self._dollar_like_count + self._sub_cent_count
        plain = (
            rows
            - fractions
            - self._unreadable_count
            - self._missing_count
            - self._whole_with_decimals
        )
        is_pattern = self._dollar_like_count >= max(2, rows / 100)
        in_dollars = self._dollar_like_count > self._sub_cent_count + self._unreadable_count and (
            self.is_decimal_column or plain == 0 or is_pattern
        )
        is_mostly_fractions = fractions > max(2, rows / 2)
        if self._example and (in_dollars or is_mostly_fractions):
            location, text = self._example
            raise BadInput(
                f"{location}, column {self._column}:"
                f" {quote_value(text)} is not a whole number of cents."
                f" With fractions in {fractions:,} of {rows:,} rows, the column seems to be in"
                " dollars or another main unit. Give whole cents: 19.99 is 1999."
            )


class ZoneCheck:
    """Seen from UTC, December in Paris begins at 23:00 on 30 November."""

    def __init__(self, columns: Columns, period: Period) -> None:
        self._column = columns.names[PERIOD]
        self._edges = compute_zone_boundaries(period)
        day = timedelta(days=1)
        self._days = f"{period.start - day:%Y-%m-%d}", f"{period.end + day:%Y-%m-%d}"
        self._times: set[str] = set()
        self._example: tuple[str, str, Period] | None = None

    def add_row(self, raw: RawRow, value: str, source: str) -> None:
        """`value` has a time of day, and may be of any month."""
        if month := self._edges.get(value[:19]):
            # Spark writes UTC with no zone. With none, a day's end or noon means just that day.
            is_midnight_somewhere = value[17:19] == "00" and value[11:16] != "12:00"
            is_zoned = has_zone(trim_to_none(raw.cells[PERIOD]) or "")
            if not self._example and (is_zoned or is_midnight_somewhere):
                self._example = format_row_location(source, raw), value, month
        elif len(self._times) < _MIN_EVENT_TIMES and self._days[0] <= value < self._days[1]:
            self._times.add(value[10:])

    def require_unambiguous(self, staged_times: Callable[[list[str], int], Iterable[str]]) -> None:
        """`staged_times(excluded, limit)` returns distinct times of day of the other rows."""
        if self._example is None:
            return
        times = self._times.union(staged_times(list(self._edges), _MIN_EVENT_TIMES))
        if len(times) < _MIN_EVENT_TIMES:
            location, value, month = self._example
            raise BadInput(
                f"{location}, column {self._column}: {value[:10]} {value[11:19]} UTC is ambiguous."
                f" It is in {value[:7]} by UTC, and is where {month} begins or ends in another"
                " time zone. Make the column a date, in the zone in which you cut your months."
            )


class SourceChecks:
    def __init__(self, columns: Columns, period: Period) -> None:
        self.amounts = AmountCheck(columns)
        self.zones = ZoneCheck(columns, period)
