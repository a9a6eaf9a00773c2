"""Reads a long list in parallel, as several ranges of `created`.

The cursor is the list of unread ranges. They never overlap, and with the pages already yielded they
cover the whole list. So a read can stop after any page, and resume in another process.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import NamedTuple, Protocol

# At half a second a page, enough for the pacer to be the limit at 25 requests a second.
MAX_READERS = 16
# A range ends in a partial page, so each split can cost one request. Each full page after
# `_PAGES_BEFORE_SPLITS` adds `_SPLITS_PER_PAGE` to the split budget. So a short list is never
# split, and a paid customer's three lists cost under 0.05 requests.
_PAGES_BEFORE_SPLITS = 6
_SPLITS_PER_PAGE = 0.6
# A range that is expected to be shorter is not worth its extra request.
_MIN_PAGES_PER_RANGE = 1.5


class StripeObject(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def created(self) -> int: ...


class Range(NamedTuple):
    """Objects from the Unix time `since`, that are listed `after` an id or made by `until`."""

    since: int
    until: int | None = None
    after: str | None = None


@dataclass(frozen=True)
class Page[Item: StripeObject]:
    # Newest first.
    items: list[Item]
    has_more: bool


class RangeSplitter:
    """Decides which ranges are left after each page."""

    def __init__(self, unread: Iterable[Range], readers: int) -> None:
        self.unread = list(unread)
        self._readers = readers
        self._full_pages = self._last_pages = 0

    def record_page[Item: StripeObject](self, read: Range, page: Page[Item]) -> None:
        self.unread.remove(read)
        if page.has_more:
            self._full_pages += 1
            self.unread += self._split_remainder(read.since, page.items)
        else:
            self._last_pages += 1

    def _split_remainder(self, since: int, items: Sequence[StripeObject]) -> list[Range]:
        """Payments are bursty, so split sizes are estimated from the time span of `items`."""
        oldest = min(item.created for item in items)
        seconds_per_page = max(1, items[0].created - oldest)
        pages_left = (oldest - since) / seconds_per_page
        splits = min(self._count_allowed_splits(), int(pages_left / _MIN_PAGES_PER_RANGE) - 1)
        ranges, top = [], Range(since, after=items[-1].id)
        if splits > 0:
            # The longer a list has been, the longer it is likely to go on.
            pages = min(pages_left / (splits + 1), 2 + self._full_pages / 4)
            seconds = int(pages * seconds_per_page)
            for split in range(1, splits + 1):
                # Below `oldest`, since only the cursor can divide the objects of one second.
                until = oldest - split * seconds
                ranges.append(top._replace(since=until + 1))
                top = Range(since, until)
        return [*ranges, top]

    def _count_allowed_splits(self) -> int:
        budget = int((self._full_pages - _PAGES_BEFORE_SPLITS) * _SPLITS_PER_PAGE)
        unread_count = len(self.unread)
        return min(self._readers - 1 - unread_count, budget - self._last_pages - unread_count)


def read_ranges[Item: StripeObject](
    fetch: Callable[[Range], Page[Item]], unread: Iterable[Range], workers: int
) -> Iterator[tuple[list[Item], list[Range]]]:
    """Yield each page, possibly empty, with the ranges that remain unread after it.

    Pages come in no fixed order. With one worker or one range, the calling thread reads.
    """
    readers = min(workers, MAX_READERS)
    splitter = RangeSplitter(unread, readers)
    futures: dict[Range, Future[Page[Item]]] = {}
    with ThreadPoolExecutor(readers, thread_name_prefix="billonce-list") as pool:
        while splitter.unread:
            if not futures and 1 in (readers, len(splitter.unread)):
                read = splitter.unread[0]
                page = fetch(read)
            else:
                # At most one pending page per range, which bounds memory if the caller is slow.
                for each in splitter.unread[:readers]:
                    futures[each] = futures.get(each) or pool.submit(fetch, each)
                wait(futures.values(), return_when=FIRST_COMPLETED)
                read = next(each for each, reply in futures.items() if reply.done())
                page = futures.pop(read).result()
            splitter.record_page(read, page)
            yield page.items, list(splitter.unread)


def read_since[Item: StripeObject](
    fetch: Callable[[Range], Page[Item]], since: int, workers: int
) -> Iterator[Item]:
    """Each object once, in no fixed order."""
    for items, _ in read_ranges(fetch, [Range(since)], workers):
        yield from items
