"""`--stack` through real boto3. moto has the stack, and its functions are the real handlers."""

import json
import threading
import uuid
from contextlib import ExitStack

import boto3
import pytest
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app

from billing_fn import admin
from billonce.model.errors import BadInput, BillonceError
from billonce.model.period import Period
from billonce.vault.transports import create_wsgi_application
from billonce.wiring.triggers import handle_trigger
from billonce_cli import run_poller
from billonce_cli.stack import MAX_INVOCATIONS, StackBackend
from billonce_http import serve_wsgi
from billonce_sandbox.local_stack_aws import LocalAws
from tests.stack.conftest import make_lambda_context

NOVEMBER = Period(2026, 11)


def create_stack(**outputs):
    name = f"stack-{uuid.uuid4().hex}"
    template = {"Resources": {}, "Outputs": {key: {"Value": v} for key, v in outputs.items()}}
    boto3.client("cloudformation").create_stack(StackName=name, TemplateBody=json.dumps(template))
    return name


class Stack:
    def __init__(self, site):
        self.site = site
        self.functions = {"admin": self.invoke_admin, "billing": self.invoke_billing}
        self.invoked = []
        # Functions whose reply is lost once they have done their work.
        self.unanswered = set()
        self.progress = []
        self.interrupt = threading.Event()
        self.on_look = lambda: None
        self.backend = StackBackend(
            create_stack(AdminFunctionName="admin", BillingFunctionName="billing")
        )

    def __call__(self, environ, start_response):
        function = environ["PATH_INFO"].split("/")[3]
        self.invoked.append(function)
        if function not in self.unanswered:
            return LocalAws(self.functions)(environ, start_response)
        LocalAws(self.functions)(environ, lambda *_: None)
        start_response("503 Service Unavailable", [])
        return [b"{}"]

    def invoke_admin(self, event):
        return admin.handler(event, make_lambda_context())

    def invoke_billing(self, event, seconds=900):
        return handle_trigger(event, make_lambda_context(seconds), self.site.clock)

    def run(self, period="2026-11", **options):
        def on_progress(progress):
            self.progress.append(progress)
            self.on_look()

        options = {"allow_live": False, "interrupt": self.interrupt} | options
        return self.backend.run(period, on_progress=on_progress, **options)


@pytest.fixture(scope="module")
def moto_url():
    with serve_wsgi(DomainDispatcherApplication(create_backend_app), threads=2) as url:
        yield url


@pytest.fixture
def stack(site, moto_url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    monkeypatch.setattr(run_poller, "POLL_SECONDS", 0.02)
    stack = Stack(site)
    for name, value in site.settings.items():
        monkeypatch.setenv(name.upper(), value if isinstance(value, str) else json.dumps(value))
    with ExitStack() as running:
        url = running.enter_context(serve_wsgi(stack, threads=4))
        monkeypatch.setenv("AWS_ENDPOINT_URL_LAMBDA", url)
        stack.backend.execute("migrate", {})
        site.approve()
        proxy = create_wsgi_application(running.enter_context(site.create_app()).vault_parts.proxy)
        monkeypatch.setenv(
            "BILLONCE_PROXY_URL", running.enter_context(serve_wsgi(proxy, threads=4))
        )
        yield stack


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(run_poller, "IDLE_TIMEOUT_SECONDS", 0)


def test_the_audit_log_names_the_caller(stack):
    stack.backend.execute("pause", {"reason": "a drill"})
    caller = boto3.client("sts").get_caller_identity()["Arn"]
    audited = stack.site.run_sql("SELECT actor FROM billonce.audit_log WHERE action = 'pause'")
    assert audited == [(caller,)]


def test_a_refusal_keeps_its_message_and_exit_status(stack):
    with pytest.raises(BillonceError, match="--reason is not valid") as refusal:
        stack.backend.execute("pause", {})
    assert refusal.value.exit_status == 2


def test_a_command_whose_reply_is_lost_is_not_sent_again(stack):
    stack.invoked.clear()
    stack.unanswered.add("admin")
    with pytest.raises(BillonceError, match="It may have done its work"):
        stack.backend.execute("pause", {"reason": "a drill"})
    assert stack.invoked == ["admin"]


def test_a_command_that_always_needs_more_time_stops_at_the_invocation_limit(stack):
    error = {"message": "Out of time.", "exit_status": 1, "call_again": True}
    stack.functions["admin"] = lambda event: {"error": error}
    stack.invoked.clear()
    with pytest.raises(BillonceError, match=f"did not finish in {MAX_INVOCATIONS} invocations"):
        stack.backend.execute("reconcile", {})
    assert len(stack.invoked) == MAX_INVOCATIONS


def test_a_stack_that_is_missing_or_is_not_billonces(stack):
    with pytest.raises(BadInput, match="There is no stack typo in eu-west-1"):
        StackBackend("typo", "eu-west-1").execute("status", {})
    with pytest.raises(BadInput, match="has no output AdminFunctionName"):
        StackBackend(create_stack(Other="output")).execute("status", {})


def test_a_run_is_followed_to_its_result(stack):
    result = stack.run()
    assert (result["status"], result["counts"]) == ("complete", {"paid": 10})
    assert len(stack.site.stripe.payments()) == 10


def test_a_reconciliation_goes_on_until_it_has_a_result(stack):
    stack.run()
    stack.invoked.clear()
    stack.functions["admin"] = lambda event: admin.handler(event, make_lambda_context(0))
    assert stack.backend.execute("reconcile", {"period": "2026-11"})["is_clean"]
    assert len(stack.invoked) > 1


def test_a_run_is_followed_through_its_continuations(stack):
    seconds_left = [900, 0]
    first_has_ended = threading.Event()

    def handle_first_invocation(event):
        reply = stack.invoke_billing(event, seconds=0)
        first_has_ended.set()
        return reply

    def deliver_continuation():
        if seconds_left and first_has_ended.is_set():
            body = json.dumps({"trigger": "continuation", "period": "2026-11", "hops": 1})
            stack.invoke_billing(
                {"Records": [{"messageId": "1", "body": body}]}, seconds_left.pop()
            )

    stack.functions["billing"], stack.on_look = handle_first_invocation, deliver_continuation

    assert stack.run()["status"] == "complete"
    causes = stack.site.run_sql("SELECT result->>'cause' FROM billonce.runs ORDER BY id")
    assert causes == [("out_of_time",), ("out_of_time",), (None,)]
    assert (stack.progress[-1].done, stack.progress[-1].total) == (10, 10)


def test_a_retry_collects_from_one_customer(stack):
    with stack.site.create_app() as app:
        app.ledger.periods.open_period(NOVEMBER, app.rules.namespace)
    assert stack.run(customer_id="c3")["counts"] == {"paid": 1, "planned": 9}
    assert [payment.customer for payment in stack.site.stripe.payments()] == ["cus_3"]


def test_a_chain_that_ends_is_left_to_the_sweep(stack, impatient):
    stack.functions["billing"] = lambda event: stack.invoke_billing(event, seconds=0)
    result = stack.run()
    assert (result["status"], result["cause"]) == ("incomplete", "out_of_time")
    assert "The sweep goes on" in result["next_step"]


def test_a_busy_period(stack):
    with stack.site.create_app() as app, app.ledger.try_lock(NOVEMBER):
        assert stack.backend.execute("follow", {"period": "2026-11"})["running"]
        assert not stack.backend.execute("follow", {"period": "2026-10"})["running"]
        assert stack.run()["status"] == "busy"


def test_refused_runs(stack, monkeypatch):
    with pytest.raises(BillonceError, match="has not ended") as refusal:
        stack.run("2026-12")
    assert refusal.value.exit_status == 2

    monkeypatch.setenv("STRIPE_SECRET_KEY", "sk_live_simulated")
    with pytest.raises(BillonceError, match="--live"):
        stack.run()
    assert stack.site.stripe.payments() == []


def test_a_function_that_crashes(stack):
    def time_out(event):
        raise TimeoutError("Task timed out after 900.00 seconds")

    stack.functions["billing"] = time_out
    with pytest.raises(BillonceError, match="billing failed: Task timed out"):
        stack.run()


def test_a_lost_reply_is_read_from_the_ledger(stack):
    stack.unanswered.add("billing")
    assert stack.run()["counts"] == {"paid": 10}
    assert stack.invoked.count("billing") == 1


def test_an_earlier_result_is_not_taken_for_a_run_that_never_began(stack, impatient):
    stack.run()
    stack.unanswered.add("billing")
    stack.functions["billing"] = lambda event: None
    with pytest.raises(BillonceError, match="no run began"):
        stack.run()


def test_a_run_that_dies_with_no_word(stack, impatient):
    def start_run_and_exit(event):
        with stack.site.create_app() as app:
            app.ledger.periods.start_run(NOVEMBER, "manual")

    stack.unanswered.add("billing")
    stack.functions["billing"] = start_run_and_exit
    result = stack.run()
    assert (result["status"], result["cause"]) == ("incomplete", "unfinished")


def test_following_gives_up_when_the_admin_function_stays_down(stack):
    def handle_first_invocation(event):
        stack.unanswered.add("admin")
        return stack.invoke_billing(event, seconds=0)

    stack.functions["billing"] = handle_first_invocation
    with pytest.raises(BillonceError, match="The run may be going on"):
        stack.run()


def test_an_interrupt_stops_the_following_and_not_the_run(stack):
    may_go_on, ended = threading.Event(), threading.Event()

    def invoke_after_interrupt(event):
        stack.interrupt.set()
        may_go_on.wait()
        stack.invoke_billing(event)
        ended.set()

    stack.functions["billing"] = invoke_after_interrupt
    with ExitStack() as afterwards:
        afterwards.callback(may_go_on.set)
        result = stack.run()

    assert result["cause"] == "interrupted"
    assert "billonce pause --stack stack-" in result["next_step"]
    assert ended.wait(120)
    assert len(stack.site.stripe.payments()) == 10
