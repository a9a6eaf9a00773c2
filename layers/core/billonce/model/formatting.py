"""Formatting helpers that messages share."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime

from billonce.model.money import format_money

# Control characters except tab and line breaks, plus the bidirectional formatting characters.
_CONTROL_CHARACTERS = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)"
)


def escape_controls(text: str) -> str:
    """Escape each control character, such as ESC, in text that billonce outputs."""
    return _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], text)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_utc_time(timestamp: datetime) -> str:
    return f"{timestamp.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def format_optional_money(cents: int | None, currency: str | None) -> str:
    if cents is None or currency is None:
        return "an unknown amount"
    return format_money(cents, currency)


def format_amounts(cents_by_currency: Mapping[str, int]) -> str:
    """`$12.00 and ¥80`."""
    return " and ".join(format_money(cents, code) for code, cents in cents_by_currency.items())


def describe_receivables(
    invoiced: Mapping[str, int] | None, external: Mapping[str, int] | None
) -> list[str]:
    """Return sentences about open receivables, to follow a period's totals."""
    sums = {
        "Invoiced on net terms and not yet paid, before tax": invoiced,
        "Owed outside Stripe, and not in these totals": external,
    }
    return [f"{words}: {format_amounts(cents)}." for words, cents in sums.items() if cents]
