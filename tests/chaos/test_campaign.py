"""A subset of the fault campaign. `make chaos` runs all of it."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from chaos.history import run_history

SEEDS = range(1, 31)
VIOLATION = {"promise": "P1", "what": "ann was charged 2 times."}


def write_result(journal, violations, then=""):
    result = {"seed": 1, "faults": {}, "payments": 2, "violations": violations, "seconds": 1}
    journal.write_text(f"{json.dumps(result)}\n{then}")


def run_chaos_cli(journal_directory, *options):
    command = [
        sys.executable,
        "-m",
        "chaos",
        *options,
        "--processes=1",
        f"--journal={journal_directory}",
    ]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_the_first_histories_keep_every_promise(harness):
    histories = [run_history(harness, seed) for seed in SEEDS]
    assert {history.seed: history.violations for history in histories if history.violations} == {}
    faults = sum((history.faults for history in histories), Counter())
    assert faults.total() >= 8 * len(SEEDS)
    assert len(faults) >= 22
    assert sum(history.payments for history in histories) >= len(SEEDS)

    busiest = max(histories, key=lambda history: len(history.trace))
    assert run_history(harness, busiest.seed).trace == busiest.trace


def test_a_stopped_campaign_goes_on_and_reports_what_failed(tmp_path):
    write_result(tmp_path / "campaign.jsonl", [VIOLATION], then='{"seed": 2, "faults": {"a": 1}')
    done = run_chaos_cli(tmp_path, "--histories=2")
    assert done.returncode == 1
    assert "| Histories completed, of seeds 1 to 2 | 2 |" in done.stdout, done.stderr
    assert "| Histories with a violation | 1 |" in done.stdout
    assert "--replay 1" in done.stdout


@pytest.mark.parametrize("fails_anyway", [False, True])
def test_a_removal_is_noticed_only_by_a_history_that_passes_without_it(tmp_path, fails_anyway):
    write_result(tmp_path / "campaign-without-catch-up.jsonl", [VIOLATION])
    write_result(tmp_path / "campaign.jsonl", [VIOLATION] if fails_anyway else [])
    done = run_chaos_cli(tmp_path, "--histories=1", "--without=catch-up")
    assert done.returncode == fails_anyway, done.stderr
    assert ("also fails with nothing removed" in done.stdout) == fails_anyway
