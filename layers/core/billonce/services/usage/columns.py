"""Maps the standard usage columns to the user's column names."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from billonce.model.errors import BadInput
from billonce.services.usage.currencies import (
    SPELLINGS,
    find_currency_in_name,
    is_named_like_currency,
)
from billonce.services.usage.values import make_printable, quote_value

OUR_NAMES = ("customer_id", "stripe_customer_id", "billing_period", "amount_cents", "currency")
CUSTOMER, STRIPE_CUSTOMER, PERIOD, AMOUNT, CURRENCY = range(5)
# A row has these cells too if terms or lines are asked for. The line columns come last.
TERMS, DESCRIPTION, QUANTITY, FIRST_LINE = range(5, 9)
MAXIMUM_LINE_COLUMNS = 20
# As the currency column's name, this says that there is none, and that all is in dollars.
_NO_COLUMN = "none"
_ALL_DOLLARS = f"If every amount is in US dollars, say so with currency={_NO_COLUMN}."


@lru_cache(maxsize=256)
def _normalize_name(name: str) -> str:
    """`CUSTOMER_ID`, `Customer ID` and `customerId` are one name."""
    return "".join(name.casefold().replace("_", " ").replace("-", " ").split())


class Columns:
    def __init__(
        self,
        renamed: Mapping[str, str],
        line_columns: Sequence[str] = (),
        terms_column: str | None = None,
    ) -> None:
        for name in renamed:
            if name not in OUR_NAMES:
                raise BadInput(
                    f"{quote_value(name)} is not a usage column."
                    f" Use one of: {', '.join(OUR_NAMES)}."
                )
        self._detects_currency = "currency" not in renamed
        if renamed.get("currency", "").strip().lower() == _NO_COLUMN:
            renamed = {
                standard: custom for standard, custom in renamed.items() if standard != "currency"
            }
        self.names = [renamed.get(name, name).strip() for name in OUR_NAMES]
        self._indexes = {_normalize_name(name): index for index, name in enumerate(self.names)}
        if len(self._indexes) < len(OUR_NAMES) or "" in self._indexes:
            raise BadInput("Each usage column needs a name of its own: " + ", ".join(self.names))
        # A currency column that was named and is absent must not turn euros into dollars.
        self._required = range(len(OUR_NAMES) if "currency" in renamed else CURRENCY)

        self.lines = range(FIRST_LINE, FIRST_LINE + len(line_columns))
        self.has_details = bool(line_columns or terms_column)
        self.width = self.lines.stop if self.has_details else len(OUR_NAMES)
        details = {TERMS: terms_column.strip()} if terms_column else {}
        if line_columns:
            details |= {DESCRIPTION: "line_description", QUANTITY: "quantity"}
            details |= {index: line_columns[index - FIRST_LINE].strip() for index in self.lines}
        self.every_name = dict(enumerate(self.names)) | details
        # One column of the source may fill several cells.
        self._cells: dict[str, list[int]] = {}
        for index, name in self.every_name.items():
            self._cells.setdefault(_normalize_name(name), []).append(index)
        self._named_by = {
            "BILLONCE_TERMS_COLUMN": [TERMS] if terms_column else [],
            "BILLONCE_LINE_COLUMNS": list(self.lines),
        }
        # The line column that is the period column itself.
        self.period_line = next(
            (index for index in self.lines if self.find_index(details[index]) == PERIOD), None
        )
        self._check_details()

    def _check_details(self) -> None:
        if len(self.lines) > MAXIMUM_LINE_COLUMNS:
            raise BadInput(f"BILLONCE_LINE_COLUMNS names more than {MAXIMUM_LINE_COLUMNS} columns.")
        for setting, indexes in self._named_by.items():
            names = [self.every_name[index] for index in indexes]
            if len(set(map(_normalize_name, names)) - {""}) < len(names):
                raise BadInput(f"{setting} must name each column once: {', '.join(names)}.")
            for index, name in zip(indexes, names, strict=True):
                if (standard := self.find_index(name)) is not None and index != self.period_line:
                    raise BadInput(
                        f"{setting} cannot name {name}, which is read as {OUR_NAMES[standard]}."
                    )

    def find_index(self, name: str) -> int | None:
        """Return the index in `OUR_NAMES` of the source column `name`, or `None`."""
        return self._indexes.get(_normalize_name(name))

    def count_matches(self, header: Sequence[str]) -> int:
        return len(self._indexes.keys() & map(_normalize_name, header))

    def resolve_positions(self, header: Sequence[str], where: str) -> dict[int, int]:
        """Map the index of each usage column in `header` to its position there."""
        positions = self.match_positions(header, where)
        if CURRENCY not in positions:
            self.require_no_currency_name(header, where)
        return positions

    def match_positions(self, header: Sequence[str], where: str) -> dict[int, int]:
        """Like `resolve_positions`, for a `header` that may have only some of the columns."""
        positions: dict[int, int] = {}
        for position, name in enumerate(header):
            for index in self._cells.get(_normalize_name(name), ()):
                if index in positions:
                    raise BadInput(
                        f"{where} has two columns named {self.every_name[index]}. Remove one."
                    )
                positions[index] = position
        return positions

    def require_no_currency_name(self, names: Sequence[str], where: str) -> None:
        """For a source that has no currency column."""
        if not self._detects_currency:
            return
        if name := self.find_other_currency_column(names):
            raise self.build_ignored_currency_error(name, where)
        if code := find_currency_in_name(self.names[AMOUNT]):
            raise BadInput(
                f"{where} has {quote_value(self.names[AMOUNT])},"
                f" which seems to be in {code.upper()},"
                f" and no column {self.names[CURRENCY]}. Add one. {_ALL_DOLLARS}"
            )

    def find_other_currency_column(self, names: Sequence[str]) -> str | None:
        others = (name for name in names if self.find_index(name) is None)
        return (
            next(filter(is_named_like_currency, others), None) if self._detects_currency else None
        )

    def require_no_currency_directory(self, directory: str, where: str) -> None:
        """For a part that has no currency column."""
        if (
            self._detects_currency
            and directory in SPELLINGS
            and (code := find_currency_in_name(directory))
        ):
            raise BadInput(
                f"{where} is in the folder {directory}, which looks like a currency."
                f" Name the folder {self.names[CURRENCY]}={code}. {_ALL_DOLLARS}"
            )

    def list_currency_candidates(self, names: Sequence[str], found: Collection[int]) -> list[str]:
        """Return the `names` that may hold currencies. `found` has the matched indexes."""
        if CURRENCY in found or not self._detects_currency:
            return []
        return [name for name in names if self.find_index(name) is None]

    def build_ignored_currency_error(self, name: str, where: str) -> BadInput:
        return BadInput(
            f"{where} has {quote_value(name)}, which looks like a currency, and no column"
            f" {self.names[CURRENCY]}. Rename it, or add currency={make_printable(name.strip())} to"
            f" BILLONCE_USAGE_COLUMNS. {_ALL_DOLLARS}"
        )

    def require_present(self, found: Collection[int], where: str) -> None:
        missing = [self.names[index] for index in self._required if index not in found]
        if missing:
            raise BadInput(
                f"{where} has no column {', '.join(missing)}. "
                "Add it, or give its name in BILLONCE_USAGE_COLUMNS."
            )
        for setting, indexes in self._named_by.items():
            if missing := [self.every_name[index] for index in indexes if index not in found]:
                raise BadInput(
                    f"{where} has no column {', '.join(missing)}. Add it, or change {setting}."
                )
