"""Fixed-size, thread-safe Postgres connection pool."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import LifoQueue
from types import GeneratorType
from typing import Any, Self

import psycopg2
from psycopg2 import errors
from psycopg2.extensions import connection as Connection
from psycopg2.extras import NamedTupleCursor
from pydantic import SecretStr
from tenacity import Retrying, retry_if_exception_message, stop_after_delay, wait_fixed

from billonce.db.addresses import parse_address
from billonce.db.trust import get_tls_options
from billonce.model.errors import BillonceError, DatabaseUnavailable

__all__ = ["Connection", "Database", "connect", "translate_database_errors"]

# TCP keepalives detect a dead peer within about a minute.
_SOCKET_OPTIONS: dict[str, Any] = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,
}
# A frozen Lambda must not hold a transaction's locks indefinitely.
_SET_IDLE_TRANSACTION_TIMEOUT = "SET LOCAL idle_in_transaction_session_timeout = '120s'"
# A paused Aurora leaves a connection unanswered while it resumes, usually for about 15 seconds.
_STARTUP_ERROR_PATTERN = (
    "timeout expired|the database system is starting up|not yet accepting connections"
)
_CONNECTION_LIMIT_PATTERN = (
    "too many (clients|connections)|remaining connection slots|max clients reached"
)
CONNECT_RETRY_TIMEOUT_SECONDS = 45.0


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


@contextmanager
def translate_database_errors() -> Iterator[None]:
    """Translate operator-fixable psycopg2 errors into one-line `BillonceError`s."""
    try:
        yield
    except (psycopg2.OperationalError, psycopg2.InterfaceError) as error:
        raise DatabaseUnavailable(f"The database failed: {_get_first_line(error)}") from error
    except (errors.InsufficientPrivilege, errors.ReadOnlySqlTransaction) as error:
        raise BillonceError(f"The database refused: {_get_first_line(error)}") from error
    except psycopg2.DatabaseError as error:
        # Without `pgcode`, the error is the driver's: the socket failed mid-response.
        if error.pgcode is not None or type(error) is not psycopg2.DatabaseError:
            raise
        raise DatabaseUnavailable(f"The database failed: {_get_first_line(error)}") from error


def connect(url: SecretStr) -> Connection:
    """One connection in autocommit mode, whose rows are named tuples."""
    tls_options: dict[str, Any] = get_tls_options(parse_address(url))
    try:
        connection: Connection = psycopg2.connect(
            url.get_secret_value(),
            cursor_factory=NamedTupleCursor,
            fallback_application_name="billonce",
            client_encoding="utf8",
            **_SOCKET_OPTIONS,
            **tls_options,
        )
    except psycopg2.OperationalError as error:
        cause = _get_first_line(error)
        if "sslmode" in tls_options:
            cause += f" (sslmode is not set, so it is {tls_options['sslmode']})"
        raise DatabaseUnavailable(f"Cannot reach the database: {cause}") from None
    connection.autocommit = True
    return connection


def _connect_with_retry(url: SecretStr, retry_pattern: str) -> Connection:
    """Connect, retrying errors whose message matches `retry_pattern`."""
    return Retrying(
        retry=retry_if_exception_message(match=f".*({retry_pattern})"),
        stop=stop_after_delay(CONNECT_RETRY_TIMEOUT_SECONDS),
        wait=wait_fixed(0.25),
        reraise=True,
    )(connect, url)


class Database:
    """Connection pool. A thread blocks until a connection is free.

    By default all `size` connections are opened eagerly and never replaced: a new connection could
    reach a restored backup, where a run must not continue without a new catch-up. With `reconnect`,
    connections are opened lazily and reopened after a failure.

    The first connection retries while the server is starting. With `urgent`, it also retries while
    the server is at its connection limit.
    """

    def __init__(
        self, url: SecretStr, *, size: int = 1, reconnect: bool = False, urgent: bool = False
    ) -> None:
        self._url = url
        self._retry_pattern: str | None = (
            f"{_STARTUP_ERROR_PATTERN}|{_CONNECTION_LIMIT_PATTERN}"
            if urgent
            else _STARTUP_ERROR_PATTERN
        )
        self._reconnect = reconnect
        self._idle: LifoQueue[Connection | None] = LifoQueue()
        try:
            for _ in range(size):
                self._idle.put(None if reconnect else self._connect())
        except BillonceError:
            self.close()
            raise

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Check out a connection in autocommit mode."""
        pooled = self._idle.get()
        try:
            if pooled is None or (pooled.closed and self._reconnect):
                pooled = self._connect()
            with translate_database_errors():
                yield pooled
        finally:
            self._idle.put(pooled)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Check out a connection in a transaction. Commit on exit, or roll back on an exception."""
        with self.connection() as connection:
            connection.autocommit = False
            try:
                with connection:
                    connection.cursor().execute(_SET_IDLE_TRANSACTION_TIMEOUT)
                    yield connection
            finally:
                if not connection.closed:
                    connection.autocommit = True

    def run(self, query: Callable[..., Any], /, **parameters: object) -> Any:
        """Run one named query and commit it. Several rows come back as a list."""
        with self.connection() as connection:
            result = query(connection, **parameters)
            return list(result) if isinstance(result, GeneratorType) else result

    def close(self) -> None:
        for connection in list(self._idle.queue):
            if connection is not None:
                connection.close()

    def _connect(self) -> Connection:
        retry_pattern, self._retry_pattern = self._retry_pattern, None
        return (
            _connect_with_retry(self._url, retry_pattern) if retry_pattern else connect(self._url)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
