"""Rows from Parquet, a batch at a time."""

import os
import pickle
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from tempfile import NamedTemporaryFile
from typing import IO, Any

from billonce.model.errors import BadInput
from billonce.services.usage.columns import Columns
from billonce.services.usage.layout import Layout
from billonce.services.usage.rows import RawRow
from billonce.services.usage.typed_values import convert_typed_row, stringify_cells
from billonce.services.usage.values import REAL_EXACT_BELOW, make_printable

# Repeated rows compress to almost nothing, so file size does not bound the row count.
MAXIMUM_ROWS = 100_000_000
_DECODER = Path(__file__).with_name("parquet_decoder.py")
_PANIC = re.compile(r'called `Result::unwrap\(\)` on an `Err` value: \w+\("?(.*?)"?\)')


class ParquetReader:
    """One decoding process serves all the files of an export. The first file starts it."""

    def __init__(self, columns: Columns, *, every_cell: bool) -> None:
        self._columns = columns
        self._every_cell = every_cell
        self._decoder: Popen[bytes] | None = None

    def iter_rows(
        self, stream: IO[bytes], name: str, build_layout: Callable[[Sequence[str]], Layout]
    ) -> Iterator[RawRow]:
        with _ensure_local_file(stream) as path:
            names = self._call_decoder(path, f"{name} is Parquet that is truncated or damaged")
            layout = build_layout(names)
            # Convert only the columns in use: others may have types that Python cannot represent.
            used = range(len(names)) if self._every_cell else sorted({*layout.positions.values()})
            positions = {
                index: used.index(position) for index, position in layout.positions.items()
            }
            number = 0
            while batch := self._call_decoder(
                (used, list(layout.watched)),
                f"{name} is Parquet that cannot be read after row {number:,}",
            ):
                for position in layout.watched:
                    layout.count_currencies(position, batch.get(position, ()))
                if number + len(batch[used[0]]) > MAXIMUM_ROWS:
                    raise BadInput(f"{name} has over {MAXIMUM_ROWS:,} rows. Split it by month.")
                for cells in zip(*(batch[position] for position in used), strict=True):
                    number += 1
                    row = convert_typed_row(cells, positions, self._columns, number)
                    if self._every_cell:
                        row = row._replace(every_cell=stringify_cells(names, cells))
                    yield row

    def close(self) -> None:
        if self._decoder:
            with suppress(BrokenPipeError), self._decoder:
                self._decoder.kill()

    def _call_decoder(self, request: object, failure: str) -> Any:
        decoder = self._decoder = self._decoder or _start_decoder()
        assert decoder.stdin and decoder.stdout
        try:
            pickle.dump(request, decoder.stdin)
            decoder.stdin.flush()
            reply = pickle.load(decoder.stdout)
        except EOFError, BrokenPipeError, pickle.UnpicklingError:
            reply = f"its decoder ended with status {decoder.wait()}"
        if isinstance(reply, str):
            cause = _PANIC.sub(r"\1", reply.strip().partition("\n")[0]).rstrip(".")
            raise BadInput(f"{failure} ({make_printable(cause)}). Export it again.")
        return reply


def _start_decoder() -> Popen[bytes]:
    command = [sys.executable, "-P", str(_DECODER), str(REAL_EXACT_BELOW)]
    # Lambda's runtime adds the layer to this process's path alone.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "RUST_BACKTRACE": "0"}
    return Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment)


@contextmanager
def _ensure_local_file(stream: IO[bytes]) -> Iterator[str]:
    """Parquet is read from its end, so a download or a gzip is first saved."""
    if isinstance(stream, BufferedReader) and stream.seekable():
        yield os.fspath(stream.name)
        return
    with NamedTemporaryFile() as file:
        shutil.copyfileobj(stream, file)
        file.flush()
        yield file.name
