"""Results as a Markdown table."""

import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.processes import Measurement

# The maximum ratio of peak memory for ten times the work.
_MAX_MEMORY_RATIO = 1.2
HEADER = "| Measure | billonce | Baseline | Result | Target | Met |\n|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Row:
    measure: str
    figure: str
    baseline: str
    result: float
    # The format string of the result and its target.
    form: str = "{:.2f}x"
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        target, met = "", None
        if self.at_least is not None:
            target, met = f"≥ {self.form.format(self.at_least)}", self.result >= self.at_least
        if self.at_most is not None:
            target, met = f"≤ {self.form.format(self.at_most)}", self.result <= self.at_most
        verdict = {True: "yes", False: "**no**", None: ""}[met]
        cells = self.measure, self.figure, self.baseline, self.form.format(self.result)
        return f"| {' | '.join([*cells, target, verdict])} |"


def format_milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.1f} ms"


def describe_hardware() -> str:
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return (
        f"{os.cpu_count()} cores of {next(names, platform.processor())}, {memory / 2**30:.0f} GiB,"
        f" {platform.system()} {platform.machine()}, Python {platform.python_version()}"
    )


def build_scaling_rows(
    name: str, customers: int, large: Measurement, small: Measurement
) -> Iterator[Row]:
    """`large` had `customers`, and `small` a tenth of them."""
    name, baseline_label = f"{name}, {customers:,} customers", f"for {customers // 10:,}"
    times = f"{large.seconds:.2f} s", f"{small.seconds:.2f} s {baseline_label}"
    yield Row(f"{name}: time", *times, large.seconds / small.seconds, "{:.1f}x", at_most=11)
    peaks = f"{large.peak_megabytes:.0f} MB", f"{small.peak_megabytes:.0f} MB {baseline_label}"
    yield Row(
        f"{name}: memory",
        *peaks,
        large.peak_megabytes / small.peak_megabytes,
        at_most=_MAX_MEMORY_RATIO,
    )
