"""The interface that executes commands, in this process or in a deployed stack."""

from collections.abc import Callable, Mapping
from threading import Event
from typing import Any, Protocol

from billonce.model.results import base
from billonce.model.results.runs import RunSummary
lazy from billonce.billing.context import Progress

# `LocalBackend` returns a `Result` and `StackBackend` JSON. `Result.read` accepts both.
Reply = base.Result | base.Json


class Backend(Protocol):
    """Arguments must be JSON-serializable. Failures raise `BillonceError`."""

    def execute(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        """Execute the admin command `name`."""

    def run(
        self,
        period: str,
        *,
        allow_live: bool,
        customer_id: str | None = None,
        interrupt: Event,
        on_progress: Callable[[Progress], object],
    ) -> RunSummary:
        """Bill `period`, or retry only `customer_id`. `interrupt` stops the run gracefully."""

    def run_sweep(self, *, allow_live: bool, interrupt: Event) -> Reply:
        """Poll Stripe, then resume each period that has pending work."""
