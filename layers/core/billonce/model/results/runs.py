"""The result or progress of a run."""

from collections.abc import Mapping
from dataclasses import asdict

from billonce.model.results.base import AdviceText, Result
from billonce.model.totals import Totals
from billonce.model.vault import Budget


class CurrencyTotal(Result):
    planned: int
    paid: int


class BudgetFigures(Result):
    expected_cents: int
    limit_cents: int
    reserved_cents: int
    basis: str


class RunSummary(Result):
    period: str
    status: str
    reason: AdviceText | None
    counts: dict[str, int]
    totals: dict[str, CurrencyTotal]
    cause: str | None
    next_step: AdviceText | None
    warnings: list[AdviceText]
    # By currency: bills that are collected outside Stripe, which `totals` leaves out.
    external: dict[str, int] | None = None
    # By currency: the part of `totals` that was emailed as invoices, and is not yet paid.
    invoiced: dict[str, int] | None = None


class FollowResult(Result):
    period: str
    running: bool
    run_id: int | None
    # `None` while the latest run is in progress, or if it crashed.
    result: RunSummary | None
    counts: dict[str, int]
    totals: dict[str, CurrencyTotal]


def build_currency_totals(totals: Totals) -> dict[str, CurrencyTotal]:
    return {
        code: CurrencyTotal.read(total) for code, total in totals.summarize_by_currency().items()
    }


def build_budget_figures(budgets: Mapping[str, Budget]) -> dict[str, BudgetFigures]:
    return {code: BudgetFigures.read(asdict(budget)) for code, budget in budgets.items()}


class SweepResult(Result):
    runs: list[RunSummary]
    # Months that should be complete by now, and are not.
    overdue: list[str]
    poll_failure: str | None
