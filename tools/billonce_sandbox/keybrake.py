"""A Keybrake simulator that proxies the Stripe simulator.

It follows Keybrake's public pages. For undocumented behavior it assumes that an allowed path
covers its subpaths, and that a confirm counts its intent's amount against the cap.
"""

import json
import secrets
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from http import HTTPStatus
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from billonce_sandbox.stripe import Reply, StripeSimulator

DAILY_FORM, LIFETIME_FORM = "/vault/keys", "/vault-keys"
# Keybrake's pages document different responses to a payment that exceeds the cap.
CAP_REFUSALS: dict[str, tuple[int, dict[str, Any]]] = {
    "402": (402, {"error": "spend_cap_exceeded"}),
    "402 with no code": (402, {"error": {"type": "card_error", "message": "Not allowed."}}),
    "429": (429, {"error": "Daily limit reached.", "spent_today_usd": 100}),
}


@dataclass
class MintedKey:
    cap_cents: int
    expires_at: datetime
    endpoints: list[str]
    counted: dict[str, int] = field(default_factory=dict)


class KeybrakeStandIn:
    """A WSGI application: minting at either path, and Stripe's API under `/stripe`."""

    def __init__(self, stripe: StripeSimulator, api_key: str = "kb_sandbox") -> None:
        self.api_key = api_key
        self.cap_refusal = "402"
        self.keys: dict[str, MintedKey] = {}
        self.refusals = 0
        self._stripe = stripe
        self._lock = threading.Lock()

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        token = environ.get("HTTP_AUTHORIZATION", "").removeprefix("Bearer ")
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        path = environ["PATH_INFO"]
        if path in (DAILY_FORM, LIFETIME_FORM):
            reply = self._mint_key(path, token, body)
        elif path.startswith("/stripe/"):
            reply = self._forward_request(environ, path.removeprefix("/stripe"), token, body)
        else:
            reply = _build_json_reply(404, {"error": "not found"})
        start_response(
            f"{reply.status} {HTTPStatus(reply.status).phrase}",
            [*reply.headers.items(), ("Content-Length", str(len(reply.body)))],
        )
        return [reply.body]

    def _mint_key(self, form: str, token: str, body: bytes) -> Reply:
        if token != self.api_key:
            return _build_json_reply(401, {"error": "unknown API key"})
        fields = json.loads(body, parse_float=Decimal)
        form_fields = (
            {"daily_usd_cap", "expires_at"}
            if form == DAILY_FORM
            else {"spend_cap_usd", "ttl_seconds"}
        )
        if set(fields) != {"label", "vendor", "allowed_endpoints", *form_fields}:
            return _build_json_reply(400, {"error": "wrong fields"})
        if form == DAILY_FORM:
            cap, expires_at = fields["daily_usd_cap"], datetime.fromisoformat(fields["expires_at"])
        else:
            cap = fields["spend_cap_usd"]
            expires_at = self._stripe.clock() + timedelta(seconds=fields["ttl_seconds"])
        secret = f"vault_key_{secrets.token_hex(16)}"
        self.keys[secret] = MintedKey(int(cap * 100), expires_at, fields["allowed_endpoints"])
        return _build_json_reply(200, {"vault_key": secret})

    def _forward_request(
        self, environ: WSGIEnvironment, path: str, token: str, body: bytes
    ) -> Reply:
        key = self.keys.get(token)
        if key is None or key.expires_at <= self._stripe.clock():
            return _build_json_reply(
                401, {"error": f"{token} {'has expired' if key else 'is unknown'}"}
            )
        if not any(f"{path}/".startswith(f"{allowed}/") for allowed in key.endpoints):
            refusal = {
                "error": "not allowed",
                "allowed_endpoints": key.endpoints,
                "attempted": path,
            }
            return _build_json_reply(403, refusal)
        if path.endswith("/confirm") and not self._try_reserve_spend(key, path.split("/")[-2]):
            return _build_json_reply(*CAP_REFUSALS[self.cap_refusal])
        headers = {
            "Authorization": f"Bearer {self._stripe.secret_key}",
            "Idempotency-Key": environ.get("HTTP_IDEMPOTENCY_KEY", ""),
        }
        query = environ.get("QUERY_STRING", "")
        return self._stripe.handle_request(environ["REQUEST_METHOD"], path, query, headers, body)

    def _try_reserve_spend(self, key: MintedKey, intent_id: str) -> bool:
        amounts = {
            each.id: each.amount for each in self._stripe.list_intents() if each.id == intent_id
        }
        with self._lock:
            if sum((key.counted | amounts).values()) > key.cap_cents:
                self.refusals += 1
                return False
            key.counted |= amounts
            return True


def _build_json_reply(status: int, document: dict[str, Any]) -> Reply:
    return Reply(
        status=status,
        headers={"Content-Type": "application/json"},
        body=json.dumps(document).encode(),
    )
