"""Terminal views of run and sweep results."""

from rich.console import Console

from billonce.model.formatting import describe_receivables
from billonce.model.money import format_money
from billonce.model.record import State
from billonce.model.results.runs import RunSummary, SweepResult
from billonce_cli.output import UNFINISHED, create_table, print_line, show_advice

STATUS_STYLES = {
    "complete": "bold green",
    "incomplete": "bold yellow",
    "needs_approval": "bold yellow",
    "busy": "bold yellow",
    "halted": "bold red",
}


def get_exit_status(result: RunSummary) -> int:
    return 0 if result.status == "complete" else UNFINISHED


def format_state_counts(counts: dict[str, int]) -> str:
    order = sorted(State, key=lambda state: state is not State.PAID)
    return ", ".join(f"{counts[state]:,} {state}" for state in order if counts.get(state))


def show_run(console: Console, result: RunSummary) -> None:
    status = result.status
    label = f"{result.period} {status.replace('_', ' ')}."
    print_line(console, result.reason or "", label=label, style=STATUS_STYLES[status])
    if result.counts:
        print_line(console, f"Customers: {format_state_counts(result.counts)}.")
    if result.totals:
        numeric_columns = ("Planned", "Paid", "Not yet paid")
        table = create_table("Currency", *numeric_columns, right=numeric_columns)
        for currency, total in result.totals.items():
            sums = (total.planned, total.paid, total.planned - total.paid)
            table.add_row(currency, *(format_money(cents, currency) for cents in sums))
        console.print("", table, "", sep="")
    for sentence in describe_receivables(result.invoiced, result.external):
        print_line(console, sentence)
    show_advice(console, result)


def show_sweep(console: Console, result: SweepResult) -> None:
    if result.poll_failure:
        print_line(console, result.poll_failure, label="Stripe was not polled.", style="bold red")
    for run in result.runs:
        show_run(console, run)
    if result.overdue:
        print_line(console, ", ".join(result.overdue), label="Overdue:", style="bold yellow")
    if not result.runs:
        print_line(console, "No month has anything to bill.")
