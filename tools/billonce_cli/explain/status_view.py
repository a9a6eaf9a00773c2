"""Terminal views of billing status."""

from rich.console import Console

from billonce.model.results.status import (
    AGES,
    Books,
    FollowUpRow,
    MonthStatus,
    OpenByAge,
    Overview,
    WaitingItem,
    WaitingRecord,
)
from billonce_cli.explain.formatting import (
    format_cents,
    format_timestamp,
    show_commands,
    show_heading,
    show_next_page,
    show_table,
)
from billonce_cli.output import create_table, print_line
from billonce_cli.run_view import format_state_counts, show_run


def show_overview(console: Console, result: Overview) -> None:
    if not result.periods:
        print_line(console, "No month has been opened yet.")
    numeric_columns = ("Planned", "Paid")
    table = create_table("Month", "Status", *numeric_columns, "Customers", right=numeric_columns)
    for period in result.periods:
        totals = period.totals.items()
        planned = "\n".join(format_cents(total.planned, code) for code, total in totals)
        paid = "\n".join(format_cents(total.paid, code) for code, total in totals)
        status = "closed" if period.closed_at else period.status.replace("_", " ")
        table.add_row(period.period, status, planned, paid, format_state_counts(period.counts))
    show_table(console, table)
    _show_aging(console, result.open_by_age)
    _show_waiting_items(console, result.waiting, with_period=True)
    show_next_page(console, result.next_page)


def show_period(console: Console, result: MonthStatus) -> None:
    # Omit fields shown below: full commands, and balances that include wires, refunds and tax.
    superseded: dict[str, object] = (
        {"totals": {}, "invoiced": {}, "external": {}} if result.books else {}
    )
    show_run(console, result.model_copy(update={"next_step": None, **superseded}))
    if result.closed_at:
        print_line(console, f"Closed at {format_timestamp(result.closed_at)} UTC.")
    elif result.next_retry_at:
        print_line(
            console, f"The next retry is due at {format_timestamp(result.next_retry_at)} UTC."
        )
    if (reconciliation := result.reconciliation) and reconciliation.is_clean:
        print_line(
            console,
            reconciliation.summary,
            label=f"Reconciled at {format_timestamp(reconciliation.checked_at)} UTC:",
        )
    _show_balances(console, result.books)
    _show_aging(console, result.open_by_age)
    _show_waiting_items(
        console, list(map(_drop_status_commands, result.waiting)), with_period=False
    )
    show_waiting_records(console, result.waiting_records)
    show_follow_ups(console, result.follow_ups)
    show_next_page(console, result.next_page)


def _show_balances(console: Console, books: dict[str, Books]) -> None:
    numeric_columns = ("Owed", "= Collected", "+ Open", "+ Written off")
    table = create_table("With tax", *numeric_columns, right=numeric_columns)
    for currency, each in books.items():
        cents = (each.owed_cents, each.collected_cents, each.open_cents, each.written_off_cents)
        table.add_row(currency, *(format_cents(amount, currency) for amount in cents))
    show_table(console, table)


def _show_aging(console: Console, rows: list[OpenByAge]) -> None:
    numeric_columns = ("Bills", "Open")
    table = create_table(
        "Days past due", *numeric_columns, right=numeric_columns, title="Open, by age"
    )
    for row in rows:
        table.add_row(
            _format_aging_bucket(row.days_overdue),
            f"{row.bills:,}",
            format_cents(row.open_cents, row.currency),
        )
    show_table(console, table)


def _format_aging_bucket(start: int | None) -> str:
    if start is None:
        return "not yet due"
    end = next((days for days in AGES if days > start), None)
    return f"{start} to {end - 1}" if end else f"over {start - 1}"


def show_follow_ups(console: Console, follow_ups: list[FollowUpRow]) -> None:
    for each in follow_ups:
        console.print()
        reference = f" ({each.reference})" if each.reference else ""
        print_line(
            console, f"{each.period}{reference}. {each.what}", label=each.customer_id, style="bold"
        )
        show_commands(console, each.commands)


def _drop_status_commands(item: WaitingItem) -> WaitingItem:
    """Drop `status` commands for the item's period, whose output this view already includes."""
    commands = [each for each in item.commands if each.name != "status" or not item.period]
    return item.model_copy(update={"commands": commands})


def _show_waiting_items(console: Console, items: list[WaitingItem], *, with_period: bool) -> None:
    show_heading(console, "Waiting for a person" if items else "Nothing waits for a person.")
    for item in items:
        print_line(console, item.what, label=(with_period and item.period) or "-", style="bold")
        show_commands(console, item.commands)


def show_waiting_records(console: Console, records: list[WaitingRecord]) -> None:
    for record in records:
        amount = format_cents(record.amount_cents, record.currency) or "no known amount"
        summary = f"{record.period}, {amount}, {record.state} ({record.reason})."
        console.print()
        line = " ".join(filter(None, (summary, record.detail, record.advice)))
        print_line(console, line, label=record.customer_id, style="bold")
        show_commands(console, record.commands)
