"""Period report data. Long lists have separate, paginated commands."""

from typing import Annotated

from pydantic import Field

from billonce.admin import review_items
from billonce.admin.arguments import Name, PeriodText
from billonce.admin.context import AdminContext
from billonce.admin.paging import truncate_to_payload_limit
from billonce.admin.status import build_month_summary
from billonce.ledger.plan_preview import set_repeatable_read
from billonce.ledger.row_conversion import to_json_value
from billonce.model.bridge import build_bridges, count_unpriced
from billonce.model.results.report import (
    DifferencesPage,
    FollowUpsPage,
    LinesPage,
    RecordsPage,
    ReportResult,
)
from billonce.model.results.runs import build_currency_totals

_TREND_MONTHS = 12
_TIMELINE_ENTRIES = 100
_PAGE_ROWS = 5_000
# Number of rows on the preceding pages.
Offset = Annotated[int, Field(ge=0, le=10**9)]


def report(context: AdminContext, *, period: PeriodText) -> ReportResult:
    """Build the report from the ledger only. Stripe figures come from the last reconciliation."""
    ledger = context.ledger
    opened = ledger.periods.require(period)
    first_period = period
    for _ in range(_TREND_MONTHS - 1):
        first_period = first_period.previous
    months = [
        each.period
        for each in ledger.periods.list_periods()
        if first_period <= each.period <= period
    ]
    with ledger.database.transaction() as transaction:
        set_repeatable_read(transaction)
        slices = ledger.reporting.list_bridge_slices(transaction, period)
        books = ledger.reporting.get_monthly_books(months[0], period, transaction)
        ledger.outlook.fill_from_records(transaction, period)
        change = ledger.outlook.compute_usage_change(transaction, period)
        ledger.lines.fill_preview_from_records(transaction, period)
        line_totals = ledger.lines.get_preview_totals(transaction)
    timeline, earlier_entries = ledger.reporting.get_timeline(period, _TIMELINE_ENTRIES)
    reconciliation = ledger.reconciliations.get_latest(period)
    return ReportResult(
        **build_month_summary(context, opened).given(),
        generated_at=to_json_value(context.clock()),
        bridges=build_bridges(slices),
        unpriced_records=count_unpriced(slices),
        change=change,
        line_totals=line_totals,
        trend={
            str(month): build_currency_totals(ledger.records.get_totals(month)) for month in months
        },
        books=books,
        unpriced_by_currency={s.currency: s.unpriced for s in slices if s.currency and s.unpriced},
        lines=ledger.reporting.count_lines(period),
        timeline=timeline,
        earlier_timeline_entries=earlier_entries,
        reconciliation=reconciliation.as_result() if reconciliation else None,
        waiting=[
            *review_items.list_global_items(context),
            *review_items.list_period_items(context, opened),
        ],
    )


def report_records(
    context: AdminContext,
    *,
    period: PeriodText,
    exceptions_only: bool = False,
    page: Name | None = None,
) -> RecordsPage:
    """`page` is the previous response's `next_page`: its last customer id."""
    context.ledger.periods.require(period)
    rows = context.ledger.reporting.list_records(
        period, after=page or "", exceptions_only=exceptions_only, limit=_PAGE_ROWS + 1
    )
    page_rows = truncate_to_payload_limit(rows[:_PAGE_ROWS])
    next_page = page_rows[-1].customer_id if len(page_rows) < len(rows) else None
    return RecordsPage(rows=page_rows, next_page=next_page)


def report_differences(
    context: AdminContext, *, period: PeriodText, page: Name | None = None
) -> DifferencesPage:
    """`page` is the previous response's `next_page`: its last difference id."""
    rows = context.ledger.reconciliations.list_differences_after(period, page or "", _PAGE_ROWS + 1)
    page_rows = truncate_to_payload_limit(
        [difference.as_result(period) for difference in rows[:_PAGE_ROWS]]
    )
    return DifferencesPage(
        rows=page_rows, next_page=page_rows[-1].id if len(page_rows) < len(rows) else None
    )


def report_follow_ups(
    context: AdminContext, *, period: PeriodText, page: Offset = 0
) -> FollowUpsPage:
    rows = context.ledger.follow_ups.list_follow_ups(period)[page:]
    page_rows = truncate_to_payload_limit(
        [review_items.build_follow_up_row(each) for each in rows[:_PAGE_ROWS]]
    )
    next_page = str(page + len(page_rows)) if len(page_rows) < len(rows) else None
    return FollowUpsPage(rows=page_rows, next_page=next_page)


def report_lines(context: AdminContext, *, period: PeriodText, page: Offset = 0) -> LinesPage:
    rows = context.ledger.reporting.list_lines(period, offset=page, limit=_PAGE_ROWS + 1)
    page_rows = truncate_to_payload_limit(rows[:_PAGE_ROWS])
    next_page = str(page + len(page_rows)) if len(page_rows) < len(rows) else None
    return LinesPage(rows=page_rows, next_page=next_page)
