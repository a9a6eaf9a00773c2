"""Converts database rows to JSON-compatible dicts and to result models."""

from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from billonce.model.results.base import Result


def to_json_value(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="seconds")
    # Postgres sums whole numbers as `numeric`.
    return int(value) if isinstance(value, Decimal) else value


def to_json_rows(rows: Iterable[Any]) -> list[dict[str, Any]]:
    return [dict(zip(row._fields, map(to_json_value, row), strict=True)) for row in rows]


def to_result_rows[Row: Result](model: type[Row], rows: Iterable[Any]) -> list[Row]:
    """The columns of `rows` must match the fields of `model`."""
    return [model.model_validate(row) for row in to_json_rows(rows)]
