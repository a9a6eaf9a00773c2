"""Translates Keybrake's errors to Stripe's error format before the SDK parses them.

Keybrake refuses a payment over its cap with 402 or 429, and with a string for `error`. The SDK
crashes on the string. Otherwise it would take the 402 for a decline and the 429 for a rate limit.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

import stripe

from billonce.model.vault import SPEND_CAP_CODE

_REFUSALS = (401, 402, 403, 429)
# Matches `cap` as a whole word, since a random id in Stripe's own 429 can contain it.
_CAP = re.compile(r"spent_today|(?<![a-z0-9])cap(?![a-z0-9])", re.IGNORECASE)
# A 402 from Stripe itself has at least one of these.
_DECLINE_FIELDS = ("code", "decline_code", "charge", "payment_intent")


class ErrorTranslatingClient(stripe.HTTPClient):
    name = "requests"

    def __init__(self, client: stripe.HTTPClient) -> None:
        super().__init__()
        self._client = client

    def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None,
        post_data: Any = None,
        **_: object,
    ) -> tuple[str, int, Mapping[str, str]]:
        body, status, reply_headers = self._client.request(method, url, headers, post_data)
        if status >= 400 and (error := _translate_keybrake_error(status, body)):
            body = json.dumps({"error": error})
        return body, status, reply_headers


def _translate_keybrake_error(status: int, body: str | bytes) -> dict[str, str] | None:
    """`None` if `body` needs no translation. It is never quoted, as it may contain the key."""
    text = body if isinstance(body, str) else body.decode(errors="replace")
    try:
        error = json.loads(text)["error"]
    except ValueError, TypeError, KeyError, RecursionError:
        error = None
    capped = status == 429 and _CAP.search(text)
    is_stripe_error = isinstance(error, dict) and (
        status not in _REFUSALS or any(error.get(field) for field in _DECLINE_FIELDS)
    )
    if is_stripe_error and not capped:
        return None
    if status == 402 or capped:
        return {"code": SPEND_CAP_CODE, "message": "The vault key has no room under its cap."}
    if status == 401 and "expired" in text.lower():
        return {"code": "vault_key_expired", "message": "The vault key has expired."}
    meaning = {401: ": the key is not valid", 403: ": the key may not make this call"}
    return {"message": f"HTTP {status}{meaning.get(status, '')}"}
