"""The backend that executes commands in this process, configured by its environment."""

import getpass
import os
import socket
from collections.abc import Callable, Mapping
from datetime import timedelta
from threading import Event
from typing import Any

from billonce.admin import commands
from billonce.billing.context import Progress, RunOptions, Trigger
from billonce.billing.invocation import Invocation, Task
from billonce.billing.notices import Notice
from billonce.billing.run import run
from billonce.billing.sweep import execute_sweep
from billonce.model.advice import Advice
from billonce.model.period import Period
from billonce.model.result import RunResult
from billonce.model.results.base import Result
from billonce.model.results.reconcile import ReconcileResult
from billonce.model.results.runs import RunSummary, SweepResult
from billonce.model.suggested_commands import build_command
from billonce.settings import load_settings
from billonce.wiring.app import App
from billonce_cli.failures import describe_error
from billonce_cli.output import create_console, escape_unprintable, print_line
from billonce_http import serve_wsgi

# A local sweep has no timeout, but key lifetimes and the poll's time budget derive from one.
_SWEEP_SECONDS = 4 * 3600


def get_local_actor() -> str:
    """Return `user@hostname`, for the audit log."""
    try:
        user = getpass.getuser()
    except KeyError, OSError:
        # A container often runs under a UID that has no passwd entry.
        user = f"uid-{os.getuid()}"
    return f"{user}@{socket.gethostname()}"


def open_app(usage_override: str | None = None) -> App:
    return App(
        load_settings(), actor=get_local_actor(), host=serve_wsgi, usage_override=usage_override
    )


class _TerminalOutbox:
    """Print notices to stderr, which cron emails. The next sweep replaces any continuation."""

    def enqueue_continuation(self, task: Task, delay_seconds: int) -> None:
        pass

    def notify(self, notice: Notice) -> None:
        console = create_console(stderr=True)
        print_line(console, escape_unprintable(notice.headline), style="bold yellow")
        for line in notice.text.split("\n"):
            print_line(console, escape_unprintable(line))
        console.print()

    def report(self, task: Task, result: RunResult) -> None:
        pass


class LocalBackend:
    def __init__(self, app: App) -> None:
        self._app = app

    def execute(self, name: str, arguments: Mapping[str, Any]) -> Result:
        return commands.call(self._app, name, arguments)

    def run(
        self,
        period: str,
        *,
        allow_live: bool,
        customer_id: str | None = None,
        interrupt: Event,
        on_progress: Callable[[Progress], object],
    ) -> RunSummary:
        options = RunOptions(
            trigger=Trigger.MANUAL if customer_id is None else Trigger.RETRY,
            allow_live=allow_live,
            interrupt=interrupt,
            on_progress=on_progress,
            customer_ids=None if customer_id is None else [customer_id],
        )
        outcome = run(self._app.billing, Period.parse(period), options)
        result = outcome.as_result()
        if not outcome.newly_complete:
            return result
        on_progress(Progress("reconciling"))
        warnings = [*result.warnings, *self._reconcile_period(outcome.period)]
        return result.model_copy(update={"warnings": warnings})

    def run_sweep(self, *, allow_live: bool, interrupt: Event) -> SweepResult:
        billing = self._app.billing
        invocation = Invocation(billing, _TerminalOutbox(), _SWEEP_SECONDS, interrupt)
        grace = timedelta(days=self._app.settings.billonce_overdue_days)
        return execute_sweep(billing, invocation, grace, always_poll=True, allow_live=allow_live)

    def _reconcile_period(self, period: Period) -> list[Advice]:
        """Return differences and errors as warnings, so that the run's result is still shown."""
        reconcile = build_command("reconcile", period)
        try:
            reconciliation = ReconcileResult.read(
                self.execute("reconcile", {"period": str(period)})
            )
        except Exception as error:
            cause = Advice.parse_text(describe_error(error)[0])
            return [Advice("The month was not reconciled. ", cause, " Then run ", reconcile, ".")]
        return (
            []
            if reconciliation.is_clean
            else [Advice(reconciliation.summary, " See each with ", reconcile, ".")]
        )
