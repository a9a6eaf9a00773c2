"""Paginated reads from a backend, and file output staged in a temporary file."""

import csv
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from billonce.model.errors import BadInput
from billonce.model.formatting import escape_controls
from billonce.model.results.base import Result
from billonce.model.results.plan import BillsPage
from billonce.model.results.report import (
    DifferencesPage,
    FollowUpsPage,
    LinesPage,
    MovementsPage,
    RecordsPage,
)
from billonce_cli.backend import Reply

# A backend's `execute`.
Execute = Callable[[str, Mapping[str, Any]], Reply]

# Where a spreadsheet could begin a cell, even one that splits at semicolons or tabs.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[ \"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def fetch_pages[
    Page: (RecordsPage, DifferencesPage, BillsPage, MovementsPage, FollowUpsPage, LinesPage)
](
    execute: Execute, page_type: type[Page], name: str, arguments: dict[str, object]
) -> Iterator[Page]:
    page = page_type.read(execute(name, arguments))
    yield page
    while page.next_page is not None:
        page = page_type.read(execute(name, arguments | {"page": page.next_page}))
        yield page


def fetch_rows[
    Page: (RecordsPage, DifferencesPage, BillsPage, MovementsPage, FollowUpsPage, LinesPage)
](execute: Execute, page_type: type[Page], name: str, **arguments: object) -> Iterator[Any]:
    for page in fetch_pages(execute, page_type, name, arguments):
        yield from page.rows


def write_rows(path: Path, columns: Sequence[str], results: Iterable[Result]) -> int:
    row_count = 0
    # Without the byte order mark, Excel reads the file in the computer's own code page.
    with open_staged_file(path, "utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        for row in results:
            writer.writerow(_escape_csv_cell(getattr(row, column)) for column in columns)
            row_count += 1
    return row_count


def _escape_csv_cell(cell: object) -> object:
    """Prefix formula-like text with an apostrophe. Non-string cells are returned unchanged."""
    return escape_controls(_FORMULA_START.sub(r"\1'", cell)) if isinstance(cell, str) else cell


@contextmanager
def open_staged_file(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Write `path` only if the block succeeds, so a failed read leaves any existing file intact."""
    with TemporaryFile("w+", encoding="utf-8", newline="") as temporary_file:
        yield temporary_file
        temporary_file.seek(0)
        try:
            with path.open("w", encoding=encoding, newline="") as file:
                shutil.copyfileobj(temporary_file, file)
        except OSError as error:
            raise BadInput(f"Cannot write {path}: {error.strerror}.") from None
