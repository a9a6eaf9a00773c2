"""Preview of a billing run. Modifies no bill, and reads Stripe only with `adoptions`."""

from collections.abc import Iterator
from contextlib import contextmanager

from billonce.admin.arguments import Name, PeriodText
from billonce.admin.context import AdminContext
from billonce.admin.paging import Page, get_page_bounds, split_page, truncate_to_payload_limit
from billonce.billing.earlier_script import preview_holds, read_charges
from billonce.billing.usage_selection import select_usage
from billonce.db import Connection
from billonce.ledger import adoptions as adoption_table
from billonce.ledger.plan_preview import set_repeatable_read
from billonce.ledger.planning import PlanFindings
from billonce.model.errors import BadInput, Refused
from billonce.model.period import Period
from billonce.model.results.lines import PlannedLines
from billonce.model.results.plan import BillsPage, PlanResult
from billonce.model.results.runs import build_budget_figures, build_currency_totals
from billonce.model.suggested_commands import build_command

_BILLS_PER_PAGE = 15_000


def plan(
    context: AdminContext,
    *,
    period: PeriodText,
    page: Page = 1,
    adoptions: bool = False,
    customer: Name | None = None,
) -> PlanResult:
    """`page` applies to all lists, or to `customer`'s lines if set. `adoptions` reads Stripe."""
    ledger = context.ledger
    warnings = _list_billing_blockers(context, period)
    with _open_plan_preview(context, period, read_stripe=adoptions) as (
        transaction,
        source_rows,
        findings,
    ):
        totals = ledger.outlook.get_totals(transaction)
        comparison = ledger.periods.compare_usage(transaction, period)
        by_terms = ledger.outlook.get_totals_by_terms(transaction)
        hold_counts = ledger.outlook.count_holds_by_reason(transaction)
        holds, next_holds_page = split_page(
            ledger.outlook.list_holds(transaction, **get_page_bounds(page)), page
        )
        changed_count = ledger.outlook.count_changed_bills(transaction)
        changed, next_changed_page = split_page(
            ledger.outlook.list_changed_bills(transaction, **get_page_bounds(page)), page
        )
        adoption_count, adoption_totals = adoption_table.summarize_adoptions(transaction)
        adopted, next_adopted_page = split_page(
            adoption_table.list_adoptions(transaction, **get_page_bounds(page)), page
        )
        shared, next_shared_page = split_page(
            ledger.outlook.get_shared_payers(transaction, **get_page_bounds(page))
            if findings.unconfirmed_shared
            else [],
            page,
        )
        change = ledger.outlook.compute_usage_change(transaction, period)
        ledger.lines.fill_preview_from_proposal(transaction, period)
        line_totals = ledger.lines.get_preview_totals(transaction)
        bill, next_lines_page = _get_customer_lines(context, transaction, period, customer, page)
    budgets = context.budgets.get_budgets(period)
    objections = totals.list_approval_reasons(budgets, comparison)
    if findings.unconfirmed_shared and not objections:
        objections = totals.describe_unapproved_excess(budgets)
    return PlanResult(
        period=str(period),
        source=select_usage(ledger, context.usage, period).name,
        source_rows=source_rows,
        counts=totals.counts,
        totals=build_currency_totals(totals),
        budgets=build_budget_figures(budgets),
        objections=objections,
        to_approve=totals.get_approval_totals(budgets),
        previous_period=str(period.previous),
        change=change,
        hold_counts=hold_counts,
        holds=holds,
        changed_bills_count=changed_count,
        changed_bills=changed,
        shared_payers=shared,
        stripe_was_read=adoptions,
        adoption_count=adoption_count,
        adoption_totals=adoption_totals,
        adoptions=adopted,
        line_totals=line_totals,
        by_terms=by_terms,
        customer=bill,
        warnings=warnings + findings.build_warnings(period, taxed=context.rules.invoicing.taxed),
        commands=[
            build_command(name, period) for name in (("approve", "run") if objections else ("run",))
        ],
        page=page,
        next_page=next_lines_page
        if bill
        else next_holds_page or next_changed_page or next_adopted_page or next_shared_page,
    )


def plan_bills(
    context: AdminContext, *, period: PeriodText, page: Name | None = None, adoptions: bool = False
) -> BillsPage:
    """`page` is the previous response's `next_page`. The plan is recomputed for each page."""
    preview = context.ledger.outlook
    with _open_plan_preview(context, period, read_stripe=adoptions) as (transaction, _, _):
        rows = preview.list_bills(transaction, after=page or "", limit=_BILLS_PER_PAGE + 1)
        checksum = preview.compute_checksum(transaction)
    page_rows = truncate_to_payload_limit(rows[:_BILLS_PER_PAGE])
    next_page = page_rows[-1].customer_id if len(page_rows) < len(rows) else None
    return BillsPage(rows=page_rows, checksum=checksum, next_page=next_page)


@contextmanager
def _open_plan_preview(
    context: AdminContext, period: Period, *, read_stripe: bool
) -> Iterator[tuple[Connection, int, PlanFindings]]:
    """Yield a snapshot with the plan in temporary tables, the usage row count, and findings."""
    ledger, rules = context.ledger, context.rules
    if ledger.periods.get(period):
        ledger.periods.require_unclosed(period)
    usage = select_usage(ledger, context.usage, period)
    charges = list(read_charges(context.billing, period)) if read_stripe else []
    with ledger.database.transaction() as transaction:
        set_repeatable_read(transaction)
        staged = usage.stage_rows(transaction, period)
        if not staged.rows:
            remedy = "Write dates as YYYY-MM-DD." if staged.undated else "Load it, then try again."
            raise BadInput(f"{usage.describe_empty(period, staged)} {remedy}")
        findings = ledger.planning.build_proposal(
            transaction,
            period,
            rules.jump,
            usage.find_differing_columns,
            rules.invoicing.default_terms,
        )
        ledger.outlook.fill_from_proposal(transaction)
        adoption_table.create_adoptions_table(
            transaction, period, rules.earlier_descriptions, charges
        )
        if read_stripe:
            preview_holds(context.billing, transaction, period, charges)
        yield transaction, staged.rows, findings


def _get_customer_lines(
    context: AdminContext,
    connection: Connection,
    period: Period,
    customer_id: str | None,
    page: int,
) -> tuple[PlannedLines | None, int | None]:
    if customer_id is None:
        return None, None
    bill_id = context.ledger.customers.get_bill_id(period, customer_id, connection)
    bill = context.ledger.lines.get_preview_lines(connection, bill_id, **get_page_bounds(page))
    if bill is None:
        raise Refused(f"The customer {customer_id[:100]!r} has no usage and no bill for {period}.")
    lines, next_page = split_page(bill.lines, page)
    return bill.model_copy(update={"lines": lines}), next_page


def _list_billing_blockers(context: AdminContext, period: Period) -> list[str]:
    """Return the reasons why `period` cannot be billed yet. They do not prevent a preview."""
    reasons = []
    try:
        context.rules.require_billable(period, context.clock())
    except Refused as refusal:
        reasons.append(str(refusal))
    usage = select_usage(context.ledger, context.usage, period)
    with context.ledger.database.connection() as connection:
        if not_ready := usage.check_readiness(connection, period):
            reasons.append(not_ready)
    if pause := context.ledger.controls.get_current_pause():
        reasons.append(f"Billing is paused by {pause.paused_by}: {pause.reason}")
    return reasons
