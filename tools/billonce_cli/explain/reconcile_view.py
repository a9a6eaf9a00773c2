"""Terminal view of a reconciliation."""

from rich.console import Console

from billonce.model.formatting import format_amounts, format_count
from billonce.model.results.reconcile import DifferenceRow, ReconcileResult
from billonce_cli.explain.formatting import format_cents, show_commands, show_next_page, show_table
from billonce_cli.output import create_table, print_line, show_advice

_NUMERIC_COLUMNS = (
    "Usage",
    "Paid",
    "+ Other",
    "- Not found",
    "- Refunded",
    "- Disputed",
    "= Kept",
)


def show_reconciliation(console: Console, result: ReconcileResult) -> None:
    print_line(console, result.summary, style="bold green" if result.is_clean else "bold yellow")
    if result.adopted:
        print_line(console, f"Adopted {format_count(result.adopted, 'payment')} into the ledger.")
    sums = create_table("Before tax", *_NUMERIC_COLUMNS, right=_NUMERIC_COLUMNS)
    for currency, row in result.sums.items():
        usage = row.usage if result.usage_compared else None
        cents = (
            usage,
            row.paid,
            row.unrecorded,
            row.not_found,
            row.refunded,
            row.disputed,
            row.kept,
        )
        sums.add_row(currency, *(format_cents(each, currency) for each in cents))
    show_table(console, sums)
    cash = {code: row.cash.total for code, row in result.sums.items() if row.cash.total != row.kept}
    if cash:
        print_line(console, f"Cash, with tax and before Stripe's fees: {format_amounts(cash)}.")
    kinds = create_table("Difference", "Count", "Amount", "", right=("Count", "Amount"))
    for total in result.kinds:
        amount = format_cents(total.amount_cents, total.currency)
        verdict = "explained" if total.explained else "unexplained"
        kinds.add_row(total.kind, f"{total.differences:,}", amount, verdict)
    show_table(console, kinds)
    for difference in result.differences:
        _show_difference(console, difference)
    console.print()
    show_next_page(console, result.next_page)
    show_advice(console, result)
    print_line(
        console, format_amounts(result.unexplained) or "nothing", label="Unexplained:", style="bold"
    )


def _show_difference(console: Console, difference: DifferenceRow) -> None:
    console.print()
    names = (difference.kind, difference.customer_id, difference.charge_id)
    style = "dim" if difference.explained else "bold"
    print_line(console, f"({difference.id})", label="  ".join(filter(None, names)), style=style)
    print_line(console, f"    {difference.what} {difference.advice or ''}".rstrip())
    show_commands(console, difference.commands)
