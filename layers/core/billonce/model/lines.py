"""The lines of a bill."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

# For a line with no description, whose first line column is empty too.
UNNAMED_LINE = "Usage"
# A staged line is the values of its line columns, each followed by this. No value can hold it.
LINE_VALUE_END = "\t"
_MAX_LISTED_COLUMNS = 6


@dataclass(frozen=True)
class Line:
    """All of a bill's usage that has one description. A negative amount is a credit."""

    description: str
    amount_cents: int
    quantity: Decimal | None = None


def format_line_name(staged: str) -> str:
    """`api, 2026-11-05`."""
    return ", ".join(value or "(empty)" for value in staged.split(LINE_VALUE_END)[:-1])


def suggest_line_columns(differing: Sequence[str]) -> str:
    """Return a hint to append to a message about rows that could not be distinguished."""
    if not differing:
        return ""
    names = list(differing[:_MAX_LISTED_COLUMNS])
    if len(differing) > len(names):
        names.append(f"{len(differing) - len(names):,} more")
    listed = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
    return (
        f" Such rows differ in {listed}. If they are separate lines that should be summed,"
        " name the columns that tell them apart in BILLONCE_LINE_COLUMNS."
    )
