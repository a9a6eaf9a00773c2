"""Read-only access to the database that holds the usage."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from pydantic import SecretStr

from billonce.db import Connection, connect, translate_database_errors
from billonce.model.errors import DatabaseUnavailable
from billonce.services.usage.values import make_printable


def format_error_cause(error: BaseException) -> str:
    return make_printable(str(error).strip().partition("\n")[0].rstrip("."))


@contextmanager
def open_read_only(ledger: Connection, database_url: SecretStr | None) -> Iterator[Connection]:
    """Connect read-only to `database_url` if set. Else use `ledger`, and roll back afterwards."""
    if database_url is None:
        with _open_read_only_savepoint(ledger):
            yield ledger
        return
    try:
        with translate_database_errors(), closing(connect(database_url)) as remote:
            remote.set_session(readonly=True, autocommit=False)
            yield remote
    except DatabaseUnavailable as error:
        raise DatabaseUnavailable(f"BILLONCE_USAGE_DATABASE_URL: {error}") from None


@contextmanager
def _open_read_only_savepoint(connection: Connection) -> Iterator[None]:
    with ExitStack() as stack:
        if connection.autocommit:
            connection.autocommit = False
            stack.callback(_resume_autocommit, connection)
            stack.enter_context(connection)
        cursor = stack.enter_context(connection.cursor())
        cursor.execute("SAVEPOINT usage_read; SET LOCAL transaction_read_only = on")
        try:
            yield
        finally:
            if not connection.closed:
                cursor.execute("ROLLBACK TO usage_read; RELEASE usage_read")


def _resume_autocommit(connection: Connection) -> None:
    if not connection.closed:
        connection.autocommit = True
