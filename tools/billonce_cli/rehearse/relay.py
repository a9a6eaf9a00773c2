"""WSGI middleware that records calls from billing to the proxy, which runs unmodified."""

import json
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Any
from urllib.parse import parse_qsl, urlencode
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from billonce.services.stripe.pacer import Pace
from billonce_cli.rehearse.account import Json
from billonce_http import serve_wsgi

_CREATED_FILTER = "created[gte]"


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    form: dict[str, str]
    idempotency_key: str | None
    status: int
    reply: Json
    replayed: bool

    @property
    def is_create(self) -> bool:
        return (self.method, self.path) == ("POST", "/v1/payment_intents")

    @property
    def is_confirm(self) -> bool:
        return self.path.endswith("/confirm")

    @property
    def is_write(self) -> bool:
        return self.method != "GET"


class Relay:
    """`since` is the minimum creation time, as a Unix timestamp, for list requests."""

    def __init__(self, pace: Pace, since: int) -> None:
        self.calls: list[Call] = []
        # If true, the first response for each idempotency key is replaced with a 502.
        self.loses_first_replies = False
        # If set, a request whose path has this suffix gets a 403 and never reaches the proxy.
        self.refuses: str | None = None
        self._pace = pace
        self._since = since

    def serve_proxy(self, proxy: WSGIApplication) -> AbstractContextManager[str]:
        return serve_wsgi(partial(self._forward_request, proxy), threads=4)

    def _forward_request(
        self, proxy: WSGIApplication, environ: WSGIEnvironment, start_response: StartResponse
    ) -> Iterable[bytes]:
        form = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        environ["wsgi.input"] = BytesIO(form)
        if self.refuses and environ["PATH_INFO"].endswith(self.refuses):
            start_response("403 Forbidden", [])
            return [b'{"error": {"message": "The rehearsal kept this call back."}}']
        environ["QUERY_STRING"] = self._clamp_created_filter(environ.get("QUERY_STRING", ""))
        captured_response: list[Any] = []

        def capture_response(status: str, headers: list[tuple[str, str]], *_: Any) -> Any:
            captured_response.extend((status, headers))

        self._pace.wait()
        body = b"".join(proxy(environ, capture_response))
        status, headers = captured_response
        key = environ.get("HTTP_IDEMPOTENCY_KEY")
        is_first = key and all(call.idempotency_key != key for call in self.calls)
        self.calls.append(
            Call(
                environ["REQUEST_METHOD"],
                environ["PATH_INFO"],
                dict(parse_qsl(form.decode(), keep_blank_values=True)),
                key,
                int(status[:3]),
                _parse_json_object(body),
                ("idempotent-replayed", "true") in [(n.lower(), v) for n, v in headers],
            )
        )
        if self.loses_first_replies and is_first:
            status, headers, body = "502 Bad Gateway", [], b""
        start_response(status, headers)
        return [body]

    def _clamp_created_filter(self, query: str) -> str:
        """Clamp `created[gte]` to `since`, to avoid listing two months of unrelated payments."""
        fields = dict(parse_qsl(query))
        if _CREATED_FILTER not in fields:
            return query
        return urlencode(fields | {_CREATED_FILTER: max(int(fields[_CREATED_FILTER]), self._since)})


def _parse_json_object(body: bytes) -> Json:
    try:
        return dict(json.loads(body))
    except TypeError, ValueError:
        return {}
