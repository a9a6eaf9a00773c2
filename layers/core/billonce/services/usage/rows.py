"""The row rules: validate any source's text cells and convert them to `usage_rows` rows."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.services.usage import values
from billonce.services.usage.columns import AMOUNT, PERIOD, TERMS, Columns
from billonce.services.usage.dates import parse_period_values
from billonce.services.usage.details import read_details
from billonce.services.usage.values import BadValue, make_printable, quote_value, trim_to_none
lazy from billonce.services.usage.checks import SourceChecks

# How many `doctor` reads.
ROWS_TO_CHECK = 1000
_SPOOL_BYTES = 8 * 2**20
_SHORT_YEAR = re.compile(r"(\d\d?[-/ .])?([^\W\d]{3,9}|\d\d?[-/.]\d\d?)[-/ .]\d\d|\d\d-[^\W\d]{3}")


class RawRow(NamedTuple):
    cells: Sequence[str | None]  # by the indexes in columns.py
    line: int | None = None  # a table has none
    problem: str | None = None  # what is wrong with the row as a whole
    every_cell: Mapping[str, str | None] | None = None  # by the source's names, if asked for
    has_decimal_amount: bool = False  # its type has decimals, though its text may show none
    counted_in: str = "line"  # what `line` is the number of


class UsageRow(NamedTuple):
    customer_id: str | None
    stripe_customer_id: str | None
    period_value: str | None
    amount_cents: int | None
    # If it is None, `Staging.finish` sets the default currency or a problem.
    currency: str | None
    problem: str | None
    origin: str | None
    # As in `Details`.
    terms: str | None = None
    line: str | None = None
    description: str | None = None
    quantity: str | None = None


def parse_usage_rows(
    raw_rows: Iterable[RawRow],
    columns: Columns,
    source: str,
    period: Period,
    checks: SourceChecks | None = None,
) -> Iterator[UsageRow]:
    """Yield the rows of `period`, and those whose period cannot be parsed."""
    month = str(period)
    check = _validate_row_with_details if columns.has_details else _validate_row
    for raw, period_value in _resolve_period_values(raw_rows, columns, source):
        if checks and period_value and "T" in period_value:
            checks.zones.add_row(raw, period_value, source)
        if period_value is None or period_value.startswith(month):
            row = check(raw, period_value, columns, source)
            is_plain = row.amount_cents is not None and (raw.cells[AMOUNT] or "").isdigit()
            if checks and (raw.has_decimal_amount or not is_plain):
                checks.amounts.add_row(raw, row, source)
            yield row


def collect_periods(raw_rows: Iterable[RawRow], columns: Columns, source: str) -> set[Period]:
    months = {value[:7] for _, value in _resolve_period_values(raw_rows, columns, source) if value}
    return set(map(Period.parse, months))


def require_readable_dates(raw_rows: Sequence[RawRow], columns: Columns, source: str) -> None:
    """For a sample of the source."""
    texts = [trim_to_none(raw.cells[PERIOD]) for raw in raw_rows]
    if texts and not any(any(parse_period_values(text)) for text in texts):
        text = next(filter(None, texts), "")
        raise BadInput(
            f"The dates of {source} cannot be read. In the column {columns.names[PERIOD]},"
            f" {quote_value(text)} {_describe_invalid_period(text)}."
        )


def format_row_location(source: str, raw: RawRow) -> str:
    return source if raw.line is None else f"{source} {raw.counted_in} {raw.line}"


def _resolve_period_values(
    raw_rows: Iterable[RawRow], columns: Columns, source: str
) -> Iterator[tuple[RawRow, str | None]]:
    """Pair rows with period values. Dates like 1/2/2026 are deferred until the order is known."""

    def build_date_error(raw: RawRow, reason: str) -> BadInput:
        return BadInput(
            f"{format_row_location(source, raw)}, column {columns.names[PERIOD]}: "
            f"{quote_value(raw.cells[PERIOD] or '')} {reason}. Write dates as YYYY-MM-DD."
        )

    day_first: bool | None = None
    with SpooledTemporaryFile(_SPOOL_BYTES, "w+", encoding="ascii") as deferred:
        for raw in raw_rows:
            if_month_first, if_day_first = parse_period_values(trim_to_none(raw.cells[PERIOD]))
            if if_month_first == if_day_first:
                yield raw, if_month_first
            elif if_month_first and if_day_first:
                deferred.write(json.dumps(raw) + "\n")
            elif day_first in (None, if_month_first is None):
                day_first = if_month_first is None
                yield raw, if_month_first or if_day_first
            else:
                raise build_date_error(raw, "has day and month in another order than earlier dates")
        deferred.seek(0)
        for line in deferred:
            raw = RawRow(*json.loads(line))
            if day_first is None:
                raise build_date_error(raw, "is ambiguous: the day or the month could come first")
            yield raw, parse_period_values(trim_to_none(raw.cells[PERIOD]))[day_first]


def _validate_row_with_details(
    raw: RawRow, period_value: str | None, columns: Columns, source: str
) -> UsageRow:
    row = _validate_row(
        RawRow(raw.cells[:TERMS], raw.line, raw.problem), period_value, columns, source
    )
    details, error = read_details(raw.cells, period_value, columns)
    problem = row.problem or (error and f"{format_row_location(source, raw)}, {error}.")
    return UsageRow(*row[:5], problem, row.origin, *details)


def _validate_row(raw: RawRow, period_value: str | None, columns: Columns, source: str) -> UsageRow:
    location = format_row_location(source, raw)
    customer_id, stripe_customer_id, _, amount, currency = map(trim_to_none, raw.cells)
    origin = None if raw.line is None else location
    if customer_id and stripe_customer_id and period_value and amount and not raw.problem:
        try:
            return UsageRow(
                values.read_customer_id(customer_id),
                values.read_stripe_customer_id(stripe_customer_id),
                period_value,
                values.read_amount(amount),
                currency and values.read_label(currency).lower(),
                None,
                origin,
            )
        except BadValue:
            pass
    amount_cents = None
    if amount and not raw.problem:
        with suppress(BadValue):
            amount_cents = values.read_amount(amount)
    if customer_id and values.is_missing_id_marker(customer_id):
        customer_id = None
    return UsageRow(
        customer_id and make_printable(customer_id),
        stripe_customer_id and make_printable(stripe_customer_id),
        period_value,
        amount_cents,
        currency and make_printable(currency).lower(),
        f"{location}: {raw.problem}."
        if raw.problem
        else f"{location}, {_describe_invalid_column(raw, period_value, columns)}.",
        origin,
    )


def _describe_invalid_column(raw: RawRow, period_value: str | None, columns: Columns) -> str:
    """Return the error message for the first invalid column of `raw`."""
    readers: list[Callable[[str], object]] = [
        values.read_customer_id,
        values.read_stripe_customer_id,
        str if period_value else _reject_period,
        values.read_amount,
        values.read_label,
    ]
    for name, reader, text in zip(
        columns.names, readers, map(trim_to_none, raw.cells), strict=True
    ):
        if text is None:
            return f"column {name}: the value is missing"
        try:
            reader(text)
        except BadValue as reason:
            return f"column {name}: {quote_value(text)} {reason}"
    raise AssertionError("A row was refused, yet each of its values is right.")


def _reject_period(text: str) -> str:
    raise BadValue(_describe_invalid_period(text))


def _describe_invalid_period(text: str) -> str:
    reason = "is not a month or a date such as 2026-11 or 2026-11-05"
    if _SHORT_YEAR.fullmatch(text):
        reason += "; a year of two digits could be a day, so format the column as YYYY-MM-DD"
    return reason
