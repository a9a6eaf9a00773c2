"""A part's text, line by line, within limits."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from io import BufferedReader, TextIOWrapper
from typing import Any, NamedTuple, cast

from billonce.model.errors import BadInput
from billonce.services.usage.parts import Part

MAXIMUM_ROW_CHARACTERS = 2**17
MAXIMUM_FILE_CHARACTERS = 2**32


class _Compression(NamedTuple):
    name: str
    ending: str
    start: bytes  # a regular expression
    open: Callable[[BufferedReader], Any]


_COMPRESSIONS = (
    _Compression("gzip", ".gz", rb"\x1f\x8b", gzip.open),
    _Compression("bzip2 file", ".bz2", rb"BZh[1-9]", bz2.open),
    _Compression("xz file", ".xz", rb"\xfd7zX", lzma.open),
    _Compression("Zstandard file", ".zst", rb"\x28\xb5\x2f\xfd", zstd.open),
)
_UNSUPPORTED_FORMATS = {
    b"PK\x03\x04": "a zip file or a workbook",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"Obj\x01": "Avro",
}
# These formats are not detected by their magic bytes.
_UNSUPPORTED_SUFFIXES = (".br", ".deflate", ".lz4", ".lzo", ".orc", ".raw_deflate", ".snappy")
_EXPORT = "Export CSV, JSON Lines or Parquet"


class Lines:
    def __init__(self, text: TextIOWrapper, name: str) -> None:
        self.name = name
        self.number = 0
        self.last = ""
        # Whether the row so far has a quote after a backslash.
        self.has_escaped_quote = False
        # For a part that is not text. `peek` leaves it unread.
        self.bytes = cast(BufferedReader, text.buffer)
        self._text = text
        self._characters = 0
        self._row_start = 0

    @property
    def place(self) -> str:
        return f"{self.name} line {self.number}"

    def start_row(self) -> None:
        """A CSV row can span lines, and the limit is on all of it."""
        self._row_start = self._characters
        self.has_escaped_quote = False

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        line = self._text.readline(MAXIMUM_ROW_CHARACTERS + 1)
        if not line:
            raise StopIteration
        self.number += 1
        self.last = line
        if '\\"' in line:
            self.has_escaped_quote = True
        self._characters += len(line)
        if self._characters - self._row_start > MAXIMUM_ROW_CHARACTERS:
            raise BadInput(
                f"{self.place}: the row is longer than {MAXIMUM_ROW_CHARACTERS:,} characters. "
                "Look for a quote that is never closed, or export fewer columns."
            )
        if self._characters > MAXIMUM_FILE_CHARACTERS:
            raise BadInput(
                f"{self.name} has more than {MAXIMUM_FILE_CHARACTERS:,} characters. Split it."
            )
        return line


@contextmanager
def open_lines(part: Part) -> Iterator[Lines]:
    compression = None
    try:
        with part.open() as stream:
            # Parts often have no extension, so the content says what they are.
            start = stream.peek(4)[:4]
            if start in _UNSUPPORTED_FORMATS:
                raise BadInput(f"{part.name} is {_UNSUPPORTED_FORMATS[start]}. {_EXPORT}.")
            compression = _detect_compression(part.name, start)
            if compression and not start:
                raise EOFError
            binary = compression.open(stream) if compression else stream
            with TextIOWrapper(binary, encoding="utf-8-sig") as text:
                yield Lines(text, part.name)
    except UnicodeDecodeError:
        if part.name.endswith(_UNSUPPORTED_SUFFIXES):
            raise BadInput(
                f"{part.name} is in a format that billonce does not read. {_EXPORT}, and"
                " compress text with gzip, bzip2, xz or Zstandard."
            ) from None
        raise BadInput(f"{part.name} is not UTF-8 text. Save it as UTF-8 CSV.") from None
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        # gzip and bzip2 report corruption as an `OSError` with no `errno`.
        if compression and not getattr(error, "errno", None):
            raise BadInput(
                f"{part.name} is a truncated or damaged {compression.name}. Export it again."
            ) from None
        raise BadInput(f"Cannot read {part.name}: {getattr(error, 'strerror', error)}.") from None


def _detect_compression(name: str, start: bytes) -> _Compression | None:
    for each in _COMPRESSIONS:
        if re.match(each.start, start) if start else name.endswith(each.ending):
            return each
    return None
