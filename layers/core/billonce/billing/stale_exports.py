"""An export that predates the fix of an incident still contains the incorrect data."""

from datetime import datetime

from billonce.billing.context import Billing
from billonce.billing.gate import LOOKBACK
from billonce.model.errors import GateUnavailable
from billonce.model.formatting import format_utc_time
from billonce.model.period import Period
from billonce.model.result import Cause, RunStoppedError
from billonce.services.usage import UsageSource
from billonce.services.usage.staging import UNKNOWN_WRITE_TIME


def require_fresh_export(billing: Billing, usage: UsageSource, period: Period) -> None:
    """Raise `RunStoppedError` if a file of `usage` is stale. Call it outside any transaction."""
    write_times = usage.list_write_times(period)
    if not write_times:
        return
    # A monitor detects bad data after a delay, so an alert that blocked this period also applies
    # to files that were written before the alert was created.
    resolution = billing.ledger.controls.get_last_resolved_alert(period)
    if resolution and min(write_times) < resolution[1]:
        raise _build_stop(min(write_times), *resolution)
    # A file that was written before the period began contains none of its usage.
    intervals = [(time, time) for time in sorted(write_times) if time >= period.start]
    if UNKNOWN_WRITE_TIME in write_times:
        intervals = [(period.end, billing.ledger.clock())]
    if intervals:
        _require_no_overlapping_incident(billing, intervals)


def _require_no_overlapping_incident(
    billing: Billing, intervals: list[tuple[datetime, datetime]]
) -> None:
    """`intervals` has the earliest and latest possible write time of each file, sorted."""
    ledger, monitor = billing.ledger, billing.new_monitor()
    if monitor is None:
        return
    fixed_after = max(intervals[0][0], ledger.clock() - LOOKBACK)
    try:
        incidents = monitor.list_fixed_incidents(fixed_after, created_by=intervals[-1][1])
    except GateUnavailable as error:
        raise RunStoppedError(Cause.GATE_UNAVAILABLE, str(error)) from error
    for incident in sorted(incidents, key=lambda each: (each.fixed_at, each.alert_id)):
        if ledger.controls.is_waived_at(incident.alert_id, incident.fixed_at):
            continue
        for earliest, latest in intervals:
            if incident.created_at <= latest and earliest < incident.fixed_at:
                raise _build_stop(earliest, incident.alert_id, incident.fixed_at)


def _build_stop(written_at: datetime, alert_id: str, resolved_at: datetime) -> RunStoppedError:
    return RunStoppedError(
        Cause.STALE_EXPORT,
        f"The usage was exported at {format_utc_time(written_at)}, before incident {alert_id}"
        f" was resolved at {format_utc_time(resolved_at)}, so it still holds the bad data.",
    )
