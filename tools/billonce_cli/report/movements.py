"""The export of movements by date."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from billonce.model.errors import Refused
from billonce.model.formatting import format_amounts, format_count
from billonce.model.results.base import Result
from billonce.model.results.report import MovementRow, MovementsPage
from billonce_cli.report.writing import Execute, fetch_pages, write_rows

_COLUMNS = (
    *("date", "movement_id", "period", "customer_id", "kind", "currency", "amount_cents"),
    *("collected_cents", "occurred_at", "source", "reference", "recorded_by"),
)


class _DatedMovement(MovementRow):
    date: str


class WrittenMovements(Result):
    path: str
    movements: int
    # By currency.
    collected: dict[str, int]
    message: str


def write_movements(
    execute: Execute,
    path: Path,
    *,
    from_date: str | None = None,
    to_date: str | None = None,
    period: str | None = None,
) -> WrittenMovements:
    """Export a snapshot of the ledger's movements as of the start of the export."""
    collected: Counter[str] = Counter()

    def generate_dated_rows() -> Iterator[_DatedMovement]:
        for row in fetch_movement_rows(
            execute, from_date=from_date, to_date=to_date, period=period
        ):
            collected[row.currency] += row.collected_cents
            yield _DatedMovement(**row.given(), date=row.occurred_at[:10])

    row_count = write_rows(path, _COLUMNS, generate_dated_rows())
    totals = dict(sorted(collected.items()))
    return WrittenMovements(
        path=str(path),
        movements=row_count,
        collected=totals,
        message=f"Wrote {format_count(row_count, 'movement')} to {path}."
        f" Collected: {format_amounts(totals) or 'nothing'}.",
    )


def fetch_movement_rows(execute: Execute, **arguments: object) -> Iterator[MovementRow]:
    missing_count = 0
    for page in fetch_pages(execute, MovementsPage, "report_movements", arguments):
        missing_count += (page.movements or 0) - len(page.rows)
        yield from page.rows
    # A movement can be committed after one with a higher id.
    if missing_count:
        raise Refused("The movements changed while they were exported. Run the command again.")
