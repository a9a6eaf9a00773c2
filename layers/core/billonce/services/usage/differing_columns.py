"""Finds the unmapped columns that differ between duplicate usage rows."""

from collections.abc import Iterable, Mapping
from itertools import islice

from billonce.model.period import Period
from billonce.services.usage.columns import CUSTOMER, PERIOD, Columns
from billonce.services.usage.dates import parse_period_values
from billonce.services.usage.rows import RawRow
from billonce.services.usage.values import trim_to_none

# The result is only a hint, and other ledger writers are blocked while it is computed.
MAXIMUM_SECONDS = 10
_MAXIMUM_ROWS = 2_000


def compute_row_limit(sample: Mapping[str, int]) -> int:
    return min(sum(sample.values()), _MAXIMUM_ROWS)


def find_differing_columns(
    rows: Iterable[RawRow], columns: Columns, period: Period, sample: Mapping[str, int]
) -> dict[str, list[str]]:
    """`sample` has each customer's count of rows, so the reading can end at the last of them."""
    month = str(period)

    def list_dates_in_month(row: RawRow) -> list[str]:
        found = parse_period_values(trim_to_none(row.cells[PERIOD]))
        return [value for value in found if value and value.startswith(month)]

    sampled_rows = (
        row
        for row in rows
        if trim_to_none(row.cells[CUSTOMER]) in sample and list_dates_in_month(row)
    )
    first_rows: dict[tuple[str | None, ...], dict[str, int]] = {}
    differing: dict[str, dict[str, None]] = {}
    for row in islice(sampled_rows, compute_row_limit(sample)):
        customer_id = trim_to_none(row.cells[CUSTOMER]) or ""
        # Cells may be long, and are only compared for equality, so store their hashes.
        cells = {
            name: hash(text)
            for name, value in (row.every_cell or {}).items()
            if columns.find_index(name) is None and (text := trim_to_none(value))
        } | {columns.names[PERIOD]: hash(list_dates_in_month(row)[0])}
        line = (trim_to_none(row.cells[index]) for index in columns.lines)
        first = first_rows.setdefault((customer_id, *line), cells)
        differing.setdefault(customer_id, {}).update(
            (name, None) for name in first | cells if first.get(name) != cells.get(name)
        )
    return {customer_id: list(names) for customer_id, names in differing.items()}
