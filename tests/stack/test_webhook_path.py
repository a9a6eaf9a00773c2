"""From API Gateway's event to the run that a webhook prompts."""

import base64
import json
import subprocess
import sys

import pytest

from billonce.model.errors import BillonceError
from billonce.services.montecarlo.webhook import MAX_BODY_BYTES, compute_signature
from billonce.wiring.webhook import WINDOW_SECONDS, WebhookReceiver
from tests.stack.conftest import EVENTS, load_sample_event

SECRET = "sandbox-webhook-secret"
SIGNED = load_sample_event("webhook")


@pytest.fixture
def receiver(aws, clock):
    aws.create_secret("BILLONCE_WEBHOOK_SECRET_ARN", SECRET)
    # Late in a window, so that its message is soon delivered.
    clock.advance(seconds=WINDOW_SECONDS - 1)
    return WebhookReceiver(clock)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"body": base64.b64encode(SIGNED["body"].encode()).decode(), "isBase64Encoded": True},
        {
            "body": '{"new": [1]}',
            "headers": {"x-mcd-signature": compute_signature(b'{"new": [1]}', SECRET)},
        },
    ],
)
def test_a_signed_body_of_any_shape_is_accepted(receiver, aws, change):
    assert receiver.handle_event(SIGNED | change)["statusCode"] == 202
    assert aws.count_queued() == 1


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"headers": None}, 403),
        ({"body": '{"type": "another"}'}, 403),
        ({"body": None}, 400),
        ({"body": "a", "isBase64Encoded": True}, 400),
        ({"body": '{"a": "\ud800"}'}, 400),
        ({"body": '{"a":' * 9000 + "1" + "}" * 9000}, 400),
        ({"body": " " * (MAX_BODY_BYTES + 1)}, 413),
    ],
)
def test_a_bad_request_is_refused_and_queues_nothing(receiver, aws, change, status):
    assert receiver.handle_event(SIGNED | change)["statusCode"] == status
    assert aws.count_queued() == 0


def test_with_no_secret_set_nothing_is_trusted(aws, clock):
    event = SIGNED | {"body": "{}", "headers": {"x-mcd-signature": compute_signature(b"{}", "")}}
    assert WebhookReceiver(clock).handle_event(event)["statusCode"] == 403


def test_a_webhook_that_could_not_be_queued_does_not_silence_the_next(receiver, aws, monkeypatch):
    with monkeypatch.context() as broken, pytest.raises(BillonceError, match="work queue"):
        broken.setenv("BILLONCE_QUEUE_URL", f"{aws.queue}-missing")
        receiver.handle_event(SIGNED)
    receiver.handle_event(SIGNED)
    assert aws.count_queued() == 1


def test_a_flood_causes_one_run_and_a_later_webhook_still_resumes(
    environment, billing, aws, receiver
):
    owed = environment.add_approved_usage(2)
    alert = environment.montecarlo.open_alert()
    billing.schedule()

    environments = [
        receiver,
        WebhookReceiver(environment.clock),
        WebhookReceiver(environment.clock),
    ]
    messages = []
    for instance in environments:
        assert {instance.handle_event(SIGNED)["statusCode"] for _ in range(100)} == {202}
        messages.append(aws.wait_for_message())
    assert aws.count_queued() == 0
    environment.clock.advance(seconds=WINDOW_SECONDS)
    assert billing.deliver(*messages) == billing.deliver(*messages) == []
    assert (
        len(environment.execute_sql("SELECT 1 FROM billonce.runs WHERE trigger = 'webhook'")) == 1
    )
    assert environment.get_paid_amounts() == {}

    environment.montecarlo.resolve_alert(alert)
    receiver.handle_event(SIGNED)
    environment.clock.advance(seconds=1)
    billing.deliver(aws.wait_for_message())
    assert environment.get_paid_amounts() == owed


def test_the_handler_answers_a_webhook_without_loading_billing(aws):
    aws.create_secret("BILLONCE_WEBHOOK_SECRET_ARN", SECRET)
    script = (
        "import json, sys, types, billing\n"
        "reply = billing.handler(json.load(sys.stdin), types.SimpleNamespace(aws_request_id='1'))\n"
        "print(json.dumps([reply['statusCode'], list(sys.modules)]))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script],
        input=json.dumps(SIGNED),
        cwd=EVENTS.parent / "billing_fn",
        text=True,
    )
    status, modules = json.loads(output.splitlines()[-1])
    assert status == 202
    assert {"stripe", "psycopg2", "requests", "pydantic"}.isdisjoint(modules)
