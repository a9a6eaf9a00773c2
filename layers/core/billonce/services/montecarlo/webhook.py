"""Signature verification for Monte Carlo's webhooks.

The HMAC covers `urlencode` of the parsed body, not the raw bytes. Untrusted JSON must therefore be
parsed before verification, so the size and depth limits are checked first. The scheme has no
timestamp: a replay verifies, so a webhook must only ever trigger a new gate check.
"""

import hmac
import json
from typing import Any, Protocol
from urllib.parse import urlencode

from billonce.model.errors import BadInput

SIGNATURE_HEADER = "x-mcd-signature"
MAX_BODY_BYTES = 256 * 1024
MAX_DEPTH = 32

_TOO_DEEP = f"The webhook's body is nested more than {MAX_DEPTH} levels deep."


class Secret(Protocol):
    def get_secret_value(self) -> str: ...


class BadSignature(BadInput):
    """The signature is missing or wrong."""


class MalformedBody(BadInput):
    """The body is not a JSON object, or is nested too deeply."""


class OversizedBody(BadInput):
    """The body is longer than `MAX_BODY_BYTES`."""


def compute_signature(body: bytes, secret: str) -> str:
    """The signature that Monte Carlo would send with this body."""
    _check_size(body)
    try:
        message = urlencode(_parse_body(body)).encode()
    except UnicodeEncodeError:
        raise MalformedBody("The webhook's body has text that is not valid Unicode.") from None
    return hmac.new(secret.encode(), message, "sha512").hexdigest()


def verify_signature(body: bytes, signature: str | None, secret: Secret) -> None:
    """Accept any JSON object that is signed with the secret, whatever its fields."""
    _check_size(body)
    if not secret.get_secret_value():
        raise BadSignature("No webhook secret is set, so no signature can be trusted.")
    if not signature:
        raise BadSignature(f"The webhook has no {SIGNATURE_HEADER} header.")
    expected = compute_signature(body, secret.get_secret_value())
    if not (signature.isascii() and hmac.compare_digest(expected, signature)):
        raise BadSignature("The webhook's signature is wrong.")


def _check_size(body: bytes) -> None:
    if len(body) > MAX_BODY_BYTES:
        raise OversizedBody(f"The webhook's body is over {MAX_BODY_BYTES:,} bytes.")


def _parse_body(body: bytes) -> dict[str, Any]:
    try:
        document = json.loads(body)
    except RecursionError:
        raise MalformedBody(_TOO_DEEP) from None
    except ValueError:
        raise MalformedBody("The webhook's body is not JSON.") from None
    if not isinstance(document, dict):
        raise MalformedBody("The webhook's body is not a JSON object.")
    level: list[Any] = [document]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    if level:
        raise MalformedBody(_TOO_DEEP)
    return document
