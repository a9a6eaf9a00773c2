"""The `demo` command, which needs no account or configuration."""

import os
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Exit, Option

from billonce.model.errors import BadInput
from billonce_cli.confirmation import Canceled
from billonce_cli.options import JsonOption
from billonce_cli.output import UNFINISHED, create_console, print_json
lazy from billonce_cli.demo import scenario, usage_file
lazy from billonce_cli.demo.printer import DemoPrinter


def demo(
    usage: Annotated[
        str | None,
        Option(metavar="FILE", help="Bill your own file or folder, in place of the story."),
    ] = None,
    period: Annotated[
        str | None,
        Option(
            metavar="YYYY-MM",
            help="With --usage, the month to bill.",
            show_default="every one that has ended",
        ),
    ] = None,
    columns: Annotated[
        str | None,
        Option(metavar="OURS=YOURS,...", help="With --usage, your names for the columns."),
    ] = None,
    report: Annotated[Path, Option(metavar="FILE", help="Where to write the HTML report.")] = Path(
        "billonce-demo.html"
    ),
    as_json: JsonOption = False,
) -> None:
    """Bill two sample months, with faults, against simulators. No real money moves."""
    if usage is None and (period is not None or columns is not None):
        raise BadInput("--period and --columns are about your own file. Add --usage FILE.")
    if report.is_dir() or not os.access(report.parent, os.W_OK):
        raise BadInput(f"Cannot write {report}. Say where the report goes with --report FILE.")
    console = Console(quiet=True) if as_json else create_console()
    try:
        result = (
            scenario.run_scenario(DemoPrinter(console), report)
            if usage is None
            else usage_file.bill_usage_file(DemoPrinter(console), usage, period, columns, report)
        )
    except KeyboardInterrupt:
        raise Canceled("The demo was stopped, and its sandbox removed.") from None
    if as_json:
        print_json(result)
    if not result.ok:
        raise Exit(1)
    if result.status != "complete":
        raise Exit(UNFINISHED)
