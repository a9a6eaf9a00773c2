"""Matches an earlier script's charges by description.

In a template, `{period}` matches the month, and `{any}` matches any text.
"""

import re
from functools import lru_cache

from billonce.model.period import Period

# Not from `calendar`, whose names follow the locale.
MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)


def _build_date_regex(year: str, number: str, names: str) -> str:
    """2026-09, 2026/09, 09/2026, 9/2026, September 2026, Sep 2026, Sept. 2026 and 2026 Sep."""
    name = rf"(?:{names})\.?"
    forms = rf"{year}[-/.]{number}|{number}[-/.]{year}|{name}[-,\s]+{year}|{year}[-\s]{name}"
    return rf"(?<!\d)(?:{forms})(?!\d)"


def _build_month_name_regex(month: str) -> str:
    return f"{month}|{month[:3]}" + ("|sept" if month == "september" else "")


_ANY_MONTH = _build_date_regex(
    r"\d{4}", r"\d\d?", "|".join(map(_build_month_name_regex, MONTH_NAMES))
)


def _build_period_regex(period: Period) -> str:
    number = f"0?{period.month}" if period.month < 10 else str(period.month)
    return _build_date_regex(
        str(period.year), number, _build_month_name_regex(MONTH_NAMES[period.month - 1])
    )


@lru_cache(maxsize=256)
def _compile_template(template: str, period: Period | None) -> re.Pattern[str]:
    placeholders = {
        "{period}": _build_period_regex(period) if period else _ANY_MONTH,
        "{any}": ".*",
    }
    parts = (
        placeholders.get(part) or (r"\s+" if part.isspace() else re.escape(part))
        for part in re.split(r"(\{period\}|\{any\}|\s+)", template)
    )
    return re.compile(rf"(?<!\w){''.join(parts)}", re.IGNORECASE | re.DOTALL)


def has_template_match(description: str, template: str, period: Period) -> bool:
    """A matching charge may pay for `period`, and so holds its customer's bill."""
    return _compile_template(template, period).search(description) is not None


def is_exact_match(description: str, template: str, period: Period) -> bool:
    """Only an exact match is adopted: additional words may name another purchase.

    `template` may repeat for other months. A bare `{period}` matches any text with the month.
    """
    rest = "" if template == "{period}" else _compile_template(template, None).sub("", description)
    return has_template_match(description, template, period) and not re.search(r"\w", rest)
