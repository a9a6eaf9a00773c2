"""The interface of a warehouse client."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from enum import Enum, auto
from importlib import import_module
from typing import NamedTuple, Protocol

from pydantic import SecretStr

from billonce.model.errors import BadInput, BillonceError
from billonce.services.usage.warehouse.url import SETTING, WarehouseUrl

# A third of the billing function's time, which leaves the rest for the rows and the plan.
QUERY_SECONDS = 300


class WarehouseUnavailable(BillonceError):
    """The warehouse cannot be reached, or did not answer in time."""


class Kind(Enum):
    TEXT = auto()
    DATE = auto()
    # A timestamp without a time zone, and one with.
    LOCAL_TIME = auto()
    INSTANT = auto()
    OTHER = auto()


class Column(NamedTuple):
    name: str
    kind: Kind
    type_name: str


class Session(Protocol):
    def quote_identifier(self, column: str) -> str: ...

    def render_table_name(self, location: str) -> str:
        """The table as SQL names it."""

    def render_regex_match(self, text: str, pattern: str) -> str:
        """SQL for whether the expression `text` matches a regular expression."""

    def list_columns(self, location: str) -> list[Column]:
        """It reads no rows, and so costs nothing."""

    def query_rows(self, select: str, timeout_seconds: int) -> Iterator[Sequence[object]]:
        """Fetch one page at a time. The query is canceled after `timeout_seconds`."""


@contextmanager
def open_session(database_url: SecretStr) -> Iterator[Session]:
    """Open a session, and translate the client's exceptions to `BillonceError` subclasses."""
    url = WarehouseUrl.parse(database_url)
    try:
        module = import_module(f"{__package__}.{url.scheme}")
    except ModuleNotFoundError:
        raise BadInput(
            f"{SETTING} names {url.product}, whose client is not installed. In billonce's folder,"
            f" run `pip install '.[{url.scheme}]'` for the extra billonce[{url.scheme}]. For the"
            f" stack, run `BILLONCE_WAREHOUSE={url.scheme} sam build` and deploy again."
        ) from None
    opened: AbstractContextManager[Session] = module.connect(url)
    with opened as session:
        yield session
