"""Terminal views of line items."""

from collections.abc import Iterable

from rich.console import Console

from billonce.model.formatting import format_count
from billonce.model.results.lines import LineRow, LineTotals, PlannedLines
from billonce_cli.explain.formatting import format_cents, format_quantity, show_table
from billonce_cli.output import create_table, print_line


def show_lines(
    console: Console, title: str, lines: Iterable[LineRow], currency: str | None
) -> None:
    numeric_columns = ("Quantity", "Amount")
    table = create_table("Description", *numeric_columns, right=numeric_columns, title=title)
    for line in lines:
        table.add_row(
            line.description,
            format_quantity(line.quantity),
            format_cents(line.amount_cents, currency),
        )
    show_table(console, table)


def show_planned_lines(console: Console, period: str, bill: PlannedLines) -> None:
    usage = format_cents(bill.usage_cents, bill.currency) or "unknown"
    summary = f"Its usage is {usage}, and its bill would be {bill.state}. {bill.detail or ''}"
    print_line(
        console, summary.strip(), label=f"Plan for {bill.customer_id} in {period}.", style="bold"
    )
    show_lines(console, "Lines", bill.lines, bill.currency)
    if not bill.lines:
        print_line(console, "There are no lines to show.")


def show_line_totals(console: Console, currency: str, totals: LineTotals) -> None:
    numeric_columns = ("Customers", "Quantity", "Amount")
    table = create_table(
        "Description", *numeric_columns, right=numeric_columns, title=f"Lines in {currency}"
    )
    for row in totals.largest:
        amount = format_cents(row.amount_cents, currency)
        table.add_row(row.description, f"{row.customers:,}", format_quantity(row.quantity), amount)
    if totals.other_descriptions:
        others = format_count(totals.other_descriptions, "other")
        table.add_row(others, "", "", format_cents(totals.other_cents, currency))
    show_table(console, table)
