"""A billing period: one calendar month in UTC."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from billonce.model.errors import BadInput


@dataclass(frozen=True, order=True)
class Period:
    year: int
    month: int

    @classmethod
    def parse(cls, text: str) -> Period:
        match = re.fullmatch(r"(2[0-9]{3})-(0[1-9]|1[0-2])", text)
        if not match:
            raise BadInput(f"{text[:40]!r} is not a period: write it as YYYY-MM, such as 2026-11.")
        return cls(int(match[1]), int(match[2]))

    @classmethod
    def from_datetime(cls, timestamp: datetime) -> Period:
        in_utc = timestamp.astimezone(UTC)
        return cls(in_utc.year, in_utc.month)

    @property
    def previous(self) -> Period:
        return Period(self.year - 1, 12) if self.month == 1 else Period(self.year, self.month - 1)

    @property
    def next(self) -> Period:
        return Period(self.year + 1, 1) if self.month == 12 else Period(self.year, self.month + 1)

    @property
    def start(self) -> datetime:
        return datetime(self.year, self.month, 1, tzinfo=UTC)

    @property
    def end(self) -> datetime:
        """The first moment that is no longer in the period."""
        return self.next.start

    @property
    def days(self) -> int:
        return (self.end - self.start).days

    def has_ended(self, now: datetime) -> bool:
        return now >= self.end

    def __str__(self) -> str:
        return f"{self.year:04d}-{self.month:02d}"
