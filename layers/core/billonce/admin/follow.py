"""Progress of a period's run, for callers outside the process that runs it."""

from billonce.admin.arguments import PeriodText
from billonce.admin.context import AdminContext
from billonce.ledger.lock import compute_lock_key
from billonce.model.results.runs import FollowResult, build_currency_totals

# Reads `pg_locks` instead of acquiring the lock, which could make a continuation see the period as
# busy.
_LATEST_RUN = """
    SELECT latest.id, latest.result, EXISTS (
        SELECT FROM pg_locks
        WHERE locktype = 'advisory' AND granted AND objsubid = 1
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND (classid::bigint << 32 | objid::bigint) = %(key)s)
    FROM (SELECT) AS always LEFT JOIN (
        SELECT id, result FROM billonce.runs WHERE period = %(period)s ORDER BY id DESC LIMIT 1
    ) AS latest ON true
"""


def follow(context: AdminContext, *, period: PeriodText) -> FollowResult:
    """Return the latest run and current totals of `period`. Read-only."""
    with context.ledger.database.connection() as connection, connection.cursor() as cursor:
        cursor.execute(_LATEST_RUN, {"period": str(period), "key": compute_lock_key(str(period))})
        run_id, result, running = cursor.fetchall()[0]
    totals = context.ledger.records.get_totals(period)
    return FollowResult(
        period=str(period),
        running=running,
        run_id=run_id,
        result=result,
        counts=totals.counts,
        totals=build_currency_totals(totals),
    )
