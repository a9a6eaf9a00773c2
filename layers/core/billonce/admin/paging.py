"""Pagination helpers. A Lambda response is limited to 6 MB."""

import json
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, StrictInt

from billonce.model.results.base import Result

Page = Annotated[StrictInt, Field(ge=1, le=10**9)]
PAGE_SIZE = 100
# Half of Lambda's response size limit.
_PAGE_BYTES = 3_000_000


def get_page_bounds(page: int) -> dict[str, int]:
    """Return `offset` and `limit` for `page`, with one extra row to detect a next page."""
    return {"offset": (page - 1) * PAGE_SIZE, "limit": PAGE_SIZE + 1}


def split_page[Row](rows: Sequence[Row], page: int) -> tuple[list[Row], int | None]:
    """Return the rows of `page`, and the next page number or `None`."""
    return list(rows[:PAGE_SIZE]), page + 1 if len(rows) > PAGE_SIZE else None


def truncate_to_payload_limit[TypedRow: Result](rows: Sequence[TypedRow]) -> list[TypedRow]:
    """Return the leading `rows`, ending with the first that takes the size past `_PAGE_BYTES`."""
    page_rows, byte_count = [], 0
    for row in rows:
        page_rows.append(row)
        byte_count += len(json.dumps(row.as_dict()))
        if byte_count > _PAGE_BYTES:
            break
    return page_rows
