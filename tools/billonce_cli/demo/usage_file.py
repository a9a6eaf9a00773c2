"""Bill the user's usage file in the sandbox, where every customer has a valid card."""

from collections import Counter
from pathlib import Path

from billonce.model.clock import read_system_clock
from billonce.model.errors import BadInput
from billonce.model.formatting import format_amounts, format_count
from billonce.model.period import Period
from billonce.model.results.base import Result
from billonce.model.results.plan import PlanResult
from billonce.model.results.runs import RunSummary
from billonce.model.results.status import MonthStatus
from billonce_cli.demo.printer import DemoPrinter
from billonce_cli.demo.reconciliation import DemoResult, ReconciliationSummary, reconcile_and_report
from billonce_cli.demo.sandbox import DemoSandbox, open_demo_sandbox
from billonce_cli.local import open_app
from billonce_cli.output import create_table, escape_unprintable

_MAX_HOLDS_SHOWN = 20


class HeldCustomer(Result):
    customer_id: str
    reason: str | None
    detail: str | None


class RunWithHolds(RunSummary):
    holds: list[HeldCustomer]


class PaymentTotals(Result):
    payments: int
    totals: dict[str, int]


class UsageFileResult(ReconciliationSummary, DemoResult):
    runs: list[RunWithHolds]
    stripe: PaymentTotals


def bill_usage_file(
    narrator: DemoPrinter, usage: str, period: str | None, columns: str | None, report: Path
) -> UsageFileResult:
    if "://" in usage or not usage.strip():
        raise BadInput("The demo reads only this machine's files. Give --usage a file or a folder.")
    requested_period = None if period is None else Period.parse(period)
    if requested_period and not requested_period.has_ended(read_system_clock()):
        raise BadInput(
            f"{requested_period} has not ended, and billonce bills only months that have."
        )
    settings = {
        # Without a directory component, the path could be parsed as a table name.
        "BILLONCE_USAGE": usage if "/" in usage else f"./{usage}",
        "BILLONCE_USAGE_COLUMNS": columns or "",
        "BILLONCE_RATE": "1000",
    }
    narrator.print_intro()
    try:
        with open_demo_sandbox(settings) as stage:
            stage.stripe.accept_any_customer = True
            months = [str(requested_period)] if requested_period else _list_ended_months(narrator)
            runs = [_bill_month(stage, narrator, month) for month in months]
            payment_totals = _show_payment_totals(stage, narrator)
            summary = reconcile_and_report(stage, narrator, months, report)
    except BadInput as error:
        # The demo ignores BILLONCE_USAGE_COLUMNS and takes --columns instead.
        raise BadInput(str(error).replace("BILLONCE_USAGE_COLUMNS", "--columns")) from None
    unfinished = [run.status for run in runs if run.status != "complete"]
    return UsageFileResult(
        ok=summary.reconciled,
        status=unfinished[0] if unfinished else "complete",
        periods=months,
        runs=runs,
        stripe=payment_totals,
        **vars(summary),
    )


def _list_ended_months(narrator: DemoPrinter) -> list[str]:
    with open_app() as app, app.ledger.database.transaction() as transaction:
        name, periods = app.usage.name, app.usage.list_periods(transaction)
    if not periods:
        raise BadInput(f"{name} has no row with a billing_period such as 2026-11.")
    now = read_system_clock()
    ended = [str(month) for month in periods if month.has_ended(now)]
    if not ended:
        raise BadInput(
            f"No month in {name} has ended, so none can be billed: it starts at {periods[0]}."
        )
    if len(ended) < len(periods):
        narrator.console.print()
        narrator.print_text(
            f"Left out, as not ended: {', '.join(map(str, periods[len(ended) :]))}.", "yellow"
        )
    return ended


def _bill_month(stage: DemoSandbox, narrator: DemoPrinter, month: str) -> RunWithHolds:
    plan = PlanResult.read(stage.execute("plan", period=month))
    narrator.print_heading(f"{month}: {format_count(plan.source_rows, 'row')}")
    if plan.objections:
        narrator.print_text(" ".join([*plan.objections, "The demo approves it."]))
        narrator.print_command(f"approve --period {month}")
        stage.execute("approve", period=month, expected_totals=plan.to_approve)
    narrator.print_command(f"run --period {month}")
    run = stage.run(month)
    narrator.report_run(run)
    narrator.print_warnings(run)
    result = RunWithHolds(**vars(run), holds=_list_held_customers(stage, month))
    if result.holds:
        table = create_table("Held", "Reason", "Detail")
        for hold in escape_unprintable(result.holds[:_MAX_HOLDS_SHOWN]):
            table.add_row(hold.customer_id, hold.reason, hold.detail)
        narrator.print_table(table)
        if omitted_count := len(result.holds) - table.row_count:
            narrator.print_text(f"... and {omitted_count:,} more, which --json lists.")
    return result


def _list_held_customers(stage: DemoSandbox, month: str) -> list[HeldCustomer]:
    holds: list[HeldCustomer] = []
    page: int | None = 1
    while page:
        status = MonthStatus.read(stage.execute("status", period=month, page=page))
        holds += [
            HeldCustomer(customer_id=record.customer_id, reason=record.reason, detail=record.detail)
            for record in status.waiting_records
            if record.state == "held"
        ]
        page = status.next_page
    return holds


def _show_payment_totals(stage: DemoSandbox, narrator: DemoPrinter) -> PaymentTotals:
    payments = stage.stripe.payments()
    totals: Counter[str] = Counter()
    for payment in payments:
        totals[payment.currency] += payment.amount
    narrator.print_heading("What the Stripe simulator took")
    narrator.print_text(
        f"{format_count(len(payments), 'payment')}, for {format_amounts(totals) or 'nothing'}."
    )
    return PaymentTotals(payments=len(payments), totals=dict(totals))
