"""Runs functions in subprocesses, to isolate the GIL and the peak memory of each."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

# A process that is started any other way inherits its parent's peak memory.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([])
_BYTES_PER_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Measurement:
    result: Any
    seconds: float
    peak_megabytes: float


def create_worker_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, mp_context=_CONTEXT)


def measure_in_subprocess(function: Callable[..., Any], *arguments: object) -> Measurement:
    """Call `work` in a fresh process. Its imports count in the memory, and not in the time."""
    with create_worker_process() as process:
        return process.submit(_measure_call, function, *arguments).result()


def _measure_call(function: Callable[..., Any], *arguments: object) -> Measurement:
    started = time.perf_counter()
    result = function(*arguments)
    seconds = time.perf_counter() - started
    return Measurement(result, seconds, get_peak_megabytes())


def get_peak_megabytes() -> float:
    # Include child processes, since one decodes Parquet and its memory must also be bounded.
    processes = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    return max(resource.getrusage(each).ru_maxrss for each in processes) * _BYTES_PER_UNIT / 1e6


def measure_seconds(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started
