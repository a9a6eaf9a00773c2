"""Parses a row's payment terms and invoice line columns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from billonce.model.lines import LINE_VALUE_END, UNNAMED_LINE
from billonce.services.usage import values
from billonce.services.usage.columns import DESCRIPTION, QUANTITY, TERMS, Columns
from billonce.services.usage.values import BadValue, make_printable, quote_value, trim_to_none


class Details(NamedTuple):
    terms: str | None = None
    line: str | None = None
    description: str | None = None
    quantity: str | None = None


class _BadCell(Exception):
    pass


def read_details(
    cells: Sequence[str | None], period_value: str | None, columns: Columns
) -> tuple[Details, str | None]:
    """Return the details, and the error message for the first invalid cell, if any."""
    terms = make_printable("".join((trim_to_none(cells[TERMS]) or "").split()).lower()) or None
    if not columns.lines:
        return Details(terms), None

    def read(index: int, reader: Callable[[str], str]) -> str:
        text = trim_to_none(cells[index])
        try:
            return reader(text) if text else ""
        except BadValue as reason:
            name = columns.every_name[index]
            raise _BadCell(f"column {name}: {quote_value(text or '')} {reason}") from None

    try:
        # Two spellings of one date are one line.
        line = [
            (period_value or "")
            if index == columns.period_line
            else read(index, values.read_normalized_text)
            for index in columns.lines
        ]
        quantity = read(QUANTITY, values.read_quantity) or None
    except _BadCell as error:
        return Details(terms, LINE_VALUE_END, UNNAMED_LINE), str(error)
    description = read(DESCRIPTION, values.read_description) or line[0] or UNNAMED_LINE
    return Details(terms, LINE_VALUE_END.join([*line, ""]), description, quantity), None
