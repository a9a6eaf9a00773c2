from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from billonce.model.errors import GateUnavailable

SINCE = datetime(2026, 11, 1, tzinfo=UTC)
TABLE = "analytics:billing.usage_events_daily"
OTHER_TABLE = "analytics:web.clicks"


def get_alert_states(monitor, remembered=(), since=SINCE):
    return {alert.id: alert.is_open for alert in monitor.list_alerts(since, remembered)}


def test_only_alerts_on_watched_tables_count(mc, watching, clock):
    mc.open_alert(OTHER_TABLE)
    alert_id = mc.open_alert(title="Rows\ndoubled\x1b")
    (alert,) = watching([TABLE.upper()]).list_alerts(SINCE, ())
    assert (alert.id, alert.title, alert.updated_at) == (alert_id, "Rows doubled", clock())
    assert alert.is_open
    assert alert.url.endswith(alert_id)


def test_only_the_four_resolved_statuses_close_an_alert(mc, watching):
    alert_id, monitor = mc.open_alert(), watching()
    for status in (None, "ACKNOWLEDGED", "WORK_IN_PROGRESS"):
        mc.set_status(alert_id, status)
        assert get_alert_states(monitor) == {alert_id: True}
    for status in ("FIXED", "EXPECTED", "NO_ACTION_NEEDED", "FALSE_POSITIVE"):
        mc.resolve_alert(alert_id, status)
        assert get_alert_states(monitor) == {}
        assert get_alert_states(monitor, [alert_id]) == {alert_id: False}


def test_an_open_alert_is_found_behind_pages_of_resolved_ones(mc, watching):
    alert_id = mc.open_alert()
    for _ in range(250):
        mc.resolve_alert(mc.open_alert())
    assert get_alert_states(watching()) == {alert_id: True}
    assert mc.requests.count("AlertsInWindow") == 3


def test_the_windows_leave_no_gap(mc, watching, clock):
    mc.open_alert()
    clock.advance(seconds=1)
    since, opened = clock(), []
    for _ in range(200):
        opened.append(mc.open_alert())
        clock.advance(days=1)
    assert get_alert_states(watching(), since=since) == dict.fromkeys(opened, True)


def test_an_alert_from_a_clock_that_runs_ahead_counts(mc, watching, clock):
    clock.advance(minutes=5)
    alert_id = mc.open_alert()
    clock.advance(minutes=-5)
    assert get_alert_states(watching()) == {alert_id: True}


def test_an_hour_of_checks_costs_little_more_than_a_request_each(mc, watching, clock):
    monitor, since = watching(), clock() - timedelta(days=200)
    for _ in range(240):
        assert monitor.list_alerts(since, ()) == []
        clock.advance(seconds=15)
    assert mc.requests.count("AlertsInWindow") == 4 + 239
    assert mc.requests.count("FindTable") == 12


def test_old_open_alerts_are_followed_in_one_request_until_resolved(mc, watching, clock):
    first, second = mc.open_alert(), mc.open_alert()
    clock.advance(days=100)
    monitor = watching()
    get_alert_states(monitor)
    mc.requests.clear()
    assert get_alert_states(monitor) == {first: True, second: True}
    assert mc.requests == ["AlertsInWindow", "AlertsByIds"]
    mc.resolve_alert(first)
    assert get_alert_states(monitor) == {second: True}
    mc.set_status(first, "ACKNOWLEDGED")
    assert get_alert_states(monitor) == {first: True, second: True}


def test_an_earlier_start_is_read_afresh(mc, watching, clock):
    alert_id = mc.open_alert()
    clock.advance(days=100)
    monitor = watching()
    assert get_alert_states(monitor, since=clock()) == {}
    assert get_alert_states(monitor) == {alert_id: True}


def test_an_alert_from_during_an_outage_is_not_missed(mc, watching, clock):
    monitor = watching()
    get_alert_states(monitor)
    alert_id, mc.failure = mc.open_alert(), "partial"
    clock.advance(days=3)
    with pytest.raises(GateUnavailable):
        get_alert_states(monitor)
    mc.failure = None
    assert get_alert_states(monitor) == {alert_id: True}


def test_a_remembered_alert_does_not_age_out(mc, watching, clock):
    alert_id = mc.open_alert()
    clock.advance(days=400)
    assert get_alert_states(watching(), [alert_id], since=clock()) == {alert_id: True}


def test_a_merged_alert_follows_the_one_it_went_into(mc, watching, clock):
    first, second, last = mc.open_alert(), mc.open_alert(), mc.open_alert(OTHER_TABLE)
    mc.merge_alert(first, into=second)
    mc.merge_alert(second, into=last)
    assert get_alert_states(watching(), [first]) == {first: True, last: True}
    clock.advance(hours=1)
    mc.resolve_alert(last)
    (alert,) = watching().list_alerts(SINCE, [first])
    assert (alert.id, alert.is_open, alert.updated_at) == (first, False, clock())


def test_an_alert_that_cannot_be_found_stays_open(mc, watching):
    deleted, one, other = mc.open_alert(), mc.open_alert(), mc.open_alert()
    mc.delete_alert(deleted)
    mc.merge_alert(one, into=other)
    mc.merge_alert(other, into=one)
    alerts = watching().list_alerts(SINCE, [deleted, one, "not-a-uuid"])
    assert {alert.id for alert in alerts} == {deleted, one, "not-a-uuid"}
    assert all(alert.is_open and "no longer be found" in alert.title for alert in alerts)


def test_alerts_are_ignored_by_type_or_priority(mc, watching):
    schema, minor = mc.open_alert(type="SCHEMA_CHANGES"), mc.open_alert(priority="P5")
    major, unranked = mc.open_alert(priority="P1"), mc.open_alert()
    monitor = watching(ignored_types=["schema_changes"], ignored_priorities=["p5"])
    assert get_alert_states(monitor) == {major: True, unranked: True}
    remembered = get_alert_states(monitor, [schema, minor])
    assert remembered == {major: True, unranked: True, schema: False, minor: False}


def test_a_watched_monitor_adds_to_the_watched_tables(mc, watching):
    rule = str(uuid4())
    by_table, by_rule = mc.open_alert(), mc.open_alert(OTHER_TABLE, monitor_id=rule)
    mc.open_alert(OTHER_TABLE, monitor_id=str(uuid4()))
    assert get_alert_states(watching(monitor_ids=[rule])) == {by_table: True, by_rule: True}
    assert get_alert_states(watching([], monitor_ids=[rule])) == {by_rule: True}


def test_a_table_that_could_not_raise_an_alert_shuts_the_gate(mc, watching):
    mc.add_table("a:b.unmonitored", monitored=False)
    mc.add_table(OTHER_TABLE)
    mc.mute_table(TABLE)
    causes = {
        "a:b.typo": "unknown",
        "a:b.unmonitored": "not monitored",
        OTHER_TABLE: "ambiguous",
        TABLE: "muted",
    }
    for table, cause in causes.items():
        with pytest.raises(GateUnavailable, match=f"{table} is {cause}"):
            get_alert_states(watching([table]))
    mcon = mc.add_table("a:b.sound")
    assert watching().resolve_table("a:b.sound") == mcon


def test_a_muted_event_type_closes_the_gate_only_if_it_concerns_the_rows(mc, watching):
    mc.mute_event_types("SCHEMA_CHANGE", "QUERY_RUNTIME_ANOM")
    assert get_alert_states(watching()) == {}

    mc.mute_event_types("SCHEMA_CHANGE", "SIZE_DIFF")
    mc.record_breach()
    with pytest.raises(GateUnavailable, match="is muted in Monte Carlo for SIZE_DIFF"):
        get_alert_states(watching())


def test_muting_during_a_run_is_noticed_and_stays_noticed(mc, watching, clock):
    monitor = watching()
    get_alert_states(monitor)
    mc.mute_table(TABLE)
    clock.advance(minutes=5)
    for _ in range(2):
        with pytest.raises(GateUnavailable, match="muted"):
            get_alert_states(monitor)


def test_watching_nothing_is_not_an_open_gate(watching):
    with pytest.raises(GateUnavailable, match="Nothing is watched"):
        get_alert_states(watching([]))
