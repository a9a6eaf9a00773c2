"""Stripe's SDK on urllib3 alone. Its own client adds `requests`, and 30% to billing's CPU time."""

from collections.abc import Mapping
from typing import Any

import stripe
import urllib3

# The proxy's own timeout for Stripe is slightly shorter.
_TIMEOUT = urllib3.Timeout(connect=5, read=80)
_POOL_SIZE = 1024


class PooledClient(stripe.HTTPClient):
    """Thread-safe. It never retries, and follows no redirect."""

    name = "urllib3"

    def __init__(self) -> None:
        super().__init__()
        self._pools = urllib3.PoolManager(
            maxsize=_POOL_SIZE, timeout=_TIMEOUT, ca_certs=stripe.ca_bundle_path
        )

    def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None,
        post_data: Any = None,
        **_: object,
    ) -> tuple[str, int, Mapping[str, str]]:
        # urllib3 would assume plain HTTP, and send the key over it.
        if not url.lower().startswith(("http://", "https://")):
            raise _build_connection_error("its URL must begin with http:// or https://")
        try:
            response = self._pools.urlopen(
                method.upper(), url, body=post_data, headers=headers, retries=False, redirect=False
            )
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            # The error's own text may quote a header, and so the key.
            raise _build_connection_error(type(error).__name__) from None
        return response.data.decode(errors="replace"), response.status, response.headers

    def close(self) -> None:
        self._pools.clear()


def _build_connection_error(cause: str) -> Exception:
    # Only the body's `error.message` is shown to users.
    body = {"error": {"message": f"no answer ({cause})"}}
    return stripe.APIConnectionError(cause, json_body=body, should_retry=True)  # type: ignore[no-untyped-call]
