"""Detects unmapped currency columns. Ignoring one would bill, for example, JPY as USD."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from billonce.model.money import CURRENCIES, DEFAULT_CURRENCY
from billonce.services.usage.values import trim_to_none

_CURRENCY_NAME_PATTERN = re.compile(r"(?<!con)currenc[yi]|^ccy|ccy$|w(ä|ae)hrung|iso4217")
_CURRENCY_NAME_WORDS = {"ccy", "curr", "crncy", "devise", "divisa", "moeda", "moneda", "valuta"}
# A tier of `std` or a region of `all` is no currency, so these count only in capitals.
_AMBIGUOUS_CODES = {
    "all",
    "amd",
    "bob",
    "gel",
    "mad",
    "pen",
    "php",
    "ron",
    "sos",
    "std",
    "top",
    "try",
}
# How a value of such a column may be written.
SPELLINGS = frozenset(
    {code.upper() for code in CURRENCIES}
    | {form for code in CURRENCIES.keys() - _AMBIGUOUS_CODES for form in (code, code.title())}
    | {"Euro", "EURO", "euro", "Yen", "YEN", "yen", "RMB", *"$€£¥₹₩"}
)
# A column is dismissed once its other values outnumber its currencies by this many.
_DISMISSAL_THRESHOLD = 1000


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


@lru_cache(maxsize=1024)
def is_named_like_currency(name: str) -> bool:
    words = _split_words(name)
    return not _CURRENCY_NAME_WORDS.isdisjoint(words) or any(
        map(_CURRENCY_NAME_PATTERN.search, [*words, name.casefold()])
    )


def find_currency_in_name(name: str) -> str | None:
    """For an amount column such as `total_jpy`."""
    codes = (word for word in _split_words(name) if word in SPELLINGS)
    return next((code for code in codes if code != DEFAULT_CURRENCY), None)


def is_mostly_currencies(currencies: int, values: int) -> bool:
    """`values` counts those that are not missing."""
    return 2 * currencies > values


class CurrencyCounts:
    """How many of each column's values are currencies, for a source that is read row by row."""

    def __init__(self) -> None:
        self._counts: dict[str, list[int]] = {}
        self.dismissed: set[str] = set()

    def add_values(self, name: str, values: Sequence[object]) -> None:
        for value in values:
            # The JSON reader gives an object as its pairs.
            if isinstance(value, dict | tuple):
                self._add_object(name, dict(value).items())
            elif isinstance(value, str) and (text := trim_to_none(value)):
                counts = self._counts.setdefault(name, [0, 0])
                counts[0] += text in SPELLINGS
                counts[1] += 1
                if counts[1] - 2 * counts[0] >= _DISMISSAL_THRESHOLD:
                    self.dismissed.add(name)
                    return

    def _add_object(self, name: str, pairs: Iterable[tuple[str, object]]) -> None:
        """As in `price: {currency: "jpy"}`."""
        for key, value in pairs:
            if isinstance(value, str) and is_named_like_currency(key):
                self.add_values(f"{name}.{key}", [value])

    def find_currency_column(self) -> str | None:
        return next((name for name, n in self._counts.items() if is_mostly_currencies(*n)), None)
