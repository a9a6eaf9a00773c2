import json
import signal
from threading import Event

import pytest
import stripe

from billonce_cli.app import run_command_line
from billonce_sandbox.stripe import Fault
from tests.rehearse.conftest import filter_assumptions


def test_it_fails_when_billing_sends_error_on_requires_action(sandbox, monkeypatch, capsys):
    send = stripe.StripeClient.raw_request

    def as_released(client, method, path, **parameters):
        if path.endswith("/confirm"):
            parameters["error_on_requires_action"] = True
        return send(client, method, path, **parameters)

    monkeypatch.setattr(stripe.StripeClient, "raw_request", as_released)
    for name, value in sandbox.shell.env.items():
        monkeypatch.setenv(name, value)
    assert (
        run_command_line([*sandbox.build_arguments("card", "soft-decline"), "--json"], Event()) == 1
    )
    result = json.loads(capsys.readouterr().out)
    failed = filter_assumptions(result, "failed")
    assert set(failed) == {"success", "decline"}
    assert all("error_on_requires_action" in detail for detail in failed.values())
    assert filter_assumptions(result, "skipped")["reconcile"] == "It needs success to hold."
    assert sandbox.stripe.payments() == []
    sandbox.assert_cleaned_up()


def test_it_fails_when_stripe_ignores_idempotency_keys(sandbox):
    def drop_idempotency_key(stripe, environ, start_response):
        return stripe(environ | {"HTTP_IDEMPOTENCY_KEY": ""}, start_response)

    sandbox.wrap = drop_idempotency_key
    done = sandbox.run_rehearsal("replay")
    assert done.status == 1
    assert filter_assumptions(done.json, "failed") == {
        "lost-reply": "Stripe has 2 intents for the bill."
    }
    sandbox.assert_cleaned_up()


def test_it_fails_when_stripes_lists_lag(sandbox):
    def list_nothing_new(stripe, environ, start_response):
        query = environ["QUERY_STRING"].replace("gte", "lt")
        return stripe(environ | {"QUERY_STRING": query}, start_response)

    sandbox.wrap = list_nothing_new
    done = sandbox.run_rehearsal("restore")
    assert "The run ended complete" in filter_assumptions(done.json, "failed")["catch-up"]


def test_a_method_that_is_switched_off_fails_only_its_own_scenario(sandbox):
    sandbox.stripe.switch_method_type("us_bank_account", on=False)
    done = sandbox.shell(*sandbox.build_arguments("bank-debit", "restore"))
    assert done.status == 1
    (failure,) = [line for line in done.out.splitlines() if line.startswith("FAILED")]
    assert "bank-debit/pending" in failure and "us_bank_account" in failure.partition("Instead:")[2]
    assert "held    restore/catch-up" in done.out
    sandbox.assert_cleaned_up()


def test_a_customer_that_cannot_be_removed_is_named(sandbox):
    sandbox.stripe.inject_fault(Fault("unavailable", "customer.delete", times=None))
    done = sandbox.run_rehearsal("restore")
    assert (done.status, filter_assumptions(done.json, "failed")) == (1, {})
    assert done.json["customers_left"] == [sandbox.stripe.payments()[0].customer]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_it_with_an_intent_open_leaves_nothing_behind(sandbox, stop):
    with sandbox.shell.start(*sandbox.build_arguments("soft-decline", "restore")) as process:

        def stop_at_the_decline(request):
            if request.status == 402:
                process.send_signal(stop)

        sandbox.stripe.after_request = stop_at_the_decline
        stopped = sandbox.shell.finish(process)
    assert (stopped.status, stopped.err) == (3, "billonce: The rehearsal was stopped.\n")
    assert [intent.status for intent in sandbox.stripe.list_intents()] == ["canceled"]
    sandbox.assert_cleaned_up()
