"""Fetch report data from a backend and write the output files."""

from collections.abc import Iterator
from pathlib import Path

from billonce.model.advice import Advice, Command, Options
from billonce.model.errors import Refused
from billonce.model.formatting import format_count
from billonce.model.results.base import AdviceText, Result
from billonce.model.results.plan import BillsPage, PlannedBill
from billonce.model.results.report import (
    DifferencesPage,
    FollowUpsPage,
    LinesPage,
    RecordsPage,
    ReportResult,
)
from billonce_cli.report.entries import Entry, group_entries_by_customer, has_every_bill
from billonce_cli.report.exceptions import build_table_rows
from billonce_cli.report.movements import fetch_movement_rows
from billonce_cli.report.page import render_page
from billonce_cli.report.writing import (
    Execute,
    fetch_pages,
    fetch_rows,
    open_staged_file,
    write_rows,
)

_COLUMNS = (
    *("period", "customer_id", "state", "reason", "detail", "stripe_customer_id", "currency"),
    *("usage_cents", "adjustment_cents", "amount_cents", "drift_cents"),
    *("intent_id", "charge_id", "retry_at", "updated_at"),
    *("paid_at", "tax_cents", "refunded_cents", "disputed_cents"),
    *("owed_cents", "collected_cents", "open_cents", "written_off_cents", "invoice_number"),
)


class WrittenReport(Result):
    period: str
    path: str
    exceptions: int
    message: str
    warnings: list[AdviceText]


class WrittenCsv(Result):
    period: str
    path: str
    records: int
    message: str


def write_report(
    execute: Execute, period: str, path: Path, *, options: Options | None = None
) -> WrittenReport:
    """Write the HTML report, adding `options` to its commands. Cash requires a reconciliation."""
    options = options or {}
    summary = ReportResult.read(execute("report", {"period": period})).with_options(options)
    includes_all_bills = has_every_bill(summary)
    table = build_table_rows(
        fetch_rows(
            execute,
            RecordsPage,
            "report_records",
            period=period,
            exceptions_only=not includes_all_bills,
        ),
        fetch_rows(execute, DifferencesPage, "report_differences", period=period),
        fetch_rows(execute, FollowUpsPage, "report_follow_ups", period=period),
        is_closed=summary.closed_at is not None,
        options=options,
    )
    entries: dict[str, list[Entry]] = {}
    if includes_all_bills:
        entries = group_entries_by_customer(
            fetch_rows(execute, LinesPage, "report_lines", period=period),
            fetch_movement_rows(execute, period=period),
        )
    with open_staged_file(path, "utf-8") as file:
        file.write(render_page(summary, table, entries, options))
    unreconciled = Advice(
        f"{period} has not been reconciled, so the report shows the ledger alone. Run ",
        Command("reconcile", "--period", period),
        " first.",
    )
    return WrittenReport(
        period=period,
        path=str(path),
        exceptions=sum(row.is_exception for row in table),
        message=f"Wrote the report for {period} to {path}.",
        warnings=[] if summary.reconciliation else [unreconciled],
    )


def write_csv(execute: Execute, period: str, path: Path) -> WrittenCsv:
    records = write_rows(
        path, _COLUMNS, fetch_rows(execute, RecordsPage, "report_records", period=period)
    )
    message = f"Wrote {records:,} of {period}'s records to {path}."
    return WrittenCsv(period=period, path=str(path), records=records, message=message)


def write_plan_csv(execute: Execute, period: str, path: Path, *, adoptions: bool) -> WrittenCsv:
    """Export the bill that a run would currently plan for each customer."""
    bills = _fetch_planned_bills(execute, period=period, adoptions=adoptions)
    records = write_rows(path, list(PlannedBill.model_fields), bills)
    message = f"Wrote {format_count(records, 'bill')} for {period} to {path}. Nothing was billed."
    return WrittenCsv(period=period, path=str(path), records=records, message=message)


def _fetch_planned_bills(execute: Execute, **arguments: object) -> Iterator[PlannedBill]:
    checksums = set()
    for page in fetch_pages(execute, BillsPage, "plan_bills", arguments):
        checksums.add(page.checksum)
        if len(checksums) > 1:
            raise Refused("The bills changed while they were exported. Run the command again.")
        yield from page.rows
