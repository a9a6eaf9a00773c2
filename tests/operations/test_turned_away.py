"""Invokes that Lambda refuses before the function runs."""

import json
from contextlib import contextmanager

import pytest

from billonce.model.errors import BillonceError
from billonce.services.aws import clients
from billonce.services.aws.vault import is_proxy_live
from billonce_cli import stack as stack_client
from billonce_cli.stack import StackBackend
from billonce_http import serve_wsgi
from tests.operations.test_stack_client import create_stack, moto_url  # noqa: F401

INACTIVE = (502, "ResourceNotReadyException")
PENDING = (409, "ResourceConflictException")
THROTTLED = (429, "TooManyRequestsException")
DENIED = (403, "AccessDeniedException")


@pytest.fixture
def refusing(moto_url, monkeypatch):  # noqa: F811
    """Lambda gives these refusals and then answers. Yields the functions that were invoked."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)

    @contextmanager
    def start_server(*refusals):
        left, invoked = list(refusals), []

        def handle_invoke(environ, start_response):
            invoked.append(environ["PATH_INFO"].split("/")[3])
            status, code = left.pop(0) if left else (200, None)
            start_response(f"{status} Status", [("X-Amzn-ErrorType", code)] if code else [])
            return [json.dumps({"message": code} if code else {"result": {"live": False}}).encode()]

        with serve_wsgi(handle_invoke, threads=2) as url:
            monkeypatch.setenv("AWS_ENDPOINT_URL_LAMBDA", url)
            yield invoked

    clients.get_aws_client.cache_clear()
    yield start_server
    clients.get_aws_client.cache_clear()


def create_backend():
    functions = {f"{name}FunctionName": name for name in ("Admin", "Operate", "Look")}
    return StackBackend(create_stack(**functions))


def test_pause_waits_for_a_function_that_is_inactive_or_throttled(refusing, capsys):
    with refusing(INACTIVE, PENDING, THROTTLED) as invoked:
        assert create_backend().execute("pause", {})
    assert invoked == ["Admin"] * 4
    assert capsys.readouterr().err.count("Waiting") == 1


def test_the_waiting_ends_and_does_not_say_that_the_command_may_have_run(refusing, monkeypatch):
    monkeypatch.setattr(stack_client, "INVOKE_RETRY_TIMEOUT_SECONDS", 0)
    with refusing(INACTIVE), pytest.raises(BillonceError, match=r"Cannot invoke Admin.*NotReady"):
        create_backend().execute("pause", {})


def test_a_mint_waits_for_an_inactive_proxy(refusing):
    with refusing(PENDING, PENDING):
        assert not is_proxy_live("proxy")


def test_a_command_goes_to_the_first_function_that_its_caller_may_invoke(refusing):
    with refusing(DENIED, DENIED) as invoked:
        looker = create_backend()
        for _ in range(2):
            looker.execute("status", {})
    assert invoked == ["Admin", "Operate", "Look", "Look"]
    with refusing(*[DENIED] * 3), pytest.raises(BillonceError, match="Cannot invoke Look"):
        create_backend().execute("status", {})
