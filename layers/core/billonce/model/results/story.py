"""The result of `status` for one customer."""

from pydantic import Field

from billonce.model.results.base import AdviceText, Result
from billonce.model.results.lines import LineRow
from billonce.model.results.status import FollowUpRow, WaitingRecord
from billonce.model.terms import CHARGE


class RecordRow(Result):
    period: str
    # After a rename, the id that this bill is stored under.
    customer_id: str | None = None
    state: str
    reason: str | None
    detail: str | None
    stripe_customer_id: str | None
    currency: str | None
    usage_cents: int | None
    adjustment_cents: int
    amount_cents: int | None
    drift_cents: int
    intent_id: str | None
    charge_id: str | None
    retry_at: str | None
    terms: str = CHARGE
    invoice_id: str | None = None
    invoice_number: str | None = None
    invoice_due_at: str | None = None
    tax_cents: int = 0


class LinkedRecord(RecordRow):
    open_cents: int = 0
    stripe_url: str | None
    # The page on which the customer can pay an open invoice, or why there is no link to it.
    invoice_url: str | None = None
    invoice_url_error: str | None = None


class AuditEvent(Result):
    at: str
    actor: str
    action: str
    period: str | None
    from_state: str | None
    to_state: str | None
    from_amount_cents: int | None
    amount_cents: int | None
    drift_cents: int | None
    currency: str | None
    intent_id: str | None
    charge_id: str | None
    reason: str | None
    detail: str | None


class PastAdjustment(Result):
    kind: str
    currency: str
    amount_cents: int
    from_period: str
    to_period: str | None
    reason: str | None
    created_at: str
    created_by: str | None


class OutsideCharge(Result):
    period: str
    charge_id: str
    currency: str
    amount_cents: int
    status: str
    unrelated: bool


class Movement(Result):
    period: str
    kind: str
    currency: str
    # Negative in a row that reverses an earlier one.
    amount_cents: int
    occurred_at: str
    source: str
    reference: str | None
    recorded_by: str


class SourceRow(Result):
    stripe_customer_id: str | None
    period_value: str | None
    amount_cents: int | None
    currency: str | None
    problem: str | None
    origin: str | None
    # Given only if the row has one.
    line: str | None = None
    terms: str | None = None


class History(Result):
    events: list[AuditEvent]
    adjustments: list[PastAdjustment]
    outside_charges: list[OutsideCharge]


class CustomerStatus(Result):
    customer_id: str
    records: list[LinkedRecord]
    source_period: str
    source_error: AdviceText | None
    events: list[AuditEvent]
    adjustments: list[PastAdjustment]
    outside_charges: list[OutsideCharge]
    movements: list[Movement] = Field(default_factory=list)
    source_rows: list[SourceRow]
    # Those of the bill for `source_period`.
    lines: list[LineRow] = Field(default_factory=list)
    waiting_records: list[WaitingRecord]
    follow_ups: list[FollowUpRow] = Field(default_factory=list)
    page: int
    next_page: int | None
