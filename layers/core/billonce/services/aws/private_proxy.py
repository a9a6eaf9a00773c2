"""A Stripe SDK HTTP client that invokes the private proxy Lambda, batching calls per invoke."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import boto3
import stripe
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from requests.structures import CaseInsensitiveDict

from billonce.model.forwarding import (
    MAX_BYTES,
    MAX_CALLS,
    QUICK_INVOKES,
    SLOW_INVOKES,
    Forwarded,
    ForwardedCall,
    ForwardedReply,
    ForwardEvent,
)
from billonce.model.vault import BUSY_CODE, THROTTLED_CODE
from billonce.services.aws.batching import Batcher
from billonce.services.aws.clients import translate_aws_errors
from billonce.services.aws.invoking import THROTTLED, get_error_code, has_not_run
from billonce.services.stripe.gateway import StripeConnection

_SLOW_PATH_SUFFIXES = ("/confirm", "/pay")
# A call that is queued longer gets a 429, so its caller rechecks the gate before retrying.
_RETRY_TIMEOUT_SECONDS = 10.0
# A retry can charge the customer, so only the gateway retries. `read_timeout` exceeds the
# function's timeout of 100 seconds.
_CONFIG = Config(  # type: ignore[call-arg]  # The stubs lack tcp_keepalive_idle.
    connect_timeout=3,
    read_timeout=105,
    tcp_keepalive=True,
    tcp_keepalive_idle=60,
    retries={"total_max_attempts": 1},
)


@contextmanager
def connect_by_invoke(function: str, address: str) -> Iterator[StripeConnection]:
    """`address` is the base URL that the SDK prefixes to each path."""
    with translate_aws_errors(f"invoke {function}"):
        client = boto3.client("lambda", config=_CONFIG)
    with closing(client), closing(InvokingClient(client, function, address)) as http_client:
        yield StripeConnection(address, http_client)


class InvokingClient(stripe.HTTPClient):
    """Maps a failed invoke to a proxy-style reply: 429 or 503 only if nothing was sent."""

    name = "lambda"

    def __init__(self, client: Any, function: str, address: str) -> None:
        super().__init__()
        self._client = client
        self._function = function
        self._address = address
        self._slow, self._quick = (
            Batcher(self._invoke_proxy, senders=invokes, most_items=MAX_CALLS, most_bytes=MAX_BYTES)
            for invokes in (SLOW_INVOKES, QUICK_INVOKES)
        )

    def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None,
        post_data: Any = None,
        **_: object,
    ) -> tuple[str, int, Mapping[str, str]]:
        path, _mark, query = url.removeprefix(self._address).partition("?")
        call = ForwardedCall(
            method=method.upper(),
            path=path,
            query=query,
            headers=dict(headers or {}),
            body=post_data or "",
        )
        batcher = self._slow if path.endswith(_SLOW_PATH_SUFFIXES) else self._quick
        reply = batcher.submit_and_wait(
            call, len(call.model_dump_json()), _RETRY_TIMEOUT_SECONDS
        ) or _build_error_reply(
            429, BUSY_CODE, "No invoke of the proxy was free, so the call was not sent."
        )
        return reply.body, reply.status, CaseInsensitiveDict(reply.headers)

    def close(self) -> None:
        self._slow.close()
        self._quick.close()

    def _invoke_proxy(self, calls: list[ForwardedCall]) -> list[ForwardedReply]:
        event = ForwardEvent(calls=calls).model_dump_json()
        try:
            response = self._client.invoke(FunctionName=self._function, Payload=event)
            payload = response["Payload"].read()
        except (BotoCoreError, ClientError) as error:
            return [self._build_invoke_error_reply(error)] * len(calls)
        try:
            replies = Forwarded.model_validate(json.loads(payload)["result"]).replies
        except ValueError, LookupError, TypeError:
            replies = []
        if "FunctionError" in response or len(replies) != len(calls):
            return [self._build_unknown_outcome_reply("failed. Read its log")] * len(calls)
        return replies

    def _build_invoke_error_reply(self, error: Exception) -> ForwardedReply:
        if get_error_code(error) in THROTTLED:
            return _build_error_reply(429, THROTTLED_CODE, f"Lambda throttled {self._function}.")
        if has_not_run(error):
            return _build_error_reply(
                503, "vault_unavailable", f"Cannot invoke {self._function}: {error}"
            )
        return self._build_unknown_outcome_reply(
            f"gave no reply ({get_error_code(error) or type(error).__name__})"
        )

    def _build_unknown_outcome_reply(self, detail: str) -> ForwardedReply:
        return _build_error_reply(502, "stripe_unreachable", f"{self._function} {detail}.")


def _build_error_reply(status: int, code: str, message: str) -> ForwardedReply:
    error = {"type": "api_error", "code": code, "message": message}
    return ForwardedReply(status=status, headers={}, body=json.dumps({"error": error}))
