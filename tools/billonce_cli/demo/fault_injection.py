"""Inject faults at exact points of a real run."""

import json
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import count
from threading import Event

from billonce.model.errors import BillonceError
from billonce.model.results.runs import RunSummary
from billonce_cli.demo.sandbox import DemoSandbox
from billonce_sandbox.stripe import Request


@contextmanager
def inject_after_payment(
    stage: DemoSandbox, payment_count: int, inject_fault: Callable[[], object]
) -> Iterator[None]:
    """Call `inject_fault` after `payment_count` more payments, before Stripe's last response."""
    payments = count(1)

    def count_payment(request: Request) -> None:
        paid = request.operation == "intent.confirm" and request.status == 200
        if paid and next(payments) == payment_count:
            inject_fault()

    stage.stripe.after_request = count_payment
    try:
        yield
    finally:
        stage.stripe.after_request = None


def kill_run(stage: DemoSandbox, period: str, *, after_payments: int) -> int:
    """Start a run, kill it after `after_payments` payments, and return its PID."""
    with stage.spawn_run(period) as process:
        with inject_after_payment(stage, after_payments, process.kill):
            output, _ = process.communicate()
        if process.returncode >= 0:
            status = _parse_run_result(output).status
            raise BillonceError(f"The demo failed: a run ended {status} before it could be killed.")
        return process.pid


def run_concurrently(stage: DemoSandbox, period: str) -> list[tuple[int, RunSummary]]:
    """Start two concurrent runs. Return each PID and result, the first to exit first."""
    first_finished = Event()
    # Block Stripe requests until one run exits, so the runs overlap regardless of scheduling.
    stage.stripe.before_request = lambda _: first_finished.wait()

    def wait_for_result(process: subprocess.Popen[str]) -> tuple[int, RunSummary]:
        return process.pid, _parse_run_result(process.communicate()[0])

    try:
        with (
            ThreadPoolExecutor() as pool,
            stage.spawn_run(period) as first,
            stage.spawn_run(period) as second,
        ):
            futures = [pool.submit(wait_for_result, process) for process in (first, second)]
            wait(futures, return_when=FIRST_COMPLETED)
            futures.sort(key=lambda future: not future.done())
            first_finished.set()
            return [future.result() for future in futures]
    finally:
        first_finished.set()
        stage.stripe.before_request = None


def _parse_run_result(output: str) -> RunSummary:
    result = json.loads(output or '{"error": "A run ended with no result."}')
    if "error" in result:
        raise BillonceError(f"The demo failed. {result['error']}")
    return RunSummary.read(result)
