"""Parses dates to period values: `2026-11`, `2026-11-05` or `2026-11-05T10:30:00.000000Z`."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from billonce.model.period import Period

# Not `calendar.month_name`, which follows the locale.
_MONTH_NAMES = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES, 1)
    for spelling in (name, name[:3], name[:4])
}
_YEAR = r"(?P<year>2\d{3})"
_NAME = r"(?P<name>[a-z]{3,9})\.?"
_TIME = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.(?P<fraction>\d+))?)?"
    r"(?:[ \u202f]?(?P<half>[AP]M)(?![a-z]*/))?"
    r" ?(?P<zone>Z|UTC|GMT|(?P<sign>[+-])(?P<zone_hours>[01]\d)(?::?(?P<zone_minutes>[0-5]\d))?"
    r"|(?P<zone_name>[a-z]+(?:/[\w+-]+){1,2}))?)?"
)
_FORMS = [
    re.compile(form, re.ASCII | re.IGNORECASE)
    for form in (
        rf"{_YEAR}[-/]?(?P<month>\d\d)",
        # pandas makes floats of a column that has a blank, and writes JSON dates in milliseconds.
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)?\.0+",
        r"(?P<milliseconds>1\d{12})(?P<zone>)",
        rf"{_YEAR}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_TIME}",
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)",
        rf"(?P<month>\d\d?)[-/.]{_YEAR}",
        rf"(?P<month>\d\d?)[-/.](?P<day>\d\d?)[-/.]{_YEAR}(?P<either_order>){_TIME}",
        rf"{_NAME}[- ]{_YEAR}",
        rf"(?P<day>\d\d?)[- ]{_NAME}[- ]{_YEAR}{_TIME}",
        rf"{_NAME} (?P<day>\d\d?),? {_YEAR}{_TIME}",
    )
]
_MAX_TEXT_LENGTH = 80
# The world's offsets from UTC, in hours.
_EAST_OFFSET_HOURS = (*range(1, 15), 3.5, 4.5, 5.5, 5.75, 6.5, 8.75, 9.5, 10.5, 12.75, 13.75)
_WEST_OFFSET_HOURS = (*range(1, 13), 2.5, 3.5, 9.5)
# A regular expression for SQL that matches only valid months and dates. A matching row need not be
# fetched for another month. Leap days are left to `parse_period_values`.
SURE_DATE = (
    "^2[0-9]{3}(-?(0[1-9]|1[0-2])|-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])"
    "|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)([ T]00:00:00Z?)?)$"
)


def parse_period_values(text: str | None) -> tuple[str | None, str | None]:
    """Return the month-first and day-first period values. They differ for dates like 1/2/2026."""
    return (
        (None, None) if text is None or len(text) > _MAX_TEXT_LENGTH else _parse_period_values(text)
    )


def has_zone(text: str) -> bool:
    """Whether it names an instant, which may have been written in a zone other than its own."""
    return "zone" in _match_date_fields(text)


def compute_zone_boundaries(period: Period) -> dict[str, Period]:
    """Map each UTC second near the boundaries of `period` that is the first or last second of a
    different month in some time zone to that month.
    """
    edges: dict[datetime, Period] = {}
    for month in (period, period.next):
        edges |= {month.start - timedelta(hours=hours): month for hours in _EAST_OFFSET_HOURS}
        edges |= {
            month.start + timedelta(hours=hours, seconds=-1): month.previous
            for hours in _WEST_OFFSET_HOURS
        }
    return {f"{moment:%Y-%m-%dT%H:%M:%S}": month for moment, month in edges.items()}


def _match_date_fields(text: str) -> dict[str, str]:
    match = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    found = match.groupdict() if match else {}
    return {name: value for name, value in found.items() if value is not None}


@lru_cache(maxsize=4096)
def _parse_period_values(text: str) -> tuple[str | None, str | None]:
    parts = _match_date_fields(text)
    if not parts:
        return None, None
    if "milliseconds" in parts:
        since_1970 = timedelta(milliseconds=int(parts["milliseconds"]))
        return (_format_period_value(datetime.fromtimestamp(0, UTC) + since_1970),) * 2
    month = _MONTHS.get(parts["name"].lower(), 0) if "name" in parts else int(parts["month"])
    if "day" not in parts:
        value = f"{parts['year']}-{month:02d}" if 1 <= month <= 12 else None
        return value, value
    day = int(parts["day"])
    value = _build_period_value(parts, month, day)
    return value, _build_period_value(parts, day, month) if "either_order" in parts else value


def _build_period_value(parts: dict[str, str], month: int, day: int) -> str | None:
    hour, minute, second = (int(parts.get(name, 0)) for name in ("hour", "minute", "second"))
    if "half" in parts:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if parts["half"].upper() == "PM" else 0)
    microsecond = int(parts.get("fraction", "")[:6].ljust(6, "0"))
    try:
        moment = datetime(int(parts["year"]), month, day, hour, minute, second, microsecond, UTC)
        offset = _parse_utc_offset(parts, moment)
    except ValueError, LookupError, OSError:
        return None
    return _format_period_value(moment if _is_at_month_boundary(moment) else moment - offset)


def _parse_utc_offset(parts: dict[str, str], local: datetime) -> timedelta:
    if "zone_name" in parts:
        return ZoneInfo(parts["zone_name"]).utcoffset(local.replace(tzinfo=None)) or timedelta()
    hours, minutes = (int(parts.get(name, 0)) for name in ("zone_hours", "zone_minutes"))
    return timedelta(hours=hours, minutes=minutes) * (-1 if parts.get("sign") == "-" else 1)


def _is_at_month_boundary(local: datetime) -> bool:
    """Whether `local` is a month's first midnight or last minute. Its offset is then ignored."""
    is_first = local == datetime(local.year, local.month, 1, tzinfo=UTC)
    return is_first or (local + timedelta(minutes=1)).month != local.month


def _format_period_value(moment: datetime) -> str | None:
    if not 2000 <= moment.year < 3000:
        return None
    formatted = moment.isoformat(timespec="microseconds").replace("+00:00", "Z")
    return formatted.removesuffix("T00:00:00.000000Z")
