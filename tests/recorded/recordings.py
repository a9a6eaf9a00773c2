"""Traffic that other projects recorded with Stripe's test mode. It is kept outside this project."""

import json
from pathlib import Path
from typing import NamedTuple

import pytest

RECORDING_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "stripe-recorded"
needs_recordings = pytest.mark.skipif(
    not RECORDING_DIRECTORY.is_dir(), reason=f"{RECORDING_DIRECTORY} is absent"
)


class Exchange(NamedTuple):
    method: str
    path: str
    params: dict
    status: int
    body: dict


def list_recordings():
    return sorted(path.stem for path in RECORDING_DIRECTORY.glob("*.json"))


def load_recording(name):
    return [
        Exchange(
            each["method"], each["path"], each.get("params") or {}, each["status"], each["body"]
        )
        for each in json.loads((RECORDING_DIRECTORY / f"{name}.json").read_text())["exchanges"]
    ]
