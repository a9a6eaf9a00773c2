"""Emulates Lambda Invoke for the real handlers, with a concurrency limit.

As in Lambda, an execution is a process that serves one event at a time, and stays warm with its
connections. An invoke over the limit is refused.
"""

import os
import runpy
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks.processes import create_worker_process, get_peak_megabytes
from billonce_sandbox.local_stack_aws import ThrottledError

_ROOT = Path(__file__).parent.parent
HANDLERS = {
    "billing": "billing_fn/billing.py",
    "vault": "vault_fn/mint.py",
    "proxy": "vault_fn/proxy.py",
}


class LambdaEmulator:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._warm: dict[str, list[ProcessPoolExecutor]] = defaultdict(list)
        self._processes = ExitStack()
        self._counting = threading.Lock()
        self._running = 0
        # Environment variables by function name.
        self.variables: dict[str, dict[str, str]] = {}
        self.most_running = 0
        self.peak_megabytes = 0.0

    def prewarm_function(self, name: str, executions: int) -> None:
        """Import the handler. Here that is slower than from the layer, which ships bytecode."""
        processes = [
            self._processes.enter_context(create_worker_process()) for _ in range(executions)
        ]
        for loading in [
            each.submit(_initialize_function, name, self.variables[name]) for each in processes
        ]:
            loading.result()
        self._warm[name] += processes

    def invoke_function(self, name: str, event: Any) -> Any:
        with self._counting:
            if self._running >= self._limit:
                raise ThrottledError
            self._running += 1
            self.most_running = max(self.most_running, self._running)
            warm = self._warm[name]
            process = warm.pop() if warm else self._processes.enter_context(create_worker_process())
        try:
            reply, peak = process.submit(_handle_event, name, self.variables[name], event).result()
            self.peak_megabytes = max(self.peak_megabytes, peak)
            return reply
        finally:
            with self._counting:
                warm.append(process)
                self._running -= 1

    def close(self) -> None:
        self._processes.close()


def _initialize_function(name: str, variables: dict[str, str]) -> None:
    os.environ.update(variables)
    _load_handler(name)


def _handle_event(name: str, variables: dict[str, str], event: Any) -> tuple[Any, float]:
    _initialize_function(name, variables)
    context = SimpleNamespace(aws_request_id=name, get_remaining_time_in_millis=lambda: 900_000)
    return _load_handler(name)(event, context), get_peak_megabytes()


@cache
def _load_handler(name: str) -> Callable[[Any, Any], Any]:
    # Discard the handler's stdout, which would otherwise be mixed into the results table.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    handler: Callable[[Any, Any], Any] = runpy.run_path(str(_ROOT / HANDLERS[name]))["handler"]
    return handler
