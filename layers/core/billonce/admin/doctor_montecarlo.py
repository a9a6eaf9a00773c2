"""The doctor's checks of Monte Carlo."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial

from billonce.admin.doctor_checks import DoctorContext, Finding, build_skipped_finding, run_check
from billonce.billing.gate import LOOKBACK
from billonce.model.errors import BillonceError, GateUnavailable
from billonce.services.montecarlo.api import ApiSession
from billonce.services.montecarlo.monitor import MonteCarlo
from billonce.services.montecarlo.transport import GraphQL

_MAX_LISTED_ALERTS = 10
_MINUTE = timedelta(minutes=1)
# Fallback lookbacks in days, tried in order if Monte Carlo rejects the configured one.
_SHORTER_LOOKBACKS = (116, 58, 28, 7, 1)

_API_REMEDY = (
    "Check the Monte Carlo API key, the watched tables, and that there is a route to the internet."
)
_TABLE_REMEDY = (
    "Name it in BILLONCE_WATCHED_TABLES as Monte Carlo does, and keep it monitored and unmuted."
)


def run_monte_carlo_checks(context: DoctorContext) -> Iterator[Finding]:
    if context.settings.billonce_gate == "none":
        yield Finding("monte carlo", True, "The gate is off, so no incident stops billing.")
        return
    api = run_check("monte carlo", partial(_check_api_access, context), _API_REMEDY)
    yield api
    if api.ok:
        yield from _check_alert_history(context)
    for table in context.settings.billonce_watched_tables:
        name = f"watched table {table}"
        check = partial(_check_watched_table, context, table)
        yield run_check(name, check, _TABLE_REMEDY) if api.ok else build_skipped_finding(name, api)


def describe_open_alerts(context: DoctorContext) -> list[str]:
    """Return open alerts as warnings: an incident is a data fault, not a configuration error."""
    unresolved_ids: set[str] = set()
    waived_ids: set[str] = set()
    # The database checks report ledger failures.
    with suppress(BillonceError):
        unresolved_ids = context.ledger.controls.get_unresolved_alert_ids()
        waived_ids = context.ledger.controls.get_waived_alert_ids()
    try:
        monitor = context.create_monitor()
        alerts = monitor.list_alerts(context.clock() - LOOKBACK, unresolved_ids) if monitor else []
    except BillonceError as error:
        return [f"Open alerts could not be listed. {error}"]
    warnings = sorted(
        f"An open alert {'is waived' if alert.id in waived_ids else 'would halt a run'}:"
        f" {alert.title} ({alert.url or alert.id})"
        for alert in alerts
        if alert.is_open
    )
    omitted_count = len(warnings) - _MAX_LISTED_ALERTS
    return (
        [*warnings[:_MAX_LISTED_ALERTS], f"Open alerts not shown: {omitted_count:,}."]
        if omitted_count > 0
        else warnings
    )


def _check_api_access(context: DoctorContext) -> str:
    # Raises `BadInput` with the name of any missing setting.
    context.create_monitor()
    _list_alerts(context, _MINUTE)
    for monitor_id in context.settings.billonce_watched_monitors:
        _list_breaches(context, monitor=monitor_id)
    return "The API key can read alerts."


def _check_alert_history(context: DoctorContext) -> Iterator[Finding]:
    """Check the lookback. Recent alerts are readable, so a failure is likely due to age."""
    days = context.settings.billonce_alert_lookback_days
    if (refusal := _get_lookback_error(context, days)) is None:
        return
    shorter = (each for each in _SHORTER_LOOKBACKS if each < days)
    accepted = next((each for each in shorter if _get_lookback_error(context, each) is None), None)
    remedy = (
        f"Set BILLONCE_ALERT_LOOKBACK_DAYS={accepted}, which it accepts."
        " An older open alert then counts only if it has already blocked a run."
        if accepted
        else _API_REMEDY
    )
    detail = f"Monte Carlo lists recent alerts, but not those of {days} days ago. {refusal}"
    yield Finding("alert history", False, detail, remedy)


def _get_lookback_error(context: DoctorContext, days: int) -> str | None:
    try:
        _list_alerts(context, timedelta(days=days))
    except GateUnavailable as error:
        return str(error)
    return None


def _check_watched_table(context: DoctorContext, table: str) -> str:
    monitor = context.create_monitor()
    assert isinstance(monitor, MonteCarlo)
    monitor.resolve_table(table)
    _list_breaches(context, table=table.lower())
    return "It is monitored and not muted."


def _list_alerts(context: DoctorContext, age: timedelta) -> None:
    monitors = context.settings.billonce_watched_monitors
    include = {"monitorIds": monitors} if monitors else {}
    start = context.clock() - age
    next(_create_api_client(context).list_updated_alerts(start, start + _MINUTE, include), None)


def _list_breaches(context: DoctorContext, **table_or_monitor: str) -> None:
    """Test the breach query early: a run first sends it only after an alert is resolved."""
    next(
        _create_api_client(context).list_breaches(context.clock() - _MINUTE, **table_or_monitor),
        None,
    )


def _create_api_client(context: DoctorContext) -> ApiSession:
    settings = context.settings
    key_id, token = settings.mcd_default_api_id, settings.mcd_default_api_token
    assert key_id and token
    return ApiSession(GraphQL(settings.mcd_api_endpoint, key_id, token))
