"""Converts typed values from Parquet or a warehouse to the text that the row rules validate."""

from collections.abc import Mapping, Sequence
from datetime import date
from decimal import Decimal
from uuid import UUID

from billonce.services.usage.columns import AMOUNT, Columns
from billonce.services.usage.rows import RawRow

# At or above this value, a 64-bit float cannot represent every integer.
_EXACT_BELOW = 2**53


def convert_to_text(value: object) -> str | None:
    """None if it is neither text nor a number, like a list."""
    match value:
        case str():
            return value
        case bool():
            return str(value).lower()
        case int() | UUID():
            return str(value)
        case date():
            return value.isoformat()
        case Decimal():
            text = f"{value:f}"
            return text.rstrip("0").rstrip(".") if "." in text else text
        case float() if abs(value) >= _EXACT_BELOW:
            # The row rules know this form as one that has lost digits.
            return f"{value:.6E}"
        case float():
            return str(int(value)) if value.is_integer() else repr(value)
        case bytes():
            # Older writers do not mark text as text. The row rules refuse what cannot be decoded.
            return value.decode(errors="surrogateescape")
    return None


def convert_typed_row(
    values: Sequence[object], positions: Mapping[int, int], columns: Columns, number: int | None
) -> RawRow:
    """`positions` maps each cell index that the source has to its position in `values`."""
    cells: list[str | None] = [None] * columns.width
    problem = None
    for index, position in positions.items():
        value = values[position]
        if type(value) is str:
            cells[index] = value
        elif value is not None:
            cells[index] = convert_to_text(value)
            if cells[index] is None:
                problem = f"column {columns.every_name[index]} is neither text nor a number"
    amount = values[positions[AMOUNT]] if AMOUNT in positions else None
    return RawRow(cells, number, problem, None, isinstance(amount, (float, Decimal)), "row")


def stringify_cells(names: Sequence[str], values: Sequence[object]) -> dict[str, str | None]:
    """For `RawRow.every_cell`."""
    pairs = zip(names, values, strict=True)
    return {name: None if value is None else str(value) for name, value in pairs}
