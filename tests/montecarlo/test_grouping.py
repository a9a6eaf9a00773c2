"""A table monitor adds a breach to a recent alert, even to one that is resolved."""

from datetime import UTC, datetime
from types import SimpleNamespace
from uuid import uuid4

import pytest

from billonce.model.errors import GateUnavailable
from billonce.services.montecarlo import queries
from billonce.services.montecarlo.monitor import MonteCarlo, WatchConfig

SINCE = datetime(2026, 11, 1, tzinfo=UTC)
TABLE = "analytics:billing.usage_events_daily"
NEIGHBOUR = "analytics:billing.refunds"


def get_alert_states(monitor, remembered=()):
    return {alert.id: alert.is_open for alert in monitor.list_alerts(SINCE, remembered)}


@pytest.fixture
def resolved(mc, clock):
    """An alert that opened two hours ago, and was resolved one hour ago."""
    mc.add_table(NEIGHBOUR)
    alert_id = mc.record_breach()
    clock.advance(hours=1)
    mc.resolve_alert(alert_id)
    clock.advance(hours=1)
    return alert_id


def test_the_simulator_groups_a_schemas_breaches_for_five_hours(mc, resolved, clock):
    assert (
        mc.record_breach()
        == mc.record_breach(NEIGHBOUR)
        == resolved
        != mc.record_breach("analytics:web.clicks")
    )
    alert = mc.execute(queries.ALERT_BY_ID, {"id": resolved})["data"]["getAlert"]
    assert alert["status"] == "FIXED"
    clock.advance(hours=3)
    assert mc.record_breach() != resolved


def test_a_breach_after_the_resolution_counts_until_the_status_is_set_again(
    mc, watching, resolved, clock
):
    monitor = watching()
    assert get_alert_states(monitor) == {}
    mc.record_breach()
    (alert,) = monitor.list_alerts(SINCE, ())
    assert (alert.id, alert.is_open) == (resolved, True)
    assert "after it was resolved" in alert.title
    clock.advance(days=3)
    mc.add_comment(resolved)
    assert get_alert_states(monitor) == get_alert_states(watching()) == {resolved: True}
    mc.resolve_alert(resolved, "EXPECTED")
    assert get_alert_states(monitor, [resolved]) == {resolved: False}


def test_breaches_before_the_resolution_do_not_count(mc, watching, clock):
    alert_id = mc.record_breach()
    clock.advance(hours=1)
    mc.record_breach()
    clock.advance(minutes=1)
    mc.resolve_alert(alert_id)
    clock.advance(minutes=1)
    mc.add_comment(alert_id)
    monitor = watching()
    assert get_alert_states(monitor) == get_alert_states(monitor) == {}
    assert mc.requests.count("Timeline") == 1
    mc.record_breach()
    assert get_alert_states(monitor) == {alert_id: True}


def test_a_later_breach_of_an_unwatched_table_does_not_count(mc, watching, resolved):
    mc.record_breach(NEIGHBOUR)
    assert get_alert_states(watching()) == {}
    assert get_alert_states(watching([NEIGHBOUR.upper()])) == {resolved: True}


def test_a_watched_monitors_later_breach_counts(mc, watching, resolved):
    monitor_id = str(uuid4())
    mc.record_breach(monitor_id=monitor_id)
    assert get_alert_states(watching([], monitor_ids=[monitor_id])) == {resolved: True}


def test_an_ignored_alert_stays_ignored(mc, watching, resolved):
    mc.record_breach()
    assert get_alert_states(watching(ignored_types=["anomalies"])) == {}


def test_an_alert_that_a_person_merged_into_a_resolved_one_is_resolved(mc, watching, resolved):
    duplicate = mc.open_alert()
    mc.merge_alert(duplicate, into=resolved)
    assert get_alert_states(watching(), [duplicate]) == {duplicate: False}


def test_one_that_has_blocked_does_not_age_out(mc, watching, resolved, clock):
    mc.record_breach()
    clock.advance(days=400)
    assert get_alert_states(watching(), [resolved]) == {resolved: True}


def test_the_other_grouping_opens_a_new_alert(mc, watching, resolved):
    mc.groups_into_open_alerts_only = True
    alert_id = mc.record_breach()
    assert alert_id != resolved
    assert get_alert_states(watching()) == {alert_id: True}


def test_many_resolved_alerts_cost_no_request_each(mc, watching, clock):
    for _ in range(40):
        mc.resolve_alert(mc.record_breach())
        clock.advance(hours=6)
    assert get_alert_states(watching()) == {}
    assert mc.requests == ["FindTable", "AlertsInWindow", "Breaches"]


def create_client_with_timeline(mc, clock, answer):
    def execute(query, variables):
        return answer if query == queries.TIMELINE else mc.execute(query, variables)

    return MonteCarlo(SimpleNamespace(execute=execute), WatchConfig([TABLE]), clock)


def test_a_resolution_that_is_not_in_the_timeline_is_believed(mc, resolved, clock):
    mc.record_breach()
    page = {"edges": [], "pageInfo": {"hasNextPage": False, "endCursor": None}}
    assert (
        get_alert_states(create_client_with_timeline(mc, clock, {"data": {"getEvents": page}}))
        == {}
    )


def test_a_timeline_that_cannot_be_read_shuts_the_gate(mc, resolved, clock):
    mc.record_breach()
    with pytest.raises(GateUnavailable, match="Forbidden"):
        get_alert_states(
            create_client_with_timeline(mc, clock, {"errors": [{"message": "Forbidden"}]})
        )
