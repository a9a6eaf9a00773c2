"""Console output for the demo."""

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from billonce.model.errors import BillonceError
from billonce.model.results.runs import RunSummary
from billonce_cli.output import escape_unprintable
from billonce_cli.run_view import STATUS_STYLES, format_state_counts


class DemoPrinter:
    def __init__(self, console: Console) -> None:
        self.console = console
        self.runs: list[RunSummary] = []
        self._section_count = 0

    def print_intro(self) -> None:
        self.console.print("billonce demo", style="bold")
        self.print_text(
            "The real billing code, a throwaway Postgres, and simulators of Stripe and Monte Carlo."
            " No account is used, and no money moves."
        )

    def print_heading(self, title: str) -> None:
        self._section_count += 1
        self.console.print(f"\n{self._section_count}. {title}", style="bold")

    def print_text(self, line: str | Text, style: str = "") -> None:
        text = Text(escape_unprintable(line), style) if isinstance(line, str) else line
        for part in text.wrap(self.console, min(self.console.width, 100) - 3):
            part.rstrip()
            self.console.print(Padding(part, (0, 0, 0, 3), expand=False))

    def print_table(self, table: Table) -> None:
        self.console.print()
        self.console.print(Padding(table, (0, 0, 0, 3), expand=False))

    def print_command(self, line: str) -> None:
        self.console.print(f"   $ billonce {line}", style="cyan", soft_wrap=True)

    def report_run(self, result: RunSummary, expected: str | None = None, *, who: str = "") -> None:
        """Record and print `result`. Raise if its status differs from `expected`."""
        self.runs.append(result)
        status = result.status
        counts = format_state_counts(result.counts) if status != "busy" else ""
        summary = " ".join(filter(None, [counts and f"{counts}.", result.reason]))
        label = (f"{status.replace('_', ' ')}: ", STATUS_STYLES[status])
        self.print_text(Text.assemble(who and f"{who} is ", label, escape_unprintable(summary)))
        if expected and status != expected:
            raise BillonceError(f"The demo failed: a run ended {status}, and not {expected}.")

    def print_warnings(self, result: RunSummary) -> None:
        for warning in result.warnings:
            self.print_text(Text.assemble(("warning: ", "yellow"), escape_unprintable(warning)))
