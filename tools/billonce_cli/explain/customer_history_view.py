"""Terminal view of one customer's history."""

from rich.console import Console

from billonce.model.results.story import AuditEvent, CustomerStatus, LinkedRecord
from billonce_cli.explain.formatting import (
    format_cents,
    format_signed,
    format_timestamp,
    show_heading,
    show_next_page,
    show_table,
)
from billonce_cli.explain.lines_view import show_lines
from billonce_cli.explain.status_view import show_follow_ups, show_waiting_records
from billonce_cli.output import create_table, print_line


def show_customer_history(console: Console, result: CustomerStatus) -> None:
    print_line(console, f"Customer {result.customer_id}", style="bold")
    if not result.records:
        print_line(console, "No run has planned this customer yet.")
    for record in result.records:
        _show_record(console, record)
        if record.customer_id != result.customer_id:
            print_line(console, f"    Billed as {record.customer_id}.", style="dim")
        if record.period == result.source_period:
            show_lines(console, f"Lines for {record.period}", result.lines, record.currency)
    _show_movements(console, result)
    _show_source(console, result)
    if result.events:
        show_heading(console, "History (UTC)")
    for event in result.events:
        print_line(
            console, _format_audit_event(event), label=format_timestamp(event.at), style="dim"
        )
    _show_adjustments_and_charges(console, result)
    show_waiting_records(console, result.waiting_records)
    show_follow_ups(console, result.follow_ups)
    show_next_page(console, result.next_page)


def _show_record(console: Console, record: LinkedRecord) -> None:
    currency = record.currency or ""
    parts = [format_cents(record.amount_cents, currency), record.state]
    if record.reason:
        parts.append(f"({record.reason})")
    if record.tax_cents:
        parts.append(f"plus {format_cents(record.tax_cents, currency)} tax")
    is_wholly_unpaid = record.state != "paid" and record.open_cents == record.amount_cents
    if record.open_cents > 0 and not is_wholly_unpaid:
        parts.append(f"with {format_cents(record.open_cents, currency)} open")
    if record.adjustment_cents:
        parts.append(f"with {format_signed(record.adjustment_cents, currency)} from earlier months")
    if record.drift_cents:
        parts.append(f"and usage since restated by {format_signed(record.drift_cents, currency)}")
    console.print()
    print_line(console, " ".join(filter(None, parts)), label=record.period, style="bold")
    ids = (record.stripe_customer_id, record.invoice_id, record.intent_id, record.charge_id)
    retry = record.retry_at if record.state == "declined" else None
    lines = (
        "  ".join(filter(None, ids)),
        record.stripe_url,
        _format_invoice(record),
        record.invoice_url and f"The customer can pay at {record.invoice_url}",
        record.invoice_url_error and f"No link to pay it. {record.invoice_url_error}",
        retry and f"Retry at {format_timestamp(retry)}",
    )
    for line in filter(None, lines):
        print_line(console, f"        {line}")


def _show_movements(console: Console, result: CustomerStatus) -> None:
    headers = ("Month", "When (UTC)", "Kind", "Amount", "Reference")
    table = create_table(*headers, right=("Amount",), title="Movements")
    for row in result.movements:
        kind = row.kind.replace("_", " ") + (", reversed" if row.amount_cents < 0 else "")
        amount = format_cents(row.amount_cents, row.currency)
        table.add_row(row.period, format_timestamp(row.occurred_at), kind, amount, row.reference)
    show_table(console, table)


def _format_invoice(record: LinkedRecord) -> str | None:
    if record.invoice_number is None:
        return None
    due = f", due {format_timestamp(record.invoice_due_at)}" if record.invoice_due_at else ""
    return f"Invoice {record.invoice_number}, on {record.terms} terms{due}"


def _show_source(console: Console, result: CustomerStatus) -> None:
    title = f"Source rows for {result.source_period}"
    if result.source_error:
        show_heading(console, f"{title} cannot be read. {result.source_error}")
    elif not result.source_rows and result.page == 1:
        show_heading(console, f"{title}: none.")
    details = [
        name for name in ("line", "terms") if any(getattr(row, name) for row in result.source_rows)
    ]
    headers = ("Month", "Stripe customer", *map(str.title, details), "Amount", "Where", "Problem")
    table = create_table(*headers, right=("Amount",), title=title)
    for row in result.source_rows:
        amount = format_cents(row.amount_cents, row.currency)
        cells = (
            row.period_value,
            row.stripe_customer_id,
            *(getattr(row, name) for name in details),
        )
        table.add_row(*cells, amount, row.origin, row.problem)
    show_table(console, table)


def _format_audit_event(event: AuditEvent) -> str:
    action = event.action
    if action == "record":
        action = " -> ".join(dict.fromkeys(filter(None, (event.from_state, event.to_state))))
    currency = event.currency
    before, after = event.from_amount_cents, event.amount_cents
    parts = (
        event.period,
        action,
        format_cents(after, currency),
        f"was {format_cents(before, currency)}" if before not in (None, after) else None,
        f"drift {format_signed(event.drift_cents, currency)}"
        if event.drift_cents and currency
        else None,
        event.reason,
        event.detail,
        event.charge_id or event.intent_id,
        f"by {event.actor}",
    )
    return "  ".join(filter(None, parts))


def _show_adjustments_and_charges(console: Console, result: CustomerStatus) -> None:
    table = create_table(
        "Kind", "Amount", "From", "To", "Why", right=("Amount",), title="Adjustments"
    )
    for row in result.adjustments:
        amount = format_signed(row.amount_cents, row.currency)
        target = row.to_period or "next bill"
        table.add_row(row.kind, amount, row.from_period, target, row.reason)
    show_table(console, table)
    title = "Charges made outside this ledger"
    table = create_table("Month", "Charge", "Amount", "Status", right=("Amount",), title=title)
    for charge in result.outside_charges:
        status = "unrelated" if charge.unrelated else charge.status
        amount = format_cents(charge.amount_cents, charge.currency)
        table.add_row(charge.period, charge.charge_id, amount, status)
    show_table(console, table)
