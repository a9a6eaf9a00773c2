"""Terminal view of a plan."""

from rich.console import Console

from billonce.model.formatting import format_amounts, format_count
from billonce.model.results.plan import PlanResult, UsageChange
from billonce.model.terms import CHARGE, EXTERNAL, INVOICE
from billonce_cli.explain.formatting import (
    format_cents,
    format_percent_change,
    format_signed,
    show_commands,
    show_heading,
    show_next_page,
    show_table,
)
from billonce_cli.explain.lines_view import show_line_totals, show_planned_lines
from billonce_cli.output import create_table, print_line, show_advice
from billonce_cli.run_view import format_state_counts

STEP_NAMES = {
    "new": "New",
    "up": "Used more",
    "down": "Used less",
    "vanished": "Vanished",
    "held_or_void": "Held or void",
    "same": "Unchanged",
}
_BASES = {"approved": "approved", "previous_month": "the month before"}
_COLLECTED_BY = {
    CHARGE: "a charge, with no invoice",
    INVOICE: "an invoice, paid from the saved method",
    EXTERNAL: "you, outside Stripe and the total",
}
_MAX_CUSTOMERS_LISTED = 5


def show_plan(console: Console, result: PlanResult) -> None:
    rows = format_count(result.source_rows, "row")
    print_line(
        console,
        f"{rows} from {result.source}.",
        label=f"Plan for {result.period}.",
        style="bold",
    )
    print_line(console, f"Customers: {format_state_counts(result.counts)}.")
    _show_totals(console, result)
    _show_terms(console, result)
    for currency, totals in result.line_totals.items():
        show_line_totals(console, currency, totals)
    for currency, change in result.change.items():
        _show_change(console, result.previous_period, currency, change)
    holds = create_table("Customer", "Amount", "Hold", "Why", right=("Amount",), title="Held")
    for hold in result.holds:
        amount = format_cents(hold.amount_cents, hold.currency)
        holds.add_row(hold.customer_id, amount, hold.reason, hold.detail)
    show_table(console, holds)
    _show_changed_bills(console, result)
    _show_shared_payers(console, result)
    _show_adoptions(console, result)
    show_next_page(console, result.next_page)
    console.print()
    show_advice(console, result)
    for objection in result.objections:
        print_line(console, objection, label="Needs approval:", style="bold yellow")


def show_plan_and_next_step(console: Console, result: PlanResult) -> None:
    show_plan(console, result)
    print_line(console, "Nothing was changed. If this is right:")
    show_commands(console, result.commands)


def show_one_customer(console: Console, result: PlanResult) -> None:
    if result.customer:
        show_planned_lines(console, result.period, result.customer)
    show_next_page(console, result.next_page)


def _show_totals(console: Console, result: PlanResult) -> None:
    numeric_columns = ("Total", "Already paid", "Expected", "Budget")
    table = create_table("Currency", *numeric_columns, "Basis", right=numeric_columns)
    for currency, total in result.to_approve.items():
        budget = result.budgets.get(currency)
        paid = result.totals[currency].paid if currency in result.totals else 0
        limits = (budget.expected_cents, budget.limit_cents) if budget else (None, None)
        cells = (total, paid, *limits)
        basis = _BASES.get(budget.basis, budget.basis) if budget else "none yet"
        table.add_row(currency, *(format_cents(cents, currency) for cents in cells), basis)
    show_table(console, table)


def _show_shared_payers(console: Console, result: PlanResult) -> None:
    table = create_table(
        "Stripe customer", "Customer", "Usage", right=("Usage",), title="Shared payers"
    )
    for row in result.shared_payers:
        table.add_row(
            row.stripe_customer_id, row.customer_id, format_cents(row.usage_cents, row.currency)
        )
    show_table(console, table)


def _show_terms(console: Console, result: PlanResult) -> None:
    if all(row.terms == CHARGE for row in result.by_terms):
        return
    numeric_columns = ("Bills", "Before tax")
    table = create_table("Terms", *numeric_columns, "Collected by", right=numeric_columns)
    for row in result.by_terms:
        collection_method = _COLLECTED_BY.get(row.terms, "an emailed invoice")
        table.add_row(
            row.terms,
            f"{row.bills:,}",
            format_cents(row.amount_cents, row.currency),
            collection_method,
        )
    show_table(console, table)


def _show_change(
    console: Console, previous_period: str, currency: str, change: UsageChange
) -> None:
    previous, current = change.previous, change.current
    if not previous:
        show_heading(console, f"{previous_period} has no usage in {currency} to compare with.")
        largest = create_table("Largest customers", "Usage", right=("Usage",))
        for row in change.new[:_MAX_CUSTOMERS_LISTED]:
            largest.add_row(row.customer_id, format_cents(row.current, currency))
        show_table(console, largest)
        return
    growth = format_percent_change(*change.comparable)
    if "held_or_void" in change.steps:
        growth = growth and f"{growth} without customers who are held or void"
    show_heading(
        console,
        f"Usage is {format_cents(current, currency)}, against {format_cents(previous, currency)}"
        f" in {previous_period}{growth and f' ({growth})'}.",
    )
    steps = create_table("", "Customers", "Change", "Largest", right=("Customers", "Change"))
    listed = {"new": change.new, "vanished": change.vanished}
    for kind, name in STEP_NAMES.items():
        if step := change.steps.get(kind):
            customer_ids = ", ".join(
                row.customer_id for row in listed.get(kind, [])[:_MAX_CUSTOMERS_LISTED]
            )
            steps.add_row(
                name, f"{step.customers:,}", format_signed(step.change, currency), customer_ids
            )
    show_table(console, steps)
    numeric_columns = ("Before", "Now", "Change", "%")
    movers = create_table("Biggest movers", *numeric_columns, right=numeric_columns)
    for row in change.movers[:_MAX_CUSTOMERS_LISTED]:
        before, now = row.previous, row.current
        cells = (
            format_cents(before, currency),
            format_cents(now, currency),
            format_signed(now - before, currency),
        )
        movers.add_row(row.customer_id, *cells, format_percent_change(before, now))
    show_table(console, movers)


def _show_changed_bills(console: Console, result: PlanResult) -> None:
    if not result.changed_bills_count:
        return
    count_text = format_count(result.changed_bills_count, "customer")
    show_heading(console, f"The payer or currency has changed for {count_text}.")
    table = create_table("Customer", "Last bill", "Was", "Now", "Usage", "Hold", right=("Usage",))
    for row in result.changed_bills:
        table.add_row(
            row.customer_id,
            row.previous_period,
            _format_payer(row.previous_stripe_customer_id, row.previous_currency),
            _format_payer(row.stripe_customer_id, row.currency),
            format_cents(row.usage_cents, row.currency),
            row.hold or "",
        )
    show_table(console, table)


def _format_payer(stripe_customer_id: str | None, currency: str | None) -> str:
    return f"{stripe_customer_id or 'unknown'}, {currency or 'unknown'}"


def _show_adoptions(console: Console, result: PlanResult) -> None:
    if result.adoption_count:
        count_text = format_count(result.adoption_count, "earlier charge")
        show_heading(
            console,
            f"A run would adopt {count_text} ({format_amounts(result.adoption_totals)}),"
            " and not charge those bills.",
        )
    elif result.stripe_was_read:
        show_heading(console, "Stripe has no earlier charge that a run would adopt.")
    table = create_table("Customer", "Charge", "Amount", "Status", right=("Amount",))
    for row in result.adoptions:
        amount = format_cents(row.amount_cents, row.currency)
        table.add_row(row.customer_id, row.charge_id, amount, row.status)
    show_table(console, table)
    # In the first month, an earlier script may have charged already.
    if not result.stripe_was_read and not any(each.previous for each in result.change.values()):
        print_line(
            console, "To look in Stripe for earlier charges, run `plan --adoptions`.", style="dim"
        )
