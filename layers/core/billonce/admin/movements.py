"""Paginated export of movements by date."""

from datetime import UTC, date, datetime, time

from billonce.admin.arguments import Name, PeriodText
from billonce.admin.context import AdminContext
from billonce.admin.paging import truncate_to_payload_limit
from billonce.ledger.reporting import MovementCursor
from billonce.model.errors import BadInput
from billonce.model.results.report import MovementsPage

_PAGE_ROWS = 5_000


def report_movements(
    context: AdminContext,
    *,
    from_date: date | None = None,
    to_date: date | None = None,
    period: PeriodText | None = None,
    page: Name | None = None,
) -> MovementsPage:
    """`from_date` and `to_date` are inclusive, in UTC. `period` filters by the bill's period.

    `page` is the previous response's `next_page`. Later pages exclude movements recorded after the
    first page was read.
    """
    start = datetime.combine(from_date or date.min, time.min, UTC)
    end = datetime.combine(to_date or date.max, time.max, UTC)
    if end < start:
        raise BadInput(f"--from {from_date} is after --to {to_date}.")
    if period:
        context.ledger.periods.require(period)
    reporting = context.ledger.reporting
    cursor, total_count = (
        (_parse_cursor(page), None)
        if page
        else reporting.create_movement_cursor(period, start, end)
    )
    rows, cursors = reporting.list_movements(period, cursor, end, _PAGE_ROWS + 1)
    page_rows = truncate_to_payload_limit(rows[:_PAGE_ROWS])
    next_page = (
        "/".join(map(str, cursors[len(page_rows) - 1])) if len(page_rows) < len(rows) else None
    )
    return MovementsPage(rows=page_rows, movements=total_count, next_page=next_page)


def _parse_cursor(page: str) -> MovementCursor:
    try:
        after_time, after_id, last_id = page.split("/")
        return MovementCursor(datetime.fromisoformat(after_time), int(after_id), int(last_id))
    except ValueError:
        raise BadInput("The page is not a `next_page` of this export.") from None
