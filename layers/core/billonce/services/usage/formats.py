"""Rows from a part, in whichever format it is."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain
from typing import cast

from billonce.model.errors import BadInput
from billonce.services.usage.columns import AMOUNT, CURRENCY, Columns
from billonce.services.usage.currencies import CurrencyCounts
from billonce.services.usage.layout import Layout, parse_partition_columns
from billonce.services.usage.lines import Lines, open_lines
from billonce.services.usage.parquet import ParquetReader
from billonce.services.usage.parts import Part
from billonce.services.usage.rows import RawRow
from billonce.services.usage.typed_values import stringify_cells
from billonce.services.usage.values import trim_to_none

MAXIMUM_TITLE_LINES = 50
# A spreadsheet may save all the rows of its sheet. Each row of data allows a few more.
MAXIMUM_EMPTY_ROWS = 2**20
_EMPTY_ROWS_PER_ROW = 3
# A long empty row takes as long to read as several.
_EMPTY_ROW_CHARACTERS = 128
_DELIMITERS = ",\t;|"
_PARQUET = b"PAR1"


class PartReader:
    """Reads the parts of one export."""

    def __init__(self, columns: Columns, *, every_cell: bool = False) -> None:
        self._columns = columns
        self._every_cell = every_cell
        self._parquet = ParquetReader(columns, every_cell=every_cell)
        self._found: set[int] = set()
        self._any_content = False
        self._currencies = CurrencyCounts()
        self._has_currency = False
        # Raised if no row has a currency, since the default would then apply to all of them.
        self._default_currency_error: str | None = None
        self._rows = 0
        self._empty_rows = 0
        # The layout of the current row.
        self._layout: Layout

    def iter_rows(self, part: Part) -> Iterator[RawRow]:
        with open_lines(part) as lines:
            is_parquet = lines.bytes.peek(4).startswith(_PARQUET)
            for row in (self._iter_parquet_rows if is_parquet else self._iter_text_rows)(
                part, lines
            ):
                self._rows += 1
                if self._layout.from_path:
                    self._layout.apply_partition_values(cast(list[str | None], row.cells))
                if not self._has_currency:
                    self._has_currency = trim_to_none(row.cells[CURRENCY]) is not None
                    self._default_currency_error = (
                        self._default_currency_error or self._layout.default_currency_error
                    )
                yield row

    def close(self) -> None:
        self._parquet.close()

    def require_columns(self, export: str) -> None:
        """JSON leaves out a null, so only the whole export can show that a column is missing."""
        if not self._any_content:
            raise BadInput(f"{export} is empty. Export it again.")
        self._columns.require_present(self._found, export)
        if (name := self._currencies.find_currency_column()) is not None:
            raise self._columns.build_ignored_currency_error(name, export)
        if self._default_currency_error and not self._has_currency:
            raise BadInput(self._default_currency_error)

    def _build_layout(self, names: Sequence[str], part: Part, where: str) -> Layout:
        self._layout = Layout(self._columns, names, part, where, self._currencies)
        self._found.update(self._layout.found)
        self._any_content = True
        return self._layout

    def _iter_parquet_rows(self, part: Part, lines: Lines) -> Iterator[RawRow]:
        def build_layout(names: Sequence[str]) -> Layout:
            layout = self._build_layout(names, part, part.name)
            self._columns.require_present(layout.found, part.name)
            return layout

        for row in self._parquet.iter_rows(lines.bytes, part.name, build_layout):
            if row.problem or any(row.cells):
                yield row
            else:
                self._count_empty_row(part.name)

    def _iter_text_rows(self, part: Part, lines: Lines) -> Iterator[RawRow]:
        first = next(self._iter_nonblank_lines(lines), None)
        # Spark and Redshift leave empty parts where a worker had no rows.
        if first is None:
            return iter(())
        if re.match(r"\s*\[\s*(\{|$)", first):
            raise BadInput(f"{part.name} is a JSON array. Export one object a line instead.")
        read = self._iter_json_rows if first.lstrip().startswith("{") else self._iter_delimited_rows
        return read(chain([first], self._iter_nonblank_lines(lines)), part, lines)

    def _iter_nonblank_lines(self, lines: Lines) -> Iterator[str]:
        lines.start_row()
        for line in lines:
            lines.start_row()
            if line.strip():
                yield line
            else:
                self._count_empty_row(lines.name, len(line))

    def _count_empty_row(self, name: str, characters: int = 0) -> None:
        self._empty_rows += 1 + characters // _EMPTY_ROW_CHARACTERS
        if self._empty_rows > MAXIMUM_EMPTY_ROWS + _EMPTY_ROWS_PER_ROW * self._rows:
            raise BadInput(
                f"{name} takes the export past {MAXIMUM_EMPTY_ROWS:,} empty rows. Remove them."
            )

    def _iter_json_rows(self, texts: Iterator[str], part: Part, lines: Lines) -> Iterator[RawRow]:
        keys: list[str] | None = None
        for text in texts:
            pairs = _parse_json_object(text, lines)
            if keys != (keys := [key for key, _ in pairs]):
                layout = self._build_layout(keys, part, lines.place)
            for position in layout.watched:
                layout.count_currencies(position, [pairs[position][1]])
            cells: list[str | None] = [None] * self._columns.width
            problem = None
            for index, position in layout.positions.items():
                value = pairs[position][1]
                if value is None or isinstance(value, str):
                    cells[index] = value
                elif isinstance(value, bool) and index in self._columns.lines:
                    cells[index] = str(value).lower()
                else:
                    name = self._columns.every_name[index]
                    problem = f"column {name} is neither text nor a number"
            every_cell = None
            if self._every_cell:
                every_cell = stringify_cells(keys, [value for _, value in pairs])
            has_decimals = isinstance(cells[AMOUNT], _WithDecimals)
            yield RawRow(cells, lines.number, problem, every_cell, has_decimals)

    def _iter_delimited_rows(
        self, texts: Iterator[str], part: Part, lines: Lines
    ) -> Iterator[RawRow]:
        header, delimiter = self._find_header(texts, part, lines)
        layout = self._build_layout(header, part, lines.place)
        self._columns.require_present(layout.found, lines.place)
        positions = [layout.positions.get(index) for index in range(self._columns.width)]
        for line, cells in _iter_csv_records(lines, delimiter):
            # Parts that were joined into one file repeat the header.
            if cells == header or not "".join(cells).strip():
                self._count_empty_row(lines.name, len(lines.last))
                continue
            if len(cells) != len(header):
                raise BadInput(
                    f"{lines.name} line {line}: the row has {len(cells)} fields and the header has"
                    f" {len(header)}. The file is truncated, a field is missing, or a value"
                    f" contains an unquoted {delimiter!r}."
                )
            for position in layout.watched:
                layout.count_currencies(position, [cells[position]])
            every_cell = dict(zip(header, cells, strict=True)) if self._every_cell else None
            usage_cells = [None if index is None else cells[index] for index in positions]
            yield RawRow(usage_cells, line, None, every_cell)

    def _find_header(self, texts: Iterator[str], part: Part, lines: Lines) -> tuple[list[str], str]:
        """Return the first line that names the usage columns, and its best-matching delimiter."""
        in_path = [name for name, _ in parse_partition_columns(part)]
        for text in texts:
            header, delimiter = max(
                ((_split_line(text, delimiter), delimiter) for delimiter in _DELIMITERS),
                key=lambda candidate: self._columns.count_matches(candidate[0]),
            )
            # A title line may contain one column name.
            named = self._columns.count_matches(header)
            if named > 1 or (
                named and self._columns.count_matches([*header, *in_path]) >= CURRENCY
            ):
                return header, delimiter
            # Stop at a data row, so that it is not skipped as a title line.
            if lines.number > MAXIMUM_TITLE_LINES or any(
                cell.startswith("cus_")
                for candidate in _DELIMITERS
                for cell in _split_line(text, candidate)[1:]
            ):
                break
        raise BadInput(
            f"{lines.name} does not start with a header that names the columns "
            f"{', '.join(self._columns.names[:4])}. Export CSV with a header, or JSON Lines; "
            "other names go in BILLONCE_USAGE_COLUMNS."
        )


def _parse_json_object(text: str, lines: Lines) -> tuple[tuple[str, object], ...]:
    try:
        pairs = _JSON.decode(text)
    except json.JSONDecodeError as error:
        raise BadInput(
            f"{lines.place}, character {error.pos + 1}: this is not one whole JSON object. "
            "The file is truncated, or is not JSON Lines."
        ) from None
    except RecursionError:
        raise BadInput(f"{lines.place}: the JSON is nested too deeply.") from None
    if not isinstance(pairs, tuple):
        raise BadInput(f"{lines.place}: each line of JSON Lines must be an object.")
    return pairs


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _iter_csv_records(lines: Lines, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line on which it starts."""
    start = lines.number + 1
    try:
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
            yield start, cells
            start = lines.number + 1
            lines.start_row()
    except csv.Error as error:
        if lines.has_escaped_quote:
            raise BadInput(
                f"{lines.name} line {start}: a quote is escaped with a backslash, as Spark does,"
                " and CSV doubles it. Export Parquet, or set Spark's option escape to a quote."
            ) from None
        raise BadInput(
            f"{lines.name} line {start}: a quote is not closed properly ({error}). "
            "The file is truncated or is not valid CSV."
        ) from None


class _WithDecimals(str):
    """A JSON number that was written with a point or an exponent."""


def _parse_json_decimal(text: str) -> str:
    """A JSON number has no thousands mark and no lost digits, so 1.000 and 1e3 are plain."""
    if len(text.lower().partition("e")[2]) > 3:
        return text
    number = Decimal(text)
    is_whole = number.adjusted() < 19 and number == number.to_integral_value()
    return _WithDecimals(int(number) if is_whole else text)


# Numbers never pass through a float, and pairs keep a key that is repeated.
_JSON = json.JSONDecoder(
    object_pairs_hook=tuple, parse_int=str, parse_float=_parse_json_decimal, parse_constant=str
)
