"""Formatting helpers shared by the views."""

from collections.abc import Iterable
from decimal import Decimal

from rich.console import Console
from rich.table import Table

from billonce.model.money import format_money
from billonce_cli.output import print_line


def format_cents(cents: int | None, currency: str | None) -> str:
    return "" if cents is None or currency is None else format_money(cents, currency)


def format_signed(cents: int, currency: str) -> str:
    return f"{'+' if cents > 0 else ''}{format_money(cents, currency)}"


def format_quantity(text: str | None) -> str:
    return "" if text is None else f"{Decimal(text):,f}"


def format_percent_change(previous: int, current: int) -> str:
    return f"{(current - previous) / previous:+,.1%}" if previous > 0 else ""


def format_timestamp(text: str | None) -> str:
    """Format an ISO 8601 UTC timestamp as `2026-12-01 02:00`."""
    return (text or "")[:16].replace("T", " ")


def show_heading(console: Console, text: str) -> None:
    console.print()
    print_line(console, text, style="bold")


def show_table(console: Console, table: Table) -> None:
    if table.row_count:
        console.print()
        console.print(table)


def show_commands(console: Console, commands: Iterable[str]) -> None:
    for command in commands:
        print_line(console, f"    {command}", style="cyan")


def show_next_page(console: Console, next_page: int | None) -> None:
    if next_page:
        print_line(console, f"There is more. To see it, add --page {next_page}.", style="dim")
