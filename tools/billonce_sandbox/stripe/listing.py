"""Collections indexed by id and creation time, so that pagination does not scan every object."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from operator import attrgetter

from billonce_sandbox.stripe.after_payment.objects import CreditNote, Event, Refund
from billonce_sandbox.stripe.invoices.objects import Invoice, InvoicePayment
from billonce_sandbox.stripe.methods import SetupIntent
from billonce_sandbox.stripe.objects import Charge, Dispute, Intent
from billonce_sandbox.stripe.wire import Json, build_not_found_error

_created = attrgetter("created")


class Collection[
    Item: (Charge, CreditNote, Dispute, Event, Intent, Invoice, InvoicePayment, Refund, SetupIntent)
]:
    """`filters` maps each of the list's filter parameters to the attribute that it matches."""

    def __init__(self, kind: str, **filters: str) -> None:
        self.kind = kind
        self._filters = filters
        self._by_id: dict[str, Item] = {}
        self._serials: dict[str, int] = {}
        self._oldest_first: list[Item] = []
        self._groups: dict[str, dict[str, list[Item]]] = {name: {} for name in filters}

    def __iter__(self) -> Iterator[Item]:
        return iter(self._oldest_first)

    def find(self, object_id: str) -> Item | None:
        return self._by_id.get(object_id)

    def get(self, object_id: str, param: str = "id") -> Item:
        if object_id not in self._by_id:
            raise build_not_found_error(self.kind, object_id, param)
        return self._by_id[object_id]

    def add(self, item: Item) -> Item:
        self._serials[item.id] = len(self._serials)
        self._by_id[item.id] = item
        self._insert_sorted(self._oldest_first, item)
        for name in self._filters:
            self._add_to_index(name, item)
        return item

    def update_indexed_field(self, item: Item, name: str, value: str) -> None:
        """Set the attribute of the filter `name` to `value`, and reindex `item`."""
        if old := getattr(item, self._filters[name]):
            self._delete_sorted(self._groups[name][old], item)
        setattr(item, self._filters[name], value)
        self._add_to_index(name, item)

    def remove(self, item: Item) -> None:
        del self._by_id[item.id]
        self._delete_sorted(self._oldest_first, item)
        for name, attribute in self._filters.items():
            if value := getattr(item, attribute):
                self._delete_sorted(self._groups[name][value], item)

    def get_page(self, params: Json) -> tuple[list[Item], bool]:
        """Return `(items, has_more)`, newest first."""
        items = self._apply_filters(params)
        start, end = self._find_created_range(items, params.get("created", {}))
        limit = params.get("limit", 10)
        if cursor := params.get("starting_after"):
            position = self._get_sort_key(self.get(cursor, "starting_after"))
            end = min(end, bisect_left(items, position, key=self._get_sort_key))
        elif cursor := params.get("ending_before"):
            position = self._get_sort_key(self.get(cursor, "ending_before"))
            start = max(start, bisect_right(items, position, key=self._get_sort_key))
            return items[start : min(end, start + limit)][::-1], end - start > limit
        return items[max(start, end - limit) : end][::-1], end - start > limit

    def get_page_matching_any(
        self, name: str, values: list[str], params: Json
    ) -> tuple[list[Item], bool]:
        """Return a page of the items whose filter `name` matches any of `values`."""
        pages = [self.get_page({**params, name: value}) for value in set(values)]
        items = sorted((item for page, _ in pages for item in page), key=self._get_sort_key)[::-1]
        limit = params.get("limit", 10)
        has_more = len(items) > limit or any(more for _, more in pages)
        return items[-limit:] if "ending_before" in params else items[:limit], has_more

    def filter_by(self, name: str, value: str) -> list[Item]:
        """Oldest first."""
        return self._apply_filters({name: value})

    def _apply_filters(self, params: Json) -> list[Item]:
        names = [name for name in self._filters if name in params]
        if not names:
            return self._oldest_first
        items = self._groups[names[0]].get(params[names[0]], [])
        for name in names[1:]:
            items = [item for item in items if getattr(item, self._filters[name]) == params[name]]
        return items

    def _find_created_range(self, items: list[Item], bounds: dict[str, int]) -> tuple[int, int]:
        start, end = 0, len(items)
        for name, timestamp in bounds.items():
            bisect = bisect_left if name in ("gte", "lt") else bisect_right
            index = bisect(items, timestamp, key=_created)
            if name in ("gt", "gte"):
                start = max(start, index)
            else:
                end = min(end, index)
        return start, end

    def _get_sort_key(self, item: Item) -> tuple[int, int]:
        return item.created, self._serials[item.id]

    def _add_to_index(self, name: str, item: Item) -> None:
        if value := getattr(item, self._filters[name]):
            self._insert_sorted(self._groups[name].setdefault(value, []), item)

    def _insert_sorted(self, items: list[Item], item: Item) -> None:
        if not items or self._get_sort_key(items[-1]) < self._get_sort_key(item):
            items.append(item)
        else:  # It changed groups, or a test set the clock back.
            insort(items, item, key=self._get_sort_key)

    def _delete_sorted(self, items: list[Item], item: Item) -> None:
        del items[bisect_left(items, self._get_sort_key(item), key=self._get_sort_key)]


def paginate_documents(kind: str, documents: list[Json], params: Json) -> tuple[list[Json], bool]:
    """Return `(page, has_more)` for a short, sorted list of `documents`."""
    ids, limit = [document["id"] for document in documents], params.get("limit", 10)
    for name in ("starting_after", "ending_before"):
        if name in params and params[name] not in ids:
            raise build_not_found_error(kind, params[name], name)
    if cursor := params.get("ending_before"):
        before = documents[: ids.index(cursor)]
        return before[-limit:], len(before) > limit
    if cursor := params.get("starting_after"):
        documents = documents[ids.index(cursor) + 1 :]
    return documents[:limit], len(documents) > limit
