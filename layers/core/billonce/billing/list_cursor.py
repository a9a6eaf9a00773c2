"""A catch-up's cursor in one Stripe list, and its serialization."""

from collections.abc import Mapping, Sequence
from typing import Any

from billonce.services.stripe.lists import Range, StripeObject


class ListCursor:
    """Times are Unix times. Nothing from before `start` is read."""

    def __init__(self, stored: Mapping[str, Any], start: int, overlap_seconds: int) -> None:
        self._start = start
        self._overlap_seconds = overlap_seconds
        # High-water mark: all earlier objects were read. It advances to `_newest` when a scan ends.
        self._mark: int = stored.get("mark", start)
        self._newest: int = stored.get("newest", self._mark)
        self._witness: str | None = stored.get("witness")
        self._unread = [Range(*each) for each in stored.get("unread", ())]
        if "after" in stored:
            # Earlier versions kept one cursor.
            self._unread = [self._build_range_from_mark(stored["after"])]

    @property
    def is_mid_reading(self) -> bool:
        return bool(self._unread)

    def get_unread_ranges(self) -> list[Range]:
        return self._unread or [self._build_range_from_mark()]

    def record_page(self, page: Sequence[StripeObject], unread: list[Range]) -> None:
        self._newest = max(self._newest, *(item.created for item in page))
        self._witness = page[0].id
        self._unread = unread

    def finish_scan(self) -> None:
        self._mark, self._unread = self._newest, []

    def as_stored(self) -> dict[str, object]:
        if not self._unread:
            return {"mark": self._newest, "witness": self._witness}
        return {
            "mark": self._mark,
            "newest": self._newest,
            "unread": self._unread,
            "witness": self._witness,
        }

    def _build_range_from_mark(self, after: str | None = None) -> Range:
        return Range(max(self._start, self._mark - self._overlap_seconds), after=after)
