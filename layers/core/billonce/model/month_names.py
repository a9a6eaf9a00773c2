"""Extracts the months that a charge's description names. They decide holds, never adoption."""

import re
from datetime import UTC, datetime

from billonce.model.descriptions import MONTH_NAMES

_ABBREVIATIONS = [name[:3] for name in MONTH_NAMES]
_NAME = rf"(?<![a-z])(?P<month>{'|'.join((*MONTH_NAMES, 'sept', *_ABBREVIATIONS))})(?![a-z])\.?"
_YEAR = r"(?<!\d)(?P<year>20\d\d)(?!\d)"
_NUMBER = r"(?P<month>1[0-2]|0?[1-9])(?!\d)"
_DAYS = r"\d\d?(?:st|nd|rd|th)?(?:\s*-\s*\d\d?(?:st|nd|rd|th)?)?"
# In order of precedence: text that one pattern matches is removed before the next is applied.
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_NAME}[-_/,\s]*(?:of\s+|{_DAYS}[,\s]+)?{_YEAR}",
        rf"{_YEAR}[-_/,\s]*{_NAME}",
        rf"{_YEAR}(?:[-_/.年]|-?m){_NUMBER}",
        # 11/01/2026 is ambiguous. The lookahead leaves 01/2026 for the next pattern.
        rf"(?<![\d/]){_NUMBER}(?=/\d\d?/{_YEAR})",
        rf"(?<!\d){_NUMBER}[-_/.]{_YEAR}",
        r"(?<!\d)(?P<year>20\d\d)(?P<month>1[0-2]|0[1-9])(?!\d)",
        r"(?<![\d/])(?P<month>1[0-2]|0[1-9])/(?P<year>\d\d)(?![\d/])",
    )
]
_NAME_WITHOUT_YEAR = re.compile(_NAME, re.IGNORECASE)
# A name without a year means the occurrence from 8 months before the charge to 3 months after it.
_MAX_MONTHS_AHEAD = 3


def find_named_periods(description: str, created: int) -> list[str]:
    """Returns sorted `YYYY-MM` strings. `created` is the charge's Unix time."""
    months: set[tuple[int, int]] = set()
    for pattern in _PATTERNS:
        for match in pattern.finditer(description):
            months.add((2000 + int(match["year"]) % 100, _parse_month(match["month"])))
        description = pattern.sub(" ", description)
    for match in _NAME_WITHOUT_YEAR.finditer(description):
        # In lower case, "may" is usually the verb.
        if match["month"] != "may":
            month = _parse_month(match["month"])
            months.add((_infer_year(month, created), month))
    return [f"{year}-{month:02d}" for year, month in sorted(months)]


def _parse_month(text: str) -> int:
    if text.isdigit():
        return int(text)
    # `re.IGNORECASE` also matches non-ASCII case variants, which `str.lower` does not normalize.
    return next(
        number
        for number, abbreviation in enumerate(_ABBREVIATIONS, start=1)
        if re.match(abbreviation, text, re.IGNORECASE)
    )


def _infer_year(month: int, created: int) -> int:
    created_at = datetime.fromtimestamp(created, UTC)
    return created_at.year + (created_at.month + _MAX_MONTHS_AHEAD - month) // 12
