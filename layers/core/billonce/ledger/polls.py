"""The Stripe polling cursor, and the queue of changed objects to fetch again."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.model.period import Period

_sql = load_ledger_queries("polls")
_PAGE_SIZE = 200
# The number of consecutive failures after which an operator is notified.
_FAILURE_THRESHOLD = 3


@dataclass(frozen=True)
class PollCursor:
    # High-water mark: every earlier change has been recorded.
    mark: datetime | None
    # For a poll in progress: its start time, and the last id read from each list.
    # The id is `None` for an exhausted list.
    reading_began_at: datetime | None
    positions: Mapping[str, str | None]
    failures: int
    failure: str | None
    # The first month that was opened, and the last that began collecting.
    first_period: Period
    last_period: Period

    @property
    def lasting_failure(self) -> str | None:
        return self.failure if self.failures >= _FAILURE_THRESHOLD else None


@dataclass(frozen=True)
class ChangedObject:
    object_id: str
    # The period and customer id of each affected bill.
    bills: list[tuple[Period, str]]


class Polls(Repository):
    def get_cursor(self) -> PollCursor | None:
        """`None` until a month has begun collecting."""
        saved = self._run_query(_sql.get_cursor)._asdict()
        if saved["last_period"] is None:
            return None
        months = {name: Period.parse(saved[name]) for name in ("first_period", "last_period")}
        return PollCursor(**saved | months)

    def get_any_charge_id(self) -> str | None:
        charge_id: str | None = self._run_query(_sql.get_any_charge_id)
        return charge_id

    def begin_poll(self) -> None:
        self._run_query(_sql.begin_poll)

    def add_page(
        self,
        listing: str,
        after: str | None,
        object_ids: Sequence[str] = (),
        reversed_ids: Sequence[str] = (),
    ) -> None:
        ids = {"object_ids": list(object_ids), "reversed_ids": list(reversed_ids)}
        self._run_query(_sql.add_page, listing=listing, after=after, **ids)

    def add_all_unpaid(self) -> None:
        self._run_query(_sql.add_all_unpaid)

    def iter_change_pages(self) -> Iterator[list[ChangedObject]]:
        after = ""
        while rows := self._run_query(_sql.list_changed_bills, after=after, limit=_PAGE_SIZE):
            page: dict[str, ChangedObject] = {}
            for object_id, period, customer_id in rows:
                change = page.setdefault(object_id, ChangedObject(object_id, []))
                if period:
                    change.bills.append((Period.parse(period), customer_id))
            yield list(page.values())
            after = rows[-1].object_id

    def delete_changes(
        self, object_ids: Sequence[str], *, reversals_recorded: bool = False
    ) -> None:
        recorded = list(object_ids) if reversals_recorded else []
        self._run_query(_sql.delete_changes, object_ids=list(object_ids), recorded=recorded)

    def finish_poll(self, failure: str | None = None) -> None:
        self._run_query(_sql.finish_poll, failure=failure)

    def record_failure(self, failure: str) -> None:
        self._run_query(_sql.record_failure, failure=failure)
