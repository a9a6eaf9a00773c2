"""The proxy as a WSGI application, as a Lambda Function URL, and as a function that is invoked."""

import base64
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from http.client import responses
from typing import Any, Protocol
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from billonce.model.forwarding import MAX_BYTES, ForwardedCall, ForwardedReply
from billonce.vault.messages import Reply, Request, build_error_reply
from billonce.vault.policy import MAX_LINES_BYTES
from billonce.vault.proxy import Proxy

_TOO_LARGE = build_error_reply(
    502, "vault_reply_too_large", "The reply did not fit. Ask for it again."
)


class Handler(Protocol):
    def handle(self, request: Request) -> Reply: ...


def create_wsgi_application(proxy: Proxy) -> WSGIApplication:
    def handle_wsgi_request(
        environ: WSGIEnvironment, start_response: StartResponse
    ) -> Iterable[bytes]:
        reply = proxy.handle(_parse_wsgi_request(environ))
        start_response(
            f"{reply.status} {responses.get(reply.status, 'Unknown')}",
            [*reply.headers.items(), ("Content-Length", str(len(reply.body)))],
        )
        return [reply.body]

    return handle_wsgi_request


def handle_function_url(proxy: Handler, event: dict[str, Any]) -> dict[str, Any]:
    """Answer an event of payload format 2.0."""
    body = event.get("body") or ""
    reply = proxy.handle(
        Request(
            method=event["requestContext"]["http"]["method"],
            path=event["rawPath"],
            query=event.get("rawQueryString") or "",
            headers=event.get("headers") or {},
            body=base64.b64decode(body) if event.get("isBase64Encoded") else body.encode(),
        )
    )
    return {
        "statusCode": reply.status,
        "headers": reply.headers,
        "body": reply.body.decode(errors="replace"),
        "isBase64Encoded": False,
    }


def handle_calls(proxy: Handler, calls: list[ForwardedCall]) -> dict[str, Any]:
    """Authorize, log and record each of `calls` independently, like a single request."""
    requests = [
        Request(
            call.method, call.path, call.query, call.headers, call.body.encode(errors="replace")
        )
        for call in calls
    ]
    with ThreadPoolExecutor(len(requests)) as threads:
        replies = [_serialize_reply(reply) for reply in threads.map(proxy.handle, requests)]
    # Lambda drops the whole response if it exceeds the payload limit. The largest are list pages.
    sizes = [len(json.dumps(reply)) for reply in replies]
    while sum(sizes) > MAX_BYTES:
        largest = sizes.index(max(sizes))
        replies[largest], sizes[largest] = _serialize_reply(_TOO_LARGE), 0
    return {"replies": replies}


def _serialize_reply(reply: Reply) -> dict[str, Any]:
    body = reply.body.decode(errors="replace")
    return ForwardedReply(status=reply.status, headers=reply.headers, body=body).model_dump()


def _parse_wsgi_request(environ: WSGIEnvironment) -> Request:
    headers = {
        name.removeprefix("HTTP_").replace("_", "-"): value
        for name, value in environ.items()
        if name.startswith("HTTP_") or name == "CONTENT_TYPE"
    }
    # PATH_INFO is already decoded, which would hide an odd encoding from the policy.
    target = environ.get("REQUEST_URI") or quote(environ["PATH_INFO"], encoding="latin-1")
    # One byte past the largest limit is enough for the policy to refuse it.
    size = MAX_LINES_BYTES + 1
    if not environ.get("wsgi.input_terminated"):
        size = min(size, max(0, int(environ.get("CONTENT_LENGTH") or 0)))
    return Request(
        method=environ["REQUEST_METHOD"],
        path=target.partition("?")[0],
        query=environ.get("QUERY_STRING", ""),
        headers=headers,
        body=environ["wsgi.input"].read(size) if size else b"",
    )
