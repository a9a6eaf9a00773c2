"""The results of `status`, for all months or for one."""

from pydantic import Field

from billonce.model.advice import Command
from billonce.model.results.base import AdviceText, Result
from billonce.model.results.reconcile import ReconciliationSummary
from billonce.model.results.runs import RunSummary

# Lower bound of each aging bucket, in days past due.
AGES = (0, 31, 61, 91)


class OpenByAge(Result):
    currency: str
    # One of `AGES`, or `None` for bills that are not yet due.
    days_overdue: int | None
    bills: int
    open_cents: int


class Books(Result):
    """A month in one currency, with tax. Owed = collected + open + written off."""

    owed_cents: int = 0
    collected_cents: int = 0
    open_cents: int = 0
    written_off_cents: int = 0
    # What Stripe took and gave back. The rest of what was collected did not come as a charge.
    charged_cents: int = 0
    refunded_cents: int = 0
    disputed_cents: int = 0
    movements: int = 0


class FollowUpRow(Result):
    """Something that needs a person after a bill was paid or sent."""

    id: str
    kind: str
    period: str
    customer_id: str
    currency: str
    amount_cents: int
    reference: str | None
    what: AdviceText
    commands: list[Command]


class WaitingItem(Result):
    """Something that waits for a person, with the commands that deal with it."""

    kind: str
    period: str | None
    what: AdviceText
    commands: list[Command]


class WaitingRecord(Result):
    """A held or failed record."""

    period: str
    customer_id: str
    state: str
    reason: str | None
    detail: str | None
    stripe_customer_id: str | None
    currency: str | None
    amount_cents: int | None
    charge_id: str | None
    advice: AdviceText
    commands: list[Command]


class MonthSummary(RunSummary):
    """How the last run ended, with the counts and totals of this moment."""

    opened_at: str
    completed_at: str | None
    closed_at: str | None


class Overview(Result):
    periods: list[MonthSummary]
    waiting: list[WaitingItem]
    open_by_age: list[OpenByAge] = Field(default_factory=list)
    page: int
    next_page: int | None


class MonthStatus(MonthSummary):
    reconciliation: ReconciliationSummary | None
    next_retry_at: str | None
    waiting: list[WaitingItem]
    waiting_records: list[WaitingRecord]
    follow_ups: list[FollowUpRow] = Field(default_factory=list)
    books: dict[str, Books] = Field(default_factory=dict)
    open_by_age: list[OpenByAge] = Field(default_factory=list)
    page: int
    next_page: int | None
