"""Whatever goes wrong, the client raises `GateUnavailable` and never reports "no alerts"."""

import itertools
import json
import threading
import traceback
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from pydantic import SecretStr

from billonce.model.errors import GateUnavailable
from billonce.services.montecarlo import api, queries
from billonce.services.montecarlo.monitor import MonteCarlo, WatchConfig
from billonce.services.montecarlo.transport import MAX_ANSWER_BYTES, GraphQL
from billonce_http import serve_wsgi

TABLE = "analytics:billing.usage_events_daily"
TOKEN = "very-secret-token"
NODE = {
    "id": "a",
    "title": "t",
    "url": None,
    "status": "FIXED",
    "type": "ANOMALIES",
    "priority": None,
    "updatedTime": "2026-11-30T00:00:00",
}


@pytest.fixture(autouse=True)
def no_pause_between_tries(monkeypatch):
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=lambda seconds: None))


@contextmanager
def serve_responses(*answers, before=lambda: None):
    """Serve the given responses in order, and then repeat the last one."""
    paths = []

    def handle_request(environ, start_response):
        status, body = answers[min(len(paths), len(answers) - 1)]
        paths.append(environ["PATH_INFO"])
        before()
        start_response(f"{status} Status", [("Location", "/elsewhere"), ("Connection", "close")])
        return [body if isinstance(body, bytes) else json.dumps(body).encode()]

    with serve_wsgi(handle_request, threads=4) as url:
        yield f"{url}/graphql", paths


def capture_gate_error(endpoint, token=TOKEN, **options):
    with pytest.raises(GateUnavailable) as raised:
        GraphQL(endpoint, "id", SecretStr(token), **options).execute("{ x }", {})
    assert TOKEN not in "".join(traceback.format_exception(raised.value))
    assert raised.value.__context__ is None
    assert str(raised.value).isprintable()
    return str(raised.value)


def build_alerts_page(*nodes, more=False, cursor=None):
    edges, info = [{"node": node} for node in nodes], {"hasNextPage": more, "endCursor": cursor}
    return {"data": {"getAlerts": {"edges": edges, "pageInfo": info}}}


def fetch_alerts(answers, clock):
    answers = iter(answers)
    transport = SimpleNamespace(execute=lambda query, variables: next(answers))
    return MonteCarlo(transport, WatchConfig([], monitor_ids=["m"]), clock).list_alerts(clock(), ())


@pytest.mark.parametrize(
    ("failure", "tries"),
    [("unavailable", 3), ("rate_limited", 3), ("not_json", 3), ("errors", 1), ("partial", 1)],
)
def test_an_outage_shuts_the_gate_until_it_ends(mc, watching, clock, failure, tries):
    over_http, direct = watching(), MonteCarlo(mc, WatchConfig([TABLE]), clock)
    for monitor, expected_tries in ((over_http, tries), (direct, 1)):
        assert monitor.list_alerts(clock(), ()) == []
        mc.requests.clear()
        mc.failure = failure
        with pytest.raises(GateUnavailable):
            monitor.list_alerts(clock(), ())
        assert len(mc.requests) == expected_tries
        mc.failure = None
        assert monitor.list_alerts(clock(), ()) == []


def test_passing_faults_are_retried():
    timeout = {"errors": [{"message": "slow", "extensions": {"code": "REQUEST_TIMEOUT"}}]}
    with serve_responses((502, b""), (200, timeout), (200, {"data": 1})) as (endpoint, _):
        assert GraphQL(endpoint, "id", SecretStr(TOKEN)).execute("{ x }", {}) == {"data": 1}


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (307, {"data": {}}, "HTTP 307"),
        (400, {"message": TOKEN}, "HTTP 400"),
        (200, {"errors": [{"message": f"bad\n\x1b{TOKEN}"}]}, "bad ***"),
        (200, {"errors": "odd"}, "odd"),
        (200, b" " * (MAX_ANSWER_BYTES + 1), "bytes"),
    ],
    ids=["redirect", "bad request", "echoed token", "odd errors", "oversized"],
)
def test_a_lasting_fault_is_reported_at_once(status, body, cause):
    with serve_responses((status, body)) as (endpoint, paths):
        assert cause in capture_gate_error(endpoint)
    assert paths == ["/graphql"]


@pytest.mark.parametrize("body", [b"[]", b"\xff", b"[" * 200_000], ids=["list", "bytes", "deep"])
def test_an_answer_must_be_a_json_object(body):
    with serve_responses((200, body)) as (endpoint, _):
        assert "not a JSON object" in capture_gate_error(endpoint)


def test_a_server_that_hangs_or_is_gone():
    released = threading.Event()
    with serve_responses((200, {}), before=released.wait) as (endpoint, _):
        try:
            assert "in time" in capture_gate_error(endpoint, read_seconds=0.05)
        finally:
            released.set()
    assert "cannot be reached" in capture_gate_error(endpoint)


def test_wrong_settings_are_named(endpoint):
    assert "MCD_DEFAULT_API_TOKEN" in capture_gate_error(endpoint)
    assert "stray character" in capture_gate_error(endpoint, token=f"{TOKEN}\n")
    assert "MCD_API_ENDPOINT" in capture_gate_error(f"{endpoint}/typo")
    assert "MCD_API_ENDPOINT" in capture_gate_error("not a url")


@pytest.mark.parametrize(
    "answer",
    [
        {},
        {"data": {"getAlerts": None}},
        {"data": {"getAlerts": {"edges": []}}},
        build_alerts_page(None),
        build_alerts_page(more=None),
        build_alerts_page(NODE | {"updatedTime": "yesterday"}),
        build_alerts_page(NODE | {"updatedTime": "0001-01-01T00:00:00+10:00"}),
        build_alerts_page({name: value for name, value in NODE.items() if name != "status"}),
    ],
)
def test_an_odd_shape_is_no_answer(answer, clock):
    with pytest.raises(GateUnavailable, match="unexpected shape"):
        fetch_alerts([answer], clock)


def test_a_status_that_is_new_counts_as_open(clock):
    assert fetch_alerts([build_alerts_page(NODE)], clock) == []
    (alert,) = fetch_alerts([build_alerts_page(NODE | {"status": "SNOOZED"})], clock)
    assert alert.is_open
    assert alert.updated_at < clock()


def test_paging_always_ends(clock):
    for cursor in (None, "the same"):
        with pytest.raises(GateUnavailable, match="no way to reach"):
            fetch_alerts(itertools.repeat(build_alerts_page(more=True, cursor=cursor)), clock)
    with pytest.raises(GateUnavailable, match="50 pages"):
        fetch_alerts(
            (build_alerts_page(more=True, cursor=str(n)) for n in itertools.count()), clock
        )


def test_slow_answers_end_a_check(clock, monkeypatch):
    monkeypatch.setattr(api, "time", SimpleNamespace(monotonic=itertools.count(step=9).__next__))
    with pytest.raises(GateUnavailable, match="over 45 seconds"):
        fetch_alerts(
            (build_alerts_page(more=True, cursor=str(n)) for n in itertools.count()), clock
        )


@pytest.mark.parametrize(
    ("query", "window", "cause"),
    [
        ("{ getAlerts { edges { node { id } } } }", None, "is required"),
        ("{ getIncidents { id } }", None, "Cannot query"),
        (queries.ALERTS_IN_WINDOW, ("2026-09-01", "2026-11-02"), "2 months"),
        (queries.ALERTS_IN_WINDOW, ("2026-11-02", "2026-11-01"), "forwards"),
    ],
    ids=["no window", "unknown field", "long window", "backward window"],
)
def test_the_simulator_enforces_the_rules_of_the_api(mc, query, window, cause):
    bounds = {"after": f"{window[0]}T00:00Z", "before": f"{window[1]}T00:00Z"} if window else None
    assert cause in mc.execute(query, {"window": bounds, "filter": {}})["errors"][0]["message"]
