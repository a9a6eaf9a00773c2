"""The doctor's checks of a stack's quota, connections and subscription."""

import json
from contextlib import contextmanager

import pytest

from billonce_http import serve_wsgi
from tests.operations.test_doctor import run_doctor
from tests.stack.conftest import aws, moto_url  # noqa: F401

PRIVATE = {"billonce_proxy_function": "proxy"}


@contextmanager
def serve_response(body):
    def handle_request(environ, start_response):
        start_response("200 OK", [])
        return [body.encode()]

    with serve_wsgi(handle_request, threads=2) as url:
        yield url


@pytest.fixture
def check(site, aws, monkeypatch):  # noqa: F811
    """On an account with Lambda's starting quota."""
    site.run_command("migrate")
    site.settings["billonce_stack_name"] = "prod"
    with serve_response(json.dumps({"AccountLimit": {"ConcurrentExecutions": 10}})) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL_LAMBDA", url)
        yield lambda name, **settings: run_doctor(site, **settings)[name]


def test_a_quota_of_ten_is_too_small_for_a_public_proxy_and_enough_for_a_private_one(check):
    public = check("concurrency", billonce_workers=64)
    assert not public["ok"]
    assert public["detail"] == "Lambda allows 10 executions at once, and a run can need 66."
    assert "ProxyAccess to private" in public["remedy"]
    assert check("concurrency", billonce_workers=64, **PRIVATE)["ok"]


def test_connections_are_counted_against_the_server_and_the_proxys_limit(check):
    assert "max_connections is" in check("connections", billonce_workers=1024)["detail"]
    assert not check("connections", billonce_workers=1024)["ok"]
    assert check("connections", billonce_workers=1024, **PRIVATE)["ok"]
    assert "can need 4" in check("connections", billonce_proxy_connections=3)["detail"]


def test_a_topic_needs_a_subscription(check, aws):  # noqa: F811
    assert check("subscription")["ok"]
    topic = aws.sns.create_topic(Name="unheard")["TopicArn"]
    assert "has no subscription" in check("subscription", billonce_topic_arn=topic)["detail"]


def test_a_subscription_must_be_confirmed(check, monkeypatch):
    """moto confirms each at once. SNS lists one that waits with this in place of its ARN."""
    pending = (
        "<ListSubscriptionsByTopicResponse><ListSubscriptionsByTopicResult><Subscriptions><member>"
        "<SubscriptionArn>PendingConfirmation</SubscriptionArn></member></Subscriptions>"
        "</ListSubscriptionsByTopicResult></ListSubscriptionsByTopicResponse>"
    )
    with serve_response(pending) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL_SNS", url)
        found = check("subscription")
    assert (found["ok"], "is not confirmed" in found["detail"]) == (False, True)
