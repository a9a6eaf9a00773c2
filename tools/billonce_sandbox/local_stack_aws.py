"""An emulator of three AWS operations: Lambda Invoke, SQS SendMessage and SNS Publish."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl
from uuid import uuid4
from wsgiref.types import StartResponse, WSGIEnvironment

Json = dict[str, Any]
_Reply = tuple[HTTPStatus, dict[str, str], str]

_INVOKE_PATH = re.compile(r"/2015-03-31/functions/([^/]+)/invocations")
# Lambda's maximum payload size.
_MAX_BODY_BYTES = 6 * 1024 * 1024
_PUBLISH_RESPONSE = (
    '<PublishResponse xmlns="http://sns.amazonaws.com/doc/2010-03-31/">'
    "<PublishResult><MessageId>{}</MessageId></PublishResult></PublishResponse>"
)


class ThrottledError(Exception):
    """A function raises this to make Invoke return HTTP 429."""


class LocalAws:
    """A stateless WSGI application for `AWS_ENDPOINT_URL`. It does not verify signatures."""

    def __init__(
        self,
        functions: Mapping[str, Callable[[Json], object]],
        on_message: Callable[[str], object] = lambda body: None,
        on_notice: Callable[[str, str], object] = lambda subject, text: None,
    ) -> None:
        self._functions = functions
        self._on_message = on_message
        self._on_notice = on_notice

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        length = min(int(environ.get("CONTENT_LENGTH") or 0), _MAX_BODY_BYTES)
        try:
            status, headers, text = self._route_request(environ, environ["wsgi.input"].read(length))
        except ValueError, LookupError, TypeError:
            status, headers, text = _build_error_reply(
                HTTPStatus.BAD_REQUEST, "The request is malformed."
            )
        body = text.encode()
        headers["Content-Length"] = str(len(body))
        start_response(f"{status.value} {status.phrase}", list(headers.items()))
        return [body]

    def _route_request(self, environ: WSGIEnvironment, body: bytes) -> _Reply:
        if invoked := _INVOKE_PATH.fullmatch(environ["PATH_INFO"]):
            return self._invoke_function(invoked[1], json.loads(body))
        if environ.get("HTTP_X_AMZ_TARGET") == "AmazonSQS.SendMessage":
            self._on_message(json.loads(body)["MessageBody"])
            return HTTPStatus.OK, {}, json.dumps({"MessageId": str(uuid4())})
        form = dict(parse_qsl(body.decode()))
        if form.get("Action") == "Publish":
            self._on_notice(form.get("Subject", ""), form["Message"])
            return HTTPStatus.OK, {}, _PUBLISH_RESPONSE.format(uuid4())
        return _build_error_reply(
            HTTPStatus.BAD_REQUEST, "The sandbox does not stand in for this call."
        )

    def _invoke_function(self, name: str, event: Json) -> _Reply:
        if name not in self._functions:
            return _build_error_reply(HTTPStatus.NOT_FOUND, f"Function not found: {name}")
        try:
            return HTTPStatus.OK, {}, json.dumps(self._functions[name](event))
        except ThrottledError:
            refusal = {"X-Amzn-ErrorType": "TooManyRequestsException"}
            return HTTPStatus.TOO_MANY_REQUESTS, refusal, json.dumps({"message": "Rate Exceeded."})
        except Exception as error:
            error_payload = {"errorType": type(error).__name__, "errorMessage": str(error)}
            return HTTPStatus.OK, {"X-Amz-Function-Error": "Unhandled"}, json.dumps(error_payload)


def _build_error_reply(status: HTTPStatus, message: str) -> _Reply:
    return status, {}, json.dumps({"message": message})
