"""What a month's report is made from."""

from pydantic import Field

from billonce.model.results.base import Result
from billonce.model.results.lines import LineTotals
from billonce.model.results.plan import UsageChange
from billonce.model.results.reconcile import DifferenceRow, ReconciliationSummary
from billonce.model.results.runs import CurrencyTotal
from billonce.model.results.status import Books, FollowUpRow, MonthSummary, WaitingItem
from billonce.model.results.story import Movement, RecordRow


class BridgeStep(Result):
    step: str
    amount_cents: int
    customers: int


class TimelineEvent(Result):
    at: str
    # `run`, `incident` or `command`.
    kind: str
    what: str
    actor: str | None
    times: int
    status: str | None
    detail: str | None
    subject: str | None
    paid: int | None
    url: str | None


class ReportResult(MonthSummary):
    generated_at: str
    bridges: dict[str, list[BridgeStep]]
    unpriced_records: int
    change: dict[str, UsageChange]
    line_totals: dict[str, LineTotals] = Field(default_factory=dict)
    # By month, then by currency.
    trend: dict[str, dict[str, CurrencyTotal]]
    timeline: list[TimelineEvent]
    earlier_timeline_entries: int
    reconciliation: ReconciliationSummary | None
    waiting: list[WaitingItem]
    # As `trend`, and also for each month between that has no bills.
    books: dict[str, dict[str, Books]] = Field(default_factory=dict)
    unpriced_by_currency: dict[str, int] = Field(default_factory=dict)
    lines: int = 0


class ReportRecord(RecordRow):
    customer_id: str
    updated_at: str
    # From `billonce.balances`, which has no row for a bill whose amount cannot be read.
    paid_at: str | None = None
    refunded_cents: int | None = None
    disputed_cents: int | None = None
    owed_cents: int | None = None
    collected_cents: int | None = None
    open_cents: int | None = None
    written_off_cents: int | None = None
    is_exception: bool = True
    # The unclaimed charge that holds it.
    earlier_charge_id: str | None = None
    # The id that may be the same customer as a held one.
    other_customer_id: str | None = None


class RecordsPage(Result):
    rows: list[ReportRecord]
    next_page: str | None


class DifferencesPage(Result):
    rows: list[DifferenceRow]
    next_page: str | None


class FollowUpsPage(Result):
    rows: list[FollowUpRow]
    next_page: str | None


class BillLine(Result):
    """A row of `billonce_reporting.bill_lines`."""

    customer_id: str
    kind: str
    for_period: str
    description: str | None
    quantity: str | None
    currency: str | None
    amount_cents: int | None


class LinesPage(Result):
    rows: list[BillLine]
    next_page: str | None


class MovementRow(Movement):
    """A row of `billonce_reporting.movements`."""

    movement_id: int
    customer_id: str
    collected_cents: int


class MovementsPage(Result):
    rows: list[MovementRow]
    # How many all the pages have. Only the first page says.
    movements: int | None
    next_page: str | None
