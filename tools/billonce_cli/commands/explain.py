"""Reporting commands, which modify no bill."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from billonce.model.errors import BadInput
from billonce.model.results.plan import PlanResult
from billonce.model.results.reconcile import AcceptResult, ReconcileResult
from billonce.model.results.status import MonthStatus, Overview
from billonce.model.results.story import CustomerStatus
from billonce_cli.client import open_client
from billonce_cli.explain.customer_history_view import show_customer_history
from billonce_cli.explain.plan_view import show_one_customer, show_plan_and_next_step
from billonce_cli.explain.reconcile_view import show_reconciliation
from billonce_cli.explain.status_view import show_overview, show_period
from billonce_cli.options import (
    JsonOption,
    PeriodOption,
    ReasonOption,
    RegionOption,
    RequiredPeriodOption,
    StackOption,
    UsageOption,
    resolve_period,
)
from billonce_cli.output import UNFINISHED, emit_result
lazy from billonce_cli.report import write_csv, write_movements, write_plan_csv, write_report

PageOption = Annotated[int, Option("--page", metavar="N", help="Which page of a long list.")]


def plan(
    period: PeriodOption = None,
    usage: UsageOption = None,
    page: PageOption = 1,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
    adoptions: Annotated[
        bool, Option("--adoptions", help="Read Stripe for earlier charges that a run would adopt.")
    ] = False,
    csv: Annotated[
        Path | None, Option("--csv", metavar="FILE", help="Export every customer's bill instead.")
    ] = None,
    customer: Annotated[
        str | None, Option("--customer", metavar="ID", help="Show this customer's lines instead.")
    ] = None,
) -> None:
    """Show what a run would bill, against the month before. Changes nothing."""
    period = resolve_period(period)
    if csv and customer:
        raise BadInput("Give --csv or --customer, not both.")
    with open_client(stack, region, usage) as client:
        if csv is None:
            result = client.run_command(
                PlanResult, "plan", period=period, page=page, adoptions=adoptions, customer=customer
            )
            emit_result(result, as_json, show_one_customer if customer else show_plan_and_next_step)
        else:
            emit_result(
                write_plan_csv(client.backend.execute, period, csv, adoptions=adoptions), as_json
            )


def status(
    period: Annotated[
        str | None, Option("--period", metavar="YYYY-MM", help="The month.", show_default="all")
    ] = None,
    customer: Annotated[
        str | None,
        Option("--customer", metavar="ID", help="The customer_id, or any of their ids in Stripe."),
    ] = None,
    usage: UsageOption = None,
    page: PageOption = 1,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the months and what waits for a person, or show one customer's history."""
    arguments = {"period": period, "customer": customer, "page": page}
    with open_client(stack, region, usage) as client:
        if customer:
            emit_result(
                client.run_command(CustomerStatus, "status", **arguments),
                as_json,
                show_customer_history,
            )
        elif period:
            emit_result(
                client.run_command(MonthStatus, "status", **arguments), as_json, show_period
            )
        else:
            emit_result(client.run_command(Overview, "status", **arguments), as_json, show_overview)


def reconcile(
    period: PeriodOption = None,
    adopt: Annotated[
        bool, Option("--adopt", help="Record the payments that Stripe has and the ledger lacks.")
    ] = False,
    reason: Annotated[
        str | None, Option("--reason", metavar="TEXT", help="Why you adopt, for the audit log.")
    ] = None,
    usage: UsageOption = None,
    page: PageOption = 1,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare usage, the ledger and Stripe. Moves no money. Exit 3 if anything is unexplained."""
    arguments = {"period": resolve_period(period), "adopt": adopt, "reason": reason}
    with open_client(stack, region, usage) as client:
        result = client.run_command(ReconcileResult, "reconcile", **arguments, page=page)
    exit_status = 0 if result.is_clean else UNFINISHED
    emit_result(result, as_json, show_reconciliation, exit_status=exit_status)


def accept(
    period: RequiredPeriodOption,
    reason: ReasonOption,
    difference: Annotated[
        str | None, Option("--difference", metavar="ID", help="One, by the id that is shown.")
    ] = None,
    kind: Annotated[
        str | None, Option("--kind", metavar="KIND", help="All of one kind, such as refund.")
    ] = None,
    again: Annotated[
        bool, Option("--again", help="Accept a --kind that was accepted with this reason before.")
    ] = False,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Explain a difference or a follow-up, so that it no longer waits. Changes no bill."""
    arguments = {"period": period, "reason": reason, "difference": difference, "kind": kind}
    with open_client(stack, region) as client:
        emit_result(client.run_command(AcceptResult, "accept", **arguments, again=again), as_json)


def report(
    file: Annotated[
        Path | None,
        Argument(
            help="Where to write it. A .csv name implies --csv.",
            show_default="billonce-YYYY-MM.html",
        ),
    ] = None,
    period: PeriodOption = None,
    as_csv: Annotated[bool, Option("--csv", help="Export every bill, not the page.")] = False,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
    movements: Annotated[
        bool,
        Option("--movements", help="Export movements by date as CSV, for all months or --period."),
    ] = False,
    from_date: Annotated[
        str | None, Option("--from", metavar="YYYY-MM-DD", help="The movements' first day, in UTC.")
    ] = None,
    to_date: Annotated[
        str | None, Option("--to", metavar="YYYY-MM-DD", help="Their last day, which is included.")
    ] = None,
) -> None:
    """Write a month as one HTML page for finance, or export bills or movements as CSV."""
    if movements:
        filters = {"from_date": from_date, "to_date": to_date, "period": period}
        path = file or Path("billonce-movements.csv")
        with open_client(stack, region) as client:
            emit_result(write_movements(client.backend.execute, path, **filters), as_json)
        return
    if from_date is not None or to_date is not None:
        raise BadInput("--from and --to choose movements. Add --movements, or use --period.")
    period = resolve_period(period)
    as_csv = as_csv or (file is not None and file.suffix.lower() == ".csv")
    path = file or Path(f"billonce-{period}.{'csv' if as_csv else 'html'}")
    with open_client(stack, region) as client:
        write = write_csv if as_csv else partial(write_report, options=client.options)
        result = write(client.backend.execute, period, path)
    emit_result(result.with_options(client.options), as_json)
