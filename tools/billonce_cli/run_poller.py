"""Poll a run in a deployed stack, from its first invocation through its continuations.

The first invocation is synchronous, since a run that is busy or refused leaves nothing in the
ledger. Its continuations come from the queue, and only the ledger shows them.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

from billonce.billing.context import Progress
from billonce.model.advice import Advice, Command
from billonce.model.errors import BillonceError
from billonce.model.result import Cause, Status
from billonce.model.results.base import Json
from billonce.model.results.runs import FollowResult, RunSummary

POLL_SECONDS = 3.0
# A continuation starts within a minute. If none does, the next sweep resumes the period.
IDLE_TIMEOUT_SECONDS = 120.0
_MAX_POLL_FAILURES = 5
_UNCOLLECTED_STATES = ("planned", "prepared", "confirming")


class NoResponseError(BillonceError):
    """An invocation was sent but no response arrived, so its outcome is unknown."""


class RunPoller:
    def __init__(
        self,
        stack_name: str,
        fetch_status: Callable[[], Json],
        interrupt: threading.Event,
        on_progress: Callable[[Progress], object],
    ) -> None:
        self._fetch_status = fetch_status
        self._interrupt = interrupt
        self._on_progress = on_progress
        self._latest = FollowResult.read(fetch_status())
        self._previous_run_id = self._latest.run_id
        self._pause_command = Command("pause", "--stack", stack_name, "--reason", "TEXT")
        self._status_command = Command(
            "status", "--stack", stack_name, "--period", self._latest.period
        )

    def wait_for_result(self, start: Callable[[], Future[Json]]) -> RunSummary:
        if self._interrupt.is_set():
            return self._summarize_incomplete_run(Cause.INTERRUPTED, "No run was started.", None)
        reply = start()
        while not wait([reply], POLL_SECONDS).done:
            if self._interrupt.is_set():
                return self._summarize_detached_run()
            # `reply` carries the outcome, so a failed poll only stalls the progress bar.
            self._refresh_status()
        try:
            result = RunSummary.read(reply.result())
        except NoResponseError:
            return self._poll_ledger()
        return self._poll_ledger() if _has_continuation(result) else result

    def _poll_ledger(self) -> RunSummary:
        failure_count = 0
        idle_run_id, idle_since = None, None
        while not self._interrupt.wait(POLL_SECONDS):
            error = self._refresh_status()
            failure_count = failure_count + 1 if error else 0
            if failure_count == _MAX_POLL_FAILURES:
                raise BillonceError(
                    Advice(
                        Advice.parse_text(str(error)),
                        " The run may be going on: see ",
                        self._status_command,
                        ".",
                    )
                )
            run_id, result = self._latest.run_id, self._latest.result
            if error or self._latest.running:
                idle_since = None
            elif run_id != self._previous_run_id and result and not _has_continuation(result):
                return result
            elif idle_since is None or run_id != idle_run_id:
                idle_run_id, idle_since = run_id, time.monotonic()
            elif time.monotonic() - idle_since >= IDLE_TIMEOUT_SECONDS:
                return self._summarize_stalled_run()
        return self._summarize_detached_run()

    def _refresh_status(self) -> BillonceError | None:
        try:
            self._latest = FollowResult.read(self._fetch_status())
        except BillonceError as error:
            return error
        counts = self._latest.counts
        total = sum(counts.values())
        remaining = sum(counts.get(state, 0) for state in _UNCOLLECTED_STATES)
        self._on_progress(
            Progress("collecting", total - remaining, total) if total else Progress("planning")
        )
        return None

    def _summarize_stalled_run(self) -> RunSummary:
        if self._latest.run_id == self._previous_run_id:
            raise BillonceError(
                "No answer came from the billing function, and no run began. Run it again."
            )
        sweep = Advice(
            "The sweep goes on with it within 15 minutes. Follow it with ",
            self._status_command,
            ".",
        )
        if self._latest.result:
            return self._latest.result.model_copy(update={"next_step": sweep})
        return self._summarize_incomplete_run(
            Cause.UNFINISHED, "The run died before it had a result.", sweep
        )

    def _summarize_detached_run(self) -> RunSummary:
        return self._summarize_incomplete_run(
            Cause.INTERRUPTED,
            "The progress display was stopped. The run itself goes on in the stack.",
            Advice(
                "To stop it, run ",
                self._pause_command,
                ". To see it, run ",
                self._status_command,
                ".",
            ),
        )

    def _summarize_incomplete_run(
        self, cause: Cause, reason: str, next_step: str | None
    ) -> RunSummary:
        return RunSummary(
            period=self._latest.period,
            status=Status.INCOMPLETE.value,
            reason=reason,
            counts=self._latest.counts,
            totals=self._latest.totals,
            cause=cause.value,
            next_step=next_step,
            warnings=[],
        )


def _has_continuation(result: RunSummary) -> bool:
    """Whether the billing function queues a continuation after this result."""
    return result.cause in (Cause.OUT_OF_TIME, Cause.BREAKER_PENDING)
