"""Read-only billing status of all periods, one period, or one customer."""

from billonce.admin import review_items
from billonce.admin.arguments import Name, PeriodText
from billonce.admin.context import AdminContext
from billonce.admin.customer_history import build_customer_status
from billonce.admin.lookup import resolve_customer_id
from billonce.admin.paging import Page, get_page_bounds, split_page
from billonce.ledger.periods import OpenedPeriod
from billonce.ledger.row_conversion import to_json_value
from billonce.model.advice import Advice
from billonce.model.period import Period
from billonce.model.result import RunResult
from billonce.model.results.status import MonthStatus, MonthSummary, Overview
from billonce.model.results.story import CustomerStatus
from billonce.model.suggested_commands import build_command


def status(
    context: AdminContext,
    *,
    period: PeriodText | None = None,
    customer: Name | None = None,
    page: Page = 1,
) -> Overview | MonthStatus | CustomerStatus:
    if customer is not None:
        return build_customer_status(context, resolve_customer_id(context, customer), period, page)
    return (
        _build_overview(context, page)
        if period is None
        else _build_month_status(context, period, page)
    )


def build_month_summary(context: AdminContext, opened: OpenedPeriod) -> MonthSummary:
    period = opened.period
    totals = context.ledger.records.get_totals(period)
    last_run = RunResult(period, totals, opened.cause, opened.reason, opened.warnings).as_result()
    if review_items.is_pause_lifted(context, opened):
        run = Advice("Run ", build_command("run", period), ".")
        last_run = last_run.model_copy(
            update={"reason": review_items.PAUSE_IS_OVER, "next_step": run}
        )
    return MonthSummary(
        **last_run.given(),
        opened_at=to_json_value(opened.opened_at),
        completed_at=to_json_value(opened.completed_at),
        closed_at=to_json_value(opened.closed_at),
    )


def _build_overview(context: AdminContext, page: int) -> Overview:
    """Summarize all periods, newest first."""
    periods = context.ledger.periods.list_periods()[::-1]
    page_rows, next_page = split_page(periods[get_page_bounds(page)["offset"] :], page)
    items = [
        item for opened in page_rows for item in review_items.list_period_items(context, opened)
    ]
    if page == 1:
        items = [
            *review_items.list_global_items(context),
            *review_items.list_unopened_period_items(context, periods),
            *items,
        ]
        items += review_items.summarize_follow_ups(context.ledger.follow_ups.list_follow_ups())
    return Overview(
        periods=[build_month_summary(context, opened) for opened in page_rows],
        waiting=items,
        open_by_age=context.ledger.receivables.get_aging_buckets(),
        page=page,
        next_page=next_page,
    )


def _build_month_status(context: AdminContext, period: Period, page: int) -> MonthStatus:
    """Only `waiting_records` and `follow_ups` are paged."""
    opened = context.ledger.periods.require(period)
    rows, next_page = split_page(
        context.ledger.attention.list_records(period, None, **get_page_bounds(page)), page
    )
    follow_ups = context.ledger.follow_ups.list_follow_ups(period)
    page_rows, next_follow_up_page = split_page(follow_ups[get_page_bounds(page)["offset"] :], page)
    reconciliation = context.ledger.reconciliations.get_latest(period)
    return MonthStatus(
        **build_month_summary(context, opened).given(),
        reconciliation=reconciliation.as_result() if reconciliation else None,
        next_retry_at=to_json_value(context.ledger.attention.get_next_retry_time(period)),
        waiting=[
            *review_items.list_global_items(context),
            *review_items.list_period_items(context, opened),
            *review_items.summarize_follow_ups(follow_ups),
        ],
        follow_ups=list(map(review_items.build_follow_up_row, page_rows)),
        books=context.ledger.reporting.get_monthly_books(period, period)[str(period)],
        open_by_age=context.ledger.receivables.get_aging_buckets(period),
        waiting_records=[review_items.build_waiting_record(period, row) for row in rows],
        page=page,
        next_page=next_page or next_follow_up_page,
    )
