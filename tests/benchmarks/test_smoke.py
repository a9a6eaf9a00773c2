"""Each benchmark checks its own payments. Here they run at minimum scale, and are not timed."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.__main__ import BENCHMARKS


@pytest.mark.parametrize(
    "names",
    [
        pytest.param([name for name in BENCHMARKS if name != "cold-start"], id="from the checkout"),
        pytest.param(["cold-start"], id="on the built layer", marks=pytest.mark.toolchain),
    ],
)
def test_the_benchmarks_run(names):
    command = [sys.executable, "-m", "tests.benchmarks.smoke_runner", "--scale", "0.00001", *names]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)

    rows = [line for line in output.splitlines() if line.startswith("| ")][1:]
    assert len(rows) >= len(names)
    assert "fsync on" in output
