"""Playing many seeds, and keeping each result as it comes."""

import gc
import json
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from multiprocessing import get_context
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from billonce_sandbox.postgres import Postgres
from chaos import enumeration
from chaos.harness import DatabaseHarness, open_harness
from chaos.history import History, run_history
from chaos.regressions import CASES
from chaos.removals import REMOVALS

Result = dict[str, Any]
WEAKENINGS = REMOVALS | CASES
_PROGRESS_SECONDS = 30


@dataclass(frozen=True)
class Campaign:
    # One of `WEAKENINGS`.
    without: str | None = None
    # A seed then numbers a single fault, which is played alone and with each second fault.
    enumerates: bool = False
    ends_at_violation: bool = False

    @property
    def name(self) -> str:
        kind = "enumeration" if self.enumerates else "campaign"
        return f"{kind}-without-{self.without}" if self.without else kind

    def create_seed_runner(self, harness: DatabaseHarness) -> Callable[[int], History]:
        if not self.enumerates:
            return lambda seed: run_history(harness, seed)
        singles = enumeration.list_single_faults(harness)
        return lambda seed: enumeration.run_fault_pairs(harness, seed, *singles[seed - 1])


@contextmanager
def open_isolated_harness(without: str | None) -> Iterator[DatabaseHarness]:
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        harness = stack.enter_context(open_harness(postgres.create_database("chaos")))
        if without:
            stack.enter_context(WEAKENINGS[without](harness))
        yield harness


def read_journal(journal: Path, seeds: range) -> list[Result]:
    """A line that was cut short by a kill is left out, and its seed is played again."""
    lines = journal.read_text().splitlines() if journal.exists() else []
    results = {}
    for line in lines:
        with suppress(ValueError):
            result = json.loads(line)
            results[result["seed"]] = result
    return [results[seed] for seed in seeds if seed in results]


def find_first_failure(results: Sequence[Result]) -> Result | None:
    return next((result for result in results if result["violations"]), None)


def run_seeds(journal: Path, seeds: range, processes: int, which: Campaign) -> bool:
    """Play the seeds that the journal lacks. False if Ctrl-C or SIGTERM ended it early."""
    done = {result["seed"] for result in read_journal(journal, seeds)}
    left = [seed for seed in seeds if seed not in done]
    journal.parent.mkdir(parents=True, exist_ok=True)
    with journal.open("a") as file:
        file.write("\n")
    context = get_context("spawn")
    workers = [
        context.Process(target=_run_worker, args=(journal, left[index::processes], which))
        for index in range(min(processes, len(left)))
    ]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for worker in workers:
            worker.start()
        for worker in workers:
            while not wait([worker.sentinel], _PROGRESS_SECONDS):
                results = read_journal(journal, seeds)
                failed = sum(bool(result["violations"]) for result in results)
                print(f"{len(results):,} of {len(seeds):,} histories; {failed} failed", flush=True)
            worker.join()
    except KeyboardInterrupt:
        for worker in workers:
            if worker.is_alive():
                worker.terminate()
                worker.join()
        return False
    return True


def _run_worker(journal: Path, seeds: Sequence[int], which: Campaign) -> None:
    # The parent ends its workers. An interrupt within a history would be taken for a fault.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = os.getppid()
    with open_isolated_harness(which.without) as harness, journal.open("a", buffering=1) as file:
        play_seed = which.create_seed_runner(harness)
        gc.freeze()
        for seed in seeds:
            if os.getppid() != parent:
                return
            earlier = read_journal(journal, range(seed)) if which.ends_at_violation else []
            if find_first_failure(earlier):
                return
            started = time.monotonic()
            history = play_seed(seed)
            result = {
                "seed": seed,
                "faults": history.faults,
                "events": history.events,
                "payments": history.payments,
                "violations": [asdict(violation) for violation in history.violations],
                "seconds": round(time.monotonic() - started, 3),
            }
            file.write(json.dumps(result) + "\n")
