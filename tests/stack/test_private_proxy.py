"""Billing through the proxy function's own handler, which it reaches by Lambda's Invoke."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from queue import SimpleQueue

import pytest

from billonce.billing.context import Trigger
from billonce.model.clock import read_system_clock
from billonce.model.period import Period
from billonce.services.aws import private_proxy
from billonce.services.aws.batching import Batcher
from billonce.vault import transports
from billonce.wiring.vault_functions import WarmProxy
from billonce_http import serve_wsgi
from billonce_sandbox.local_stack_aws import LocalAws, ThrottledError
from billonce_sandbox.postgres import find_free_port
from tests.operations.conftest import execute_sql
from tests.stack.toolchain import wait_for

# The handler runs on the real clock.
MONTH = str(Period.from_datetime(read_system_clock()).previous)
PLAUSIBLE = {"authorization": f"Bearer vault_key_{'0' * 64}"}


@pytest.fixture
def clock():
    return read_system_clock


class Lambda:
    """A warm proxy for each invoke that is under way. `around` can refuse or spoil one."""

    def __init__(self):
        self.around = lambda paths, answer: answer()
        self.batches, self.proxies, self._idle = [], [], SimpleQueue()
        self._starting = threading.Lock()

    def __call__(self, event):
        paths = [call["path"] for call in event["calls"]]
        self.batches.append(paths)
        with self._starting:
            if self._idle.empty():
                self.proxies.append(WarmProxy())
                self._idle.put(self.proxies[-1])
            proxy = self._idle.get()
        try:
            return self.around(paths, lambda: proxy.handle_event(event))
        finally:
            self._idle.put(proxy)


@pytest.fixture
def invoked(environment, monkeypatch):
    function = Lambda()
    for name in ("DATABASE_URL", "STRIPE_SECRET_KEY", "STRIPE_API_BASE"):
        monkeypatch.setenv(name, environment.env[name])
    # Billing's own way to Stripe leads nowhere.
    environment.env["STRIPE_API_BASE"] = f"http://127.0.0.1:{find_free_port()}"
    environment.env |= {"BILLONCE_PROXY_FUNCTION": "proxy", "BILLONCE_WORKERS": "32"}
    with serve_wsgi(LocalAws({"proxy": function}), threads=16) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL_LAMBDA", url)
        yield function
    for proxy in function.proxies:
        proxy.close()


@pytest.fixture
def proxy(invoked):
    invoked.proxies.append(proxy := WarmProxy())
    return proxy


def is_confirm(paths):
    return paths[0].endswith("/confirm")


def forward_calls(proxy, *paths, headers=PLAUSIBLE):
    calls = [
        {"method": "GET", "path": path, "query": "", "headers": headers, "body": ""}
        for path in paths
    ]
    return proxy.handle_event({"action": "forward", "calls": calls})["result"]["replies"]


def call_function_url(proxy, headers):
    request = {"requestContext": {"http": {"method": "GET"}}, "rawPath": "/v1/charges"}
    return proxy.handle_event(request | {"headers": headers})


def test_a_month_is_billed_by_six_executions_and_each_call_is_logged(environment, invoked):
    environment.stripe.confirm_latency = lambda: 0.3
    environment.stripe.add_customer("cus_c0000", "insufficient_funds")
    owed = environment.add_approved_usage(60, MONTH)

    result = environment.run_billing(MONTH)

    del owed["c0000"]
    assert environment.get_paid_amounts(MONTH) == owed
    assert (result.totals.counts, result.warnings) == ({"paid": 59, "declined": 1}, [])
    assert len(invoked.proxies) <= 6
    assert max(len(paths) for paths in invoked.batches if is_confirm(paths)) > 1
    logged = environment.execute_sql(
        "SELECT count(*) FROM billonce_vault.calls WHERE status IS NOT NULL"
    )
    assert logged[0][0] == sum(map(len, invoked.batches)) == len(environment.stripe.requests)
    assert environment.run_command("doctor")["ok"]


def test_invoices_go_the_same_way(environment, invoked):
    environment.env["BILLONCE_COLLECTION"] = "invoice"
    environment.add_approved_usage({"a": 1000, "b": 2000}, MONTH)
    assert environment.run_billing(MONTH).totals.counts == {"paid": 2}
    assert (
        environment.list_payment_amounts("cus_a"),
        environment.list_payment_amounts("cus_b"),
    ) == (
        [1000],
        [2000],
    )


def test_confirms_that_share_an_invoke_cannot_pass_the_budget(environment, invoked):
    environment.stripe.confirm_latency = lambda: 0.3
    environment.add_approved_usage(30, MONTH)
    lowered = threading.Event()

    def reduce_budget(paths, answer):
        if paths[0].startswith("/v1/customers") and not lowered.is_set():
            lowered.set()
            environment.approve_budget(10 * 4900, MONTH)
        return answer()

    invoked.around = reduce_budget
    assert environment.run_billing(MONTH).cause == "spend_cap"
    assert len(environment.get_paid_amounts(MONTH)) == 11


def test_an_invoke_that_fails_after_its_confirms_charges_nobody_twice(environment, invoked):
    owed, crashes = environment.add_approved_usage(20, MONTH), iter(range(3))

    def time_out_after_confirm(paths, answer):
        reply = answer()
        if is_confirm(paths) and next(crashes, None) is not None:
            raise TimeoutError("Task timed out")
        return reply

    invoked.around = time_out_after_confirm
    assert environment.run_billing(MONTH).status == "complete"
    assert environment.get_paid_amounts(MONTH) == owed
    assert len(environment.list_requests("intent.confirm")) > 20


def test_a_confirm_whose_invokes_all_fail_is_unknown_and_is_not_resent_by_boto(
    environment, invoked
):
    environment.add_approved_usage(1, MONTH)
    invoked.around = lambda paths, answer: 1 / 0 if is_confirm(paths) else answer()
    result = environment.run_billing(MONTH)
    assert (result.cause, environment.read_record("c0000", MONTH).state) == (
        "unknown_outcomes",
        "confirming",
    )
    assert sum(map(is_confirm, invoked.batches)) == 4


def test_a_throttled_run_says_so_and_the_next_does_not(environment, invoked, caplog):
    owed, refusals = environment.add_approved_usage(12, MONTH), iter(range(11))

    def throttle_request(paths, answer):
        if is_confirm(paths) and next(refusals, None) is not None:
            raise ThrottledError
        return answer()

    invoked.around = throttle_request
    (warning,) = environment.run_billing(MONTH).warnings
    assert "Lambda throttled the proxy for" in warning
    assert caplog.text.count("The run is being slowed") == 1
    assert environment.get_paid_amounts(MONTH) == owed
    assert environment.run_billing(MONTH, trigger=Trigger.CONTINUATION).warnings == []


def test_a_function_urls_own_429_is_told_from_stripes(environment):
    def throttle_request(environ, start_response):
        start_response("429 Too Many Requests", [])
        return [b'{"Message": "Rate Exceeded."}']

    environment.add_approved_usage(1, MONTH)
    with serve_wsgi(throttle_request, threads=2) as environment.env["BILLONCE_PROXY_URL"]:
        assert (
            "Lambda throttled the proxy for 12 of 12" in environment.run_billing(MONTH).warnings[0]
        )


def test_a_function_that_cannot_be_invoked_halts_the_run_and_is_named(environment, invoked):
    environment.add_approved_usage(1, MONTH)
    environment.env["BILLONCE_PROXY_FUNCTION"] = "absent"
    result = environment.run_billing(MONTH)
    assert result.cause == "vault_unavailable"
    assert "Cannot invoke absent" in result.reason


def test_a_confirm_that_waits_for_an_invoke_is_not_sent_after_a_pause(
    environment, invoked, monkeypatch
):
    monkeypatch.setattr(private_proxy, "SLOW_INVOKES", 1)
    monkeypatch.setattr(private_proxy, "MAX_CALLS", 1)
    monkeypatch.setattr(private_proxy, "_RETRY_TIMEOUT_SECONDS", 0.2)
    environment.add_approved_usage(2, MONTH)

    def pause_and_wait_for_the_other(paths, answer):
        if is_confirm(paths):
            attempts = "SELECT 1 FROM billonce.billing_records WHERE state = 'confirming'"
            wait_for(lambda: len(environment.execute_sql(attempts)) == 2, "both attempts", 30)
            environment.run_command("pause", reason="Now.")
            wait_for(lambda: len(environment.execute_sql(attempts)) == 1, "one to be undone", 30)
        return answer()

    invoked.around = pause_and_wait_for_the_other
    assert environment.run_billing(MONTH).cause == "paused"
    # The vault refuses the confirm that was already on its way.
    assert (environment.get_paid_amounts(MONTH), environment.list_requests("intent.confirm")) == (
        {},
        [],
    )


def test_a_batch_keeps_within_its_limits_and_each_caller_gets_its_own_answer():
    batches = []

    def process_batch(items):
        batches.append(items)
        threading.Event().wait(0.02)
        return [2 * item for item in items]

    batcher = Batcher(process_batch, senders=1, most_items=4, most_bytes=50)
    with ThreadPoolExecutor(40) as threads:
        answers = list(threads.map(lambda item: batcher.submit_and_wait(item, item, 60), range(40)))
    batcher.close()
    assert answers == list(range(0, 80, 2))
    assert all(len(batch) <= 4 and sum(batch) <= 50 for batch in batches)
    assert len(batches) < 40


def test_a_reply_too_large_for_the_invoke_costs_only_itself(environment, proxy, monkeypatch):
    for number in range(20):
        environment.stripe.add_charge(f"cus_{number}", 100)
    with environment.open_app() as app:
        key = app.vault.mint(Period.parse(MONTH), namespace="n", label="l", lifetime=timedelta(1))
    monkeypatch.setattr(transports, "MAX_BYTES", 4000)
    headers = {"Authorization": f"Bearer {key.secret.get_secret_value()}"}
    replies = forward_calls(
        proxy, "/v1/charges", "/v1/customers/cus_1", "/v1/balance", headers=headers
    )
    assert [reply["status"] for reply in replies] == [502, 200, 403]


@pytest.mark.parametrize("event", [{}, [], {"calls": []}, {"calls": [{"path": "/"}] * 65}])
def test_a_malformed_invoke_is_refused(proxy, event):
    assert proxy.handle_event(event)["error"]["exit_status"] == 2


@pytest.mark.parametrize("headers", [{}, {"authorization": "Bearer sk_test_1"}])
def test_a_request_with_no_plausible_key_needs_no_settings_or_database(proxy, headers, monkeypatch):
    monkeypatch.delenv("DATABASE_URL")
    assert call_function_url(proxy, headers)["statusCode"] == 401
    assert forward_calls(proxy, "/v1/charges", headers=headers)[0]["status"] == 401


@pytest.mark.unpooled
def test_a_proxy_with_no_connection_answers_503_until_it_gets_one(environment, proxy, postgres):
    def set_allow_connections(connections):
        name = environment.url.rpartition("/")[2]
        execute_sql(postgres.get_url(), f'ALTER DATABASE "{name}" ALLOW_CONNECTIONS {connections}')

    set_allow_connections(False)
    reply = call_function_url(proxy, PLAUSIBLE)
    assert reply["statusCode"] == 503
    assert json.loads(reply["body"])["error"]["code"] == "vault_unavailable"
    assert [each["status"] for each in forward_calls(proxy, "/v1/charges", "/v1/charges")] == [
        503,
        503,
    ]
    set_allow_connections(True)
    assert call_function_url(proxy, PLAUSIBLE)["statusCode"] == 401
