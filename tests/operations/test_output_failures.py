"""Output that cannot be written, and text that must not act where it is shown."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import pytest

from billonce_cli.report import write_csv
from tests.environment import PERIOD
from tests.explain.seed_data import build_executor
from tests.stack.conftest import aws, billing, moto_url  # noqa: F401

REASON = "a\x1b[2J\x07\x9b\u202e\rb"
SPELLED = r"a\x1b[2J\x07\x9b\u202e"


def open_broken_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    return os.fdopen(writing, "w")


def open_full_device():
    if not Path("/dev/full").exists():
        pytest.skip("Needs /dev/full.")
    return Path("/dev/full").open("w")


@pytest.mark.parametrize("options", [[], ["--json"]])
@pytest.mark.parametrize(
    ("output", "cause"),
    [(open_broken_pipe, "the pipe was closed"), (open_full_device, "the disk is full")],
)
def test_output_that_cannot_be_written_gives_one_line(environment, output, cause, options):
    with output() as stdout:
        done = subprocess.run(
            [sys.executable, "-m", "billonce_cli", "pause", "--reason", "x", *options],
            env=os.environ | environment.env,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
        )
    (line,) = done.stderr.splitlines()
    assert (done.returncode, cause in line) == (1, True)


def test_a_reasons_control_characters_stay_out_of_the_csv(environment, tmp_path):
    environment.add_usage({"c1": 1000})
    environment.run_billing()
    environment.run_action("void", customer_id="c1", reason=REASON)
    write_csv(build_executor(environment), PERIOD, tmp_path / "all.csv")
    with (tmp_path / "all.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["detail"] for row in csv.DictReader(file)] == [SPELLED + r"\rb"]


def test_a_reasons_control_characters_stay_out_of_a_notice(environment, aws, billing):  # noqa: F811
    environment.add_approved_usage({"c1": 1000})
    environment.run_command("pause", reason=f"{REASON}\nc")
    billing.schedule()
    assert f"{SPELLED} b c\n" in aws.receive_notices()["halted"]["Message"]
