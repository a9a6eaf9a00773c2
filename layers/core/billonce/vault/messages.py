"""Transport-independent requests and replies, and the proxy's errors in Stripe's format."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

_SECRET = re.compile(r"(vault_key|[sr]k_(?:live|test))_\S*")
_ERROR_TYPES = {402: "card_error", 502: "api_error", 503: "api_error"}


@dataclass(frozen=True)
class Request:
    method: str
    # The path and the query are as they were sent, still percent-encoded.
    path: str
    query: str
    headers: Mapping[str, str] = field(repr=False)
    body: bytes


@dataclass(frozen=True)
class Reply:
    status: int
    headers: dict[str, str]
    body: bytes


def build_error_reply(status: int, code: str, message: str) -> Reply:
    kind = _ERROR_TYPES.get(status, "invalid_request_error")
    headers = {"Content-Type": "application/json"}
    if status < 500:
        headers["Stripe-Should-Retry"] = "true" if status == 409 else "false"
    body = {"error": {"type": kind, "code": code, "message": message}}
    return Reply(status, headers, json.dumps(body).encode())


def sanitize_text(text: str) -> str:
    """Make `text` safe for a log or an error: truncate it, escape to ASCII and redact keys."""
    return _SECRET.sub(r"\1_...", ascii(text[:120])[1:-1])
