"""Wire-level requests, replies and errors."""

import errno
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

Json = dict[str, Any]


@dataclass(slots=True)
class Request:
    """An entry in the simulator's request log."""

    operation: str
    idempotency_key: str | None
    at: float  # time.monotonic() on arrival
    object_id: str | None = None  # the id in the path
    customer: str | None = None
    status: int = 0  # 0 while in flight, and for a dropped request
    replayed: bool = False
    fault: str | None = None


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def build_json_reply(status: int, document: Json, headers: dict[str, str] | None = None) -> Reply:
    body = json.dumps(document).encode()
    return Reply(status, {"Content-Type": "application/json", **(headers or {})}, body)


def render_list(url: str, data: list[Json], has_more: bool) -> Json:
    return {"object": "list", "url": url, "has_more": has_more, "data": data}


class ConnectionDropped(ConnectionResetError):
    """Drops the connection. On ECONNRESET, cheroot closes the socket without a response."""

    def __init__(self) -> None:
        super().__init__(errno.ECONNRESET, "The simulator dropped the connection")


class ApiError(Exception):
    """An error reply. Details that are None are left out, as Stripe leaves them out."""

    def __init__(
        self, status: int, message: str, headers: dict[str, str] | None = None, **details: Any
    ) -> None:
        super().__init__(message)
        error = {"type": "invalid_request_error", "message": message}
        error.update((name, value) for name, value in details.items() if value is not None)
        self.reply = build_json_reply(status, {"error": error}, headers)


def build_400_error(message: str, code: str | None = None, param: str | None = None) -> ApiError:
    return ApiError(400, message, code=code, param=param)


def build_not_found_error(kind: str, object_id: str, param: str = "id") -> ApiError:
    """404 for an id in the path, 400 for one in a parameter."""
    status = 404 if param == "id" else 400
    if (kind, param) == ("payment_intent", "id"):
        param = "intent"
    return ApiError(status, f"No such {kind}: '{object_id}'", code="resource_missing", param=param)


def build_key_in_use_error() -> ApiError:
    message = "A request with this idempotency key is still in progress."
    return ApiError(409, message, code="idempotency_key_in_use")


def build_rate_limit_error(reason: str) -> ApiError:
    headers = {"Stripe-Rate-Limited-Reason": reason}
    return ApiError(429, "Too many requests in a second.", headers, code="rate_limit")


def build_lock_timeout_error() -> ApiError:
    return ApiError(429, "Another request is using this object.", code="lock_timeout")


def build_unavailable_error() -> ApiError:
    return ApiError(503, "The service is unavailable.", type="api_error")


def build_server_error() -> ApiError:
    headers = {"Stripe-Should-Retry": "false"}
    return ApiError(500, "An unknown error occurred.", headers, type="api_error")
