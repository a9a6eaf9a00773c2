"""The files that make up an export."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from io import BufferedReader
from itertools import islice
from pathlib import Path

from billonce.model.errors import BadInput
from billonce.services.usage.values import make_printable

MAXIMUM_FILES = 10_000

# Named one by one: Redshift can give a real part a name that starts with an underscore.
_MARKER_FILE = re.compile(
    r"\..*|_SUCCESS|_(started|committed)_.*|_(common_)?metadata|.*\.crc|.*_\$folder\$"
    r"|.*\.metadata|.*manifest(\.json)?|Thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)
# A Delta, Hudi or Iceberg directory also contains the files of earlier table versions.
_TABLE_LOG = re.compile(r"/_delta_log/|/\.hoodie/|/metadata/[^/]*\.metadata\.json$")


@dataclass(frozen=True)
class Part:
    name: str
    modified_at: datetime
    # Changes when the content does.
    version: str
    open: Callable[[], AbstractContextManager[BufferedReader]] = field(compare=False)
    # The absolute path, if `name` may omit parent directories.
    path: str | None = None


def filter_data_parts(directory: str, files: Iterable[Part]) -> list[Part]:
    """Return `files` sorted by name, without the marker files that warehouses write."""
    parts = sorted(islice(files, MAXIMUM_FILES + 1), key=lambda part: part.name)
    if len(parts) > MAXIMUM_FILES:
        raise BadInput(
            f"{directory} has more than {MAXIMUM_FILES:,} files. Export fewer, larger parts, "
            "or put {period} in the path."
        )
    names = {part.name for part in parts}
    for name in names:
        if _TABLE_LOG.search(f"/{name}"):
            raise BadInput(
                f"{directory} is a Delta, Iceberg or Hudi table, whose files include rows that were"
                " replaced or deleted. Export the month from it to a folder of its own."
            )
        uncommitted = (
            "/_started_" in name and name.replace("/_started_", "/_committed_") not in names
        )
        if uncommitted or "/_temporary/" in name:
            raise BadInput(f"{name} shows that the export is unfinished. Wait, or export again.")
    return [part for part in parts if not _MARKER_FILE.fullmatch(part.name.rpartition("/")[2])]


def list_local_parts(location: str) -> list[Part]:
    path = Path(os.path.expanduser(location))  # noqa: PTH111 (Path's raises for an unknown user)
    try:
        if path.is_dir():
            return filter_data_parts(location, _walk_parts(path))
        return [_build_local_part(path)] if path.exists() else []
    except OSError as error:
        name = make_printable(str(error.filename or location))
        raise BadInput(f"Cannot read {name}: {error.strerror}.") from None


def _walk_parts(directory: Path) -> Iterator[Part]:
    for path in directory.iterdir():
        if path.name.startswith(".") and path.name != ".hoodie":
            continue
        if path.is_dir():
            yield from _walk_parts(path)
        else:
            yield _build_local_part(path)


def _build_local_part(path: Path) -> Part:
    name = make_printable(path.as_posix(), limit=4096)
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise BadInput(f"{name} is not a regular file. Save the export to a file first.")
    return Part(
        name,
        datetime.fromtimestamp(status.st_mtime, UTC),
        f"{status.st_size}:{status.st_mtime_ns}",
        partial(_open_file, path),
        Path(os.path.abspath(path)).as_posix(),  # noqa: PTH100 (a link keeps its own parents)
    )


def _open_file(path: Path) -> BufferedReader:
    return path.open("rb")
