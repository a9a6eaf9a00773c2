"""Parse command-line amounts, which are integers in the currency's minor unit."""

import re
from collections.abc import Iterable

from billonce.model.errors import BadInput
from billonce.model.money import DEFAULT_CURRENCY, get_currency

_INTEGER_PATTERN = re.compile(r"[+-]?[0-9]{1,16}")


def parse_cents(text: str, option: str) -> int:
    if not _INTEGER_PATTERN.fullmatch(text):
        raise BadInput(
            f"{option} {text[:40]!r} is not a whole number of the currency's smallest unit."
            " For $49.00, write 4900."
        )
    return int(text)


def parse_totals(texts: Iterable[str]) -> dict[str, int]:
    """`4900` is in usd. Another currency is written `eur=4900` or `eur:4900`."""
    totals: dict[str, int] = {}
    for text in texts:
        match = re.fullmatch(r"([A-Za-z]+)[=:](.*)", text)
        currency = get_currency(match[1]).code if match else DEFAULT_CURRENCY
        if currency in totals:
            raise BadInput(
                f"--expected-total is given twice for {currency}."
                " Write another currency as eur=4900."
            )
        totals[currency] = parse_cents(match[2] if match else text, "--expected-total")
    return totals
