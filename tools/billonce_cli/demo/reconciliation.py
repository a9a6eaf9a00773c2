"""The final step of every demo: reconcile, then write the report."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from billonce.model.results.base import Result
from billonce.model.results.reconcile import ReconcileResult
from billonce_cli.demo.printer import DemoPrinter
from billonce_cli.demo.sandbox import DemoSandbox
from billonce_cli.output import escape_unprintable
from billonce_cli.report import write_report


class ReconciliationSummary(Result):
    reconciled: bool
    # By month, then by currency.
    unexplained: dict[str, dict[str, int]]
    report: str


class DemoResult(Result):
    """Fields common to all demo results."""

    ok: bool
    status: str
    periods: list[str]


def reconcile_and_report(
    stage: DemoSandbox, narrator: DemoPrinter, months: Sequence[str], report: Path
) -> ReconciliationSummary:
    narrator.print_heading("The books")
    results = {}
    for month in months:
        narrator.print_command(f"reconcile --period {month}")
        results[month] = ReconcileResult.read(stage.execute("reconcile", period=month))
        narrator.print_text(
            results[month].summary, "green" if results[month].is_clean else "bold red"
        )
    narrator.print_command(
        shlex.join(["report", "--period", months[-1], escape_unprintable(str(report))])
    )
    path = report.absolute()
    write_report(lambda name, arguments: stage.execute(name, **arguments), months[-1], path)
    narrator.console.print(f"   Open {path.as_uri()}", style="bold", soft_wrap=True)
    return ReconciliationSummary(
        reconciled=all(result.is_clean for result in results.values()),
        unexplained={month: result.unexplained for month, result in results.items()},
        report=str(path),
    )
