"""Approval of a period's expected totals, which determine its budgets."""

from typing import Annotated

from pydantic import Field

from billonce.admin.arguments import Cents, PeriodText, Reason
from billonce.admin.context import AdminContext
from billonce.ledger.command_history import get_approved_totals, lock_approvals
from billonce.model.advice import Advice
from billonce.model.money import format_money
from billonce.model.results.actions import ApproveResult
from billonce.model.results.runs import build_budget_figures
from billonce.model.suggested_commands import build_command


def approve(
    context: AdminContext,
    *,
    period: PeriodText,
    expected_totals: Annotated[dict[str, Cents], Field(min_length=1)],
    reason: Reason | None = None,
) -> ApproveResult:
    """Approve `expected_totals`. `period` need not be open. A repeat adds no audit row.

    The vault may be a separate database, so the audit rows are inserted first and committed last: a
    failed insert sets no budget, and a repeat completes a command that crashed between the commits.
    """
    ledger = context.ledger
    if opened := ledger.periods.get(period):
        ledger.periods.require_unclosed(period)
    totals = {name.lower(): cents for name, cents in expected_totals.items()}
    with ledger.database.transaction() as transaction:
        lock_approvals(transaction)
        approved_totals = get_approved_totals(transaction, period, reason)
        for currency, cents in totals.items():
            if approved_totals.get(currency) != cents:
                ledger.controls.audit(
                    transaction,
                    "approve",
                    reason,
                    period=period,
                    amount_cents=cents,
                    currency=currency,
                )
        budgets = context.budgets.approve_budgets(period, expected_totals, actor=ledger.actor)
    limits = []
    for currency, cents in totals.items():
        limit = format_money(budgets[currency].limit_cents, currency)
        limits.append(f"{format_money(cents, currency)}, with a budget of {limit}")
    run = Advice("run ", build_command("run", period), ".")
    return ApproveResult(
        period=str(period),
        budgets=build_budget_figures(budgets),
        message=f"Approved {period} at {'; '.join(limits)}.",
        next_step=Advice("To bill it, ", run)
        if opened or period.has_ended(context.clock())
        else Advice("When the month has ended, leave it to the schedule or ", run),
    )
