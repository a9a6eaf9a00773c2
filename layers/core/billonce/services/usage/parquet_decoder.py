"""Turns Parquet into Python's values. `parquet.py` runs this file as a process of its own.

On some damaged files the library prints a panic, and on others it aborts its process.

Each pickled request gets one reply. A path opens that file, and gets its columns' names. Two lists
of columns get the next batch of each, or None at the end. A reply that is a string is a failure.
"""

import pickle
import sys
from typing import Any
from uuid import UUID

from arro3.core import DataType, RecordBatch
from arro3.io import read_parquet

_BATCH_ROWS = 2048


def _serve_requests(real_exact_below: int) -> None:
    while True:
        request = pickle.load(sys.stdin.buffer)
        reply: object
        try:
            if isinstance(request, str):
                batches = read_parquet(request, batch_size=_BATCH_ROWS)
                reply = batches.schema.names
            elif (batch := next(batches, None)) is None:
                reply = None
            else:
                used, text_candidates = request
                texts = [
                    position
                    for position in text_candidates
                    if _can_contain_text(batch.schema.field(position).type)
                ]
                reply = {
                    position: _decode_column(batch, position, real_exact_below)
                    for position in (*used, *texts)
                }
        # A Rust panic is not a subclass of `Exception`.
        except BaseException as error:
            reply = str(error)
        sys.stdout.buffer.write(pickle.dumps(reply))
        sys.stdout.buffer.flush()


def _can_contain_text(kind: DataType) -> bool:
    tests = (DataType.is_string, DataType.is_large_string, DataType.is_string_view)
    others = (DataType.is_dictionary, DataType.is_binary, DataType.is_struct)
    return any(test(kind) for test in (*tests, *others))


def _decode_column(batch: RecordBatch, position: int, real_exact_below: int) -> list[Any]:
    field, column = batch.schema.field(position), batch.column(position)
    if DataType.is_float32(field.type):
        # As text, 19.99 does not become 19.989999771118164.
        texts = column.cast(DataType.string()).to_pylist()
        return [text and _parse_float32(text, real_exact_below) for text in texts]
    if field.metadata_str.get("ARROW:extension:name") == "arrow.uuid":
        return [value and UUID(bytes=value) for value in column.to_pylist()]
    if DataType.is_binary(field.type):
        return [
            None if value is None else value.decode(errors="surrogateescape")
            for value in column.to_pylist()
        ]
    return column.to_pylist()


def _parse_float32(text: str, exact_below: int) -> float | str:
    return f"{text} (inexact real)" if abs(float(text)) >= exact_below else float(text)


if __name__ == "__main__":
    _serve_requests(int(sys.argv[1]))
