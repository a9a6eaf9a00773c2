"""Maps a part's cells to its columns and to partition directories such as `currency=jpy/`."""

from collections.abc import Sequence
from urllib.parse import unquote

from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.services.usage.columns import CURRENCY, PERIOD, Columns
from billonce.services.usage.currencies import CurrencyCounts
from billonce.services.usage.dates import parse_period_values
from billonce.services.usage.parts import Part
from billonce.services.usage.values import quote_value, trim_to_none

_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "__NULL__")


def parse_partition_columns(part: Part) -> list[tuple[str, str | None]]:
    directories = dict.fromkeys((part.path or part.name).split("/")[:-1])
    pairs = (directory.split("=", 1) for directory in directories if "=" in directory)
    return [
        (unquote(name), None if value in _NULL_PARTITIONS else trim_to_none(unquote(value)))
        for name, value in pairs
    ]


def is_of_another_month(part: Part, columns: Columns, period: Period) -> bool:
    """Decide by partition path. Timestamps, which may be near a boundary, are checked per row."""
    for name, value in parse_partition_columns(part):
        if columns.find_index(name) == PERIOD:
            first, second = parse_period_values(value)
            if first and first == second and "T" not in first:
                return not first.startswith(str(period))
    return False


class Layout:
    def __init__(
        self,
        columns: Columns,
        names: Sequence[str],
        part: Part,
        where: str,
        counts: CurrencyCounts,
    ) -> None:
        self._columns = columns
        self._part_name = part.name
        self._counts = counts
        in_path = parse_partition_columns(part)
        path_names = [name for name, _ in in_path]
        # Maps the index of each usage column in the part to its position in `names`.
        self.positions = columns.match_positions(names, where)
        self.from_path = {
            index: in_path[position][1]
            for index, position in columns.match_positions(
                path_names, f"The path {part.name}"
            ).items()
        }
        self.found = self.positions.keys() | self.from_path.keys()
        if CURRENCY not in self.found:
            columns.require_no_currency_name([*names, *path_names], where)
            directory = (part.path or part.name).rpartition("/")[0].rpartition("/")[2]
            columns.require_no_currency_directory(directory, where)
        # Why the default currency would be wrong for this part's rows, if it would.
        self.default_currency_error: str | None = None
        if self.from_path.get(CURRENCY, "") is None:
            self.default_currency_error = (
                f"{part.name} is in the partition for rows with no currency. Give them one."
            )
        elif other_column := columns.find_other_currency_column([*names, *path_names]):
            self.default_currency_error = (
                f"{part.name} has no row with a currency,"
                f" and {quote_value(other_column)} looks like"
                " one. Name the column to read as currency=NAME in BILLONCE_USAGE_COLUMNS."
            )
        candidates = set(columns.list_currency_candidates([*names, *path_names], self.found))
        candidates -= counts.dismissed
        for name, value in in_path:
            if name in candidates:
                counts.add_values(name, [value])
        # Candidate currency columns, by position.
        self.watched = {index: name for index, name in enumerate(names) if name in candidates}

    def count_currencies(self, position: int, values: Sequence[object]) -> None:
        name = self.watched[position]
        self._counts.add_values(name, values)
        if name in self._counts.dismissed:
            # Copy the mapping, since the caller is iterating over it.
            self.watched = {
                index: other for index, other in self.watched.items() if index != position
            }

    def apply_partition_values(self, cells: list[str | None]) -> None:
        """Some writers keep a partition column in the file too, and then the two must agree."""
        for index, in_path in self.from_path.items():
            own = trim_to_none(cells[index])
            if own is None:
                cells[index] = in_path
            elif in_path and own != in_path and not _is_consistent(index, own, in_path):
                raise BadInput(
                    f"{self._part_name} has {quote_value(own)} in the column"
                    f" {self._columns.every_name[index]}, and {quote_value(in_path)} in its path."
                    " Make them agree."
                )


def _is_consistent(index: int, own: str, in_path: str) -> bool:
    if index != PERIOD:
        return own.casefold() == in_path.casefold()
    own_months, path_months = (
        {value[:7] for value in parse_period_values(text) if value} for text in (own, in_path)
    )
    return not (own_months and path_months and own_months.isdisjoint(path_months))
