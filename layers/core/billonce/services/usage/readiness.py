"""The user's readiness query, which returns the source's load watermark."""

from datetime import UTC, date, datetime, timedelta

import psycopg2
from psycopg2.extensions import cursor as TupleCursor
from pydantic import SecretStr

from billonce.db import Connection
from billonce.model.errors import BadInput, BillonceError
from billonce.model.period import Period
from billonce.services.usage.read_only import format_error_cause, open_read_only
from billonce.services.usage.warehouse.session import open_session
from billonce.services.usage.warehouse.url import get_warehouse_scheme

_TIMEOUT_SECONDS = 60
_TIMEOUT = f"{_TIMEOUT_SECONDS}s"


def query_watermark(ledger: Connection, database_url: SecretStr | None, query: str) -> date | None:
    """A date or a timestamp in UTC. None if nothing is loaded."""
    # As a subquery, it can only be one statement that reads.
    statement = f"SELECT * FROM (\n{query.strip().rstrip(';')}\n) AS readiness LIMIT 2"
    if database_url and get_warehouse_scheme(database_url):
        rows = _query_warehouse(database_url, statement)
    else:
        rows = _query_postgres(ledger, database_url, statement)
    if rows in ([], [(None,)]):
        return None
    value = rows[0][0] if len(rows) == 1 and len(rows[0]) == 1 else None
    # The driver reads 'infinity' as the year 9999.
    if not isinstance(value, date) or value.year == date.max.year:
        raise BadInput("The readiness query must return one row with one date or timestamp.")
    if isinstance(value, datetime):
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    return value


def _query_postgres(
    ledger: Connection, database_url: SecretStr | None, statement: str
) -> list[tuple[object, ...]]:
    with open_read_only(ledger, database_url) as reader:
        cursor = reader.cursor(cursor_factory=TupleCursor)
        cursor.execute("SET LOCAL statement_timeout = %s; SET LOCAL TimeZone = 'UTC'", [_TIMEOUT])
        try:
            cursor.execute(statement)
            return cursor.fetchall()
        except (psycopg2.DatabaseError, ValueError) as error:
            if reader.closed:
                raise
            raise BadInput(f"The readiness query failed: {format_error_cause(error)}.") from None


def _query_warehouse(database_url: SecretStr, statement: str) -> list[tuple[object, ...]]:
    # Neither has a read-only session, and BigQuery would run a script.
    if ";" in statement:
        raise BadInput("The readiness query must be one statement, with no semicolon inside it.")
    try:
        with open_session(database_url) as session:
            return [tuple(row) for row in session.query_rows(statement, _TIMEOUT_SECONDS)]
    except BillonceError as error:
        raise BadInput(f"The readiness query failed. {error}") from None


def get_wait_reason(watermark: date | None, period: Period) -> str | None:
    if watermark is None:
        return "The readiness query says that no usage is loaded yet."
    # A date stands for its whole day.
    needed = (
        period.end if isinstance(watermark, datetime) else period.end.date() - timedelta(days=1)
    )
    if watermark >= needed:
        return None
    return f"Usage is loaded through {watermark}, and {period} needs it through {needed}."
