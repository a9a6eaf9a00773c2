"""The result of `plan`."""

from pydantic import Field

from billonce.model.advice import Command
from billonce.model.results.base import AdviceText, Result
from billonce.model.results.lines import LineTotals, PlannedLines
from billonce.model.results.runs import BudgetFigures, CurrencyTotal


class CustomerChange(Result):
    customer_id: str
    previous: int
    current: int


class ChangeStep(Result):
    customers: int
    change: int


class UsageChange(Result):
    """In one currency. The steps' changes lead exactly from `previous` to `current`."""

    previous: int
    current: int
    steps: dict[str, ChangeStep]
    movers: list[CustomerChange]
    new: list[CustomerChange]
    vanished: list[CustomerChange]
    # The part of `previous` whose customers are held or void in either month.
    previous_held_or_void: int = 0

    @property
    def comparable(self) -> tuple[int, int]:
        """Both months' usage, without any customer who is left out of one of them."""
        aside = self.steps.get("held_or_void")
        current_held_or_void = self.previous_held_or_void + (aside.change if aside else 0)
        return self.previous - self.previous_held_or_void, self.current - current_held_or_void


class PlannedHold(Result):
    customer_id: str
    reason: str
    detail: str | None
    currency: str | None
    amount_cents: int | None


class ChangedBill(Result):
    """The usage table has another payer or currency than the customer's latest bill."""

    customer_id: str
    previous_period: str
    previous_stripe_customer_id: str | None
    previous_currency: str | None
    stripe_customer_id: str | None
    currency: str | None
    usage_cents: int | None
    hold: str | None


class SharedPayerBill(Result):
    """One of several ids that have the same Stripe customer."""

    stripe_customer_id: str
    customer_id: str
    currency: str | None
    usage_cents: int | None


class PlannedAdoption(Result):
    """An earlier script's charge that a run would count as a bill's payment."""

    charge_id: str
    customer_id: str
    stripe_customer_id: str
    currency: str
    amount_cents: int
    status: str


class PlannedBill(Result):
    customer_id: str
    stripe_customer_id: str | None
    currency: str | None
    usage_cents: int | None
    adjustment_cents: int | None
    amount_cents: int | None
    state: str
    reason: str | None
    detail: str | None
    adopts_charge_id: str | None
    terms: str | None = None


class TermsTotal(Result):
    """The bills that are owed or paid on these terms, before tax."""

    terms: str
    currency: str
    bills: int
    amount_cents: int


class BillsPage(Result):
    rows: list[PlannedBill]
    # The same on every page of one plan.
    checksum: str
    next_page: str | None


class PlanResult(Result):
    period: str
    source: str
    source_rows: int
    counts: dict[str, int]
    totals: dict[str, CurrencyTotal]
    budgets: dict[str, BudgetFigures]
    objections: list[str]
    to_approve: dict[str, int]
    previous_period: str
    change: dict[str, UsageChange]
    hold_counts: dict[str, int]
    holds: list[PlannedHold]
    changed_bills_count: int = 0
    changed_bills: list[ChangedBill] = Field(default_factory=list)
    # Only until the ledger first collects: that month's approval confirms each of these ids.
    shared_payers: list[SharedPayerBill] = Field(default_factory=list)
    # Unless Stripe was read, these cover only the charges that the ledger has noted.
    stripe_was_read: bool = False
    adoption_count: int = 0
    adoption_totals: dict[str, int] = Field(default_factory=dict)
    adoptions: list[PlannedAdoption] = Field(default_factory=list)
    line_totals: dict[str, LineTotals] = Field(default_factory=dict)
    by_terms: list[TermsTotal] = Field(default_factory=list)
    # The one that was asked for.
    customer: PlannedLines | None = None
    warnings: list[AdviceText]
    commands: list[Command]
    page: int
    next_page: int | None
