"""The HTTP client for Stripe. No other module of the proxy holds the Stripe key."""

import re
from typing import Protocol

import certifi
import urllib3
from pydantic import SecretStr

from billonce.model.errors import BadInput
from billonce.model.vault import MODE_HEADER
from billonce.settings import get_stripe_key_mode, require_stripe_context
from billonce.vault.messages import Reply, Request

_CONNECT_TIMEOUT_SECONDS = 5
# Below the SDK's 80-second timeout, so that the proxy replies before the caller times out.
_READ_TIMEOUT_SECONDS = 70
_POOL_SIZE = 256


class UpstreamFailed(Exception):
    """No reply came, so the call may or may not have taken effect."""


class Upstream(Protocol):
    def send(self, request: Request) -> Reply:
        """Send once, with the Stripe key added. Raises `UpstreamFailed`."""


class StripeUpstream:
    """Safe to share between threads. It never retries and never follows a redirect."""

    def __init__(
        self,
        api_base: str,
        secret_key: SecretStr,
        *,
        context: str | None = None,
        timeout_seconds: float = _READ_TIMEOUT_SECONDS,
    ) -> None:
        secret = secret_key.get_secret_value().strip()
        # Validate here, because urllib3's invalid-header error would contain the key.
        if not re.fullmatch(r"[!-~]+", secret):
            raise BadInput("The Stripe key is empty, or has a character that no key has.")
        require_stripe_context(secret_key, context)
        try:
            base = urllib3.util.parse_url(api_base)
        except ValueError:
            base = urllib3.util.Url()
        if base.scheme not in ("http", "https") or not base.host:
            raise BadInput("Stripe's API base must be a URL, such as https://api.stripe.com.")
        self._authorization = SecretStr(f"Bearer {secret}")
        self._context = {"Stripe-Context": context} if context else {}
        mode = get_stripe_key_mode(secret_key)
        self._mode: dict[str, str] = {MODE_HEADER: mode} if mode else {}
        self._prefix = (base.path or "").rstrip("/")
        self._pool = urllib3.PoolManager(
            maxsize=_POOL_SIZE,
            timeout=urllib3.Timeout(connect=_CONNECT_TIMEOUT_SECONDS, read=timeout_seconds),
            ca_certs=certifi.where(),
        ).connection_from_url(api_base)

    def send(self, request: Request) -> Reply:
        headers = {
            **request.headers,
            **self._context,
            "Authorization": self._authorization.get_secret_value(),
            "User-Agent": "billonce-vault",
        }
        try:
            response = self._pool.urlopen(
                request.method,
                self._prefix + request.path + (f"?{request.query}" if request.query else ""),
                body=request.body or None,
                headers=headers,
                retries=False,
                redirect=False,
            )
        except urllib3.exceptions.HTTPError as error:
            raise UpstreamFailed(type(error).__name__) from None
        return Reply(response.status, dict(response.headers) | self._mode, response.data)

    def close(self) -> None:
        self._pool.close()
