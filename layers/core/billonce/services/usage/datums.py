"""Usage as pipeline datums: one JSON file per customer, validated like any export."""

import codecs
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from io import BufferedReader, BytesIO
from itertools import islice
from pathlib import Path

from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.services.usage.columns import Columns
from billonce.services.usage.export import ExportReader
from billonce.services.usage.formats import PartReader
from billonce.services.usage.parts import Part
from billonce.services.usage.rows import UsageRow, parse_usage_rows
from billonce.services.usage.source import UsageSource
from billonce.services.usage.staging import UNKNOWN_WRITE_TIME
from billonce.services.usage.values import make_printable

MAXIMUM_DATUMS = 200_000
MAXIMUM_DATUM_BYTES = 2**16


def build_datum_columns(
    line_columns: Sequence[str] = (), terms_column: str | None = None
) -> Columns:
    return Columns({"customer_id": "id"}, line_columns, terms_column)


PLAIN_COLUMNS = build_datum_columns()


def list_datum_files(directory: Path) -> list[Path]:
    if not directory.is_dir():
        raise BadInput(f"There is no folder {directory}. Put a JSON file for each customer in it.")
    files = sorted(islice(_walk_files(directory), MAXIMUM_DATUMS + 1))
    if len(files) > MAXIMUM_DATUMS:
        raise BadInput(f"{directory} has more than {MAXIMUM_DATUMS:,} files. Bill it as an export.")
    return files


def read_datum(file: Path, period: Period, columns: Columns = PLAIN_COLUMNS) -> UsageRow | None:
    """`None` if it is for another period."""
    part = _build_part(file, UNKNOWN_WRITE_TIME)
    rows = list(parse_usage_rows(PartReader(columns).iter_rows(part), columns, part.name, period))
    return rows[0] if rows else None


def build_datum_source(
    directory: Path,
    files: list[Path],
    exported_at: datetime | None,
    columns: Columns = PLAIN_COLUMNS,
) -> UsageSource:
    # A datum's modification time is that of its download, not of the export.
    parts = [_build_part(file, exported_at or UNKNOWN_WRITE_TIME) for file in files]
    reader = ExportReader(str(directory), columns, lambda _: parts)
    return UsageSource(str(directory), reader, None, None)


def _walk_files(directory: Path) -> Iterator[Path]:
    for path in directory.iterdir():
        if not path.name.startswith("."):
            yield from _walk_files(path) if path.is_dir() else [path]


def _build_part(file: Path, exported_at: datetime) -> Part:
    name = make_printable(str(file), limit=4096)
    return Part(name, exported_at, "", partial(_open_as_json_line, file, name))


def _open_as_json_line(file: Path, name: str) -> BufferedReader:
    with file.open("rb") as stream:
        content = stream.read(MAXIMUM_DATUM_BYTES + 1)
    if len(content) > MAXIMUM_DATUM_BYTES:
        raise BadInput(f"{name} is larger than {MAXIMUM_DATUM_BYTES:,} bytes.")
    if not content.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
        raise BadInput(f"{name} is not a JSON object in UTF-8.")
    # Replace line breaks with tabs: both are JSON whitespace, and both are invalid in a string.
    return BufferedReader(BytesIO(content.translate(bytes.maketrans(b"\r\n", b"\t\t"))))
