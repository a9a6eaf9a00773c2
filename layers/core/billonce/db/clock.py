"""Cross-check of a period's end against the database's clock."""

from datetime import UTC

from billonce.db.connections import Database
from billonce.model.clock import Clock, read_system_clock
from billonce.model.errors import Refused
from billonce.model.formatting import format_utc_time
from billonce.model.period import Period


class ClockSkewError(Refused):
    """A month has ended by only one of the two clocks."""


def require_clocks_agree(period: Period, database: Database, clock: Clock) -> None:
    """Raise `ClockSkewError` if `period` has ended by only one of `clock` and the database.

    The offset of an injected `clock` is also applied to the database's time, so the check always
    measures the skew between the system clock and the database's.
    """
    now = clock()
    clock_offset = now - read_system_clock()
    with database.connection() as connection, connection.cursor() as cursor:
        cursor.execute("SELECT clock_timestamp()")
        database_now = cursor.fetchall()[0][0].astimezone(UTC) + clock_offset
    if period.has_ended(now) != period.has_ended(database_now):
        behind = "the database's" if database_now < now else "this host's"
        raise ClockSkewError(
            f"{period} has not ended by {behind} clock, so it is not billed. This host's time is"
            f" {format_utc_time(now)}, and the database's is {format_utc_time(database_now)}."
            " Correct the clock that is wrong."
        )
