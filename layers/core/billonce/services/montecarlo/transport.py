"""GraphQL over HTTPS, with a few short retries."""

import json
from collections.abc import Mapping
from typing import Any

import requests
from pydantic import SecretStr
from tenacity import (
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    stop_after_delay,
    wait_random_exponential,
)

from billonce.model.errors import GateUnavailable
from billonce.services.montecarlo.replies import get_first_error, sanitize_text

# A page of 100 alerts is about 50 kB.
MAX_ANSWER_BYTES = 4 * 1024 * 1024

_CONNECT_SECONDS = 3
# Monte Carlo allows a request 30 seconds.
_READ_SECONDS = 31
_ATTEMPTS = 3
# Shorter than the read timeout, so that a request that timed out is not retried.
_RETRY_WITHIN_SECONDS = 11
_BROKEN_CONNECTION = (requests.ConnectionError, requests.exceptions.ChunkedEncodingError)


class _TransientError(GateUnavailable):
    """A retryable failure."""


class GraphQL:
    """Every request is safe to retry: at worst a circuit-breaker rule runs twice."""

    def __init__(
        self, endpoint: str, key_id: str, token: SecretStr, *, read_seconds: float = _READ_SECONDS
    ) -> None:
        self._endpoint = endpoint
        self._key_id = key_id
        self._token = token
        self._read_seconds = read_seconds
        self._session = requests.Session()

    def execute(self, query: str, variables: Mapping[str, Any]) -> dict[str, Any]:
        """Return the full GraphQL response, or raise `GateUnavailable`."""
        retrying = Retrying(
            retry=retry_if_exception_type(_TransientError),
            stop=stop_after_attempt(_ATTEMPTS) | stop_after_delay(_RETRY_WITHIN_SECONDS),
            wait=wait_random_exponential(multiplier=0.25, max=1),
            reraise=True,
        )
        try:
            return retrying(self._execute_once, {"query": query, "variables": variables})
        except GateUnavailable as error:
            message = str(error)
        # Outside the handler, so that no exception that holds the headers is chained to this one.
        raise GateUnavailable(message)

    def _execute_once(self, request: Mapping[str, Any]) -> dict[str, Any]:
        try:
            body = json.loads(self._post_request(request))
        except ValueError, RecursionError:
            body = None
        if not isinstance(body, dict):
            raise _TransientError("Monte Carlo's answer is not a JSON object.")
        if error := get_first_error(body):
            code, message = error
            kind = _TransientError if code == "REQUEST_TIMEOUT" else GateUnavailable
            message = message.replace(self._token.get_secret_value(), "***")
            raise kind(f"Monte Carlo answered with an error: {sanitize_text(message)}")
        return body

    def _post_request(self, request: Mapping[str, Any]) -> bytes:
        try:
            with self._session.post(
                self._endpoint,
                json=request,
                headers=self._build_auth_headers(),
                timeout=(_CONNECT_SECONDS, self._read_seconds),
                # `requests` would forward the `x-mcd-token` header to the redirect target.
                allow_redirects=False,
                stream=True,
            ) as response:
                _check_status(response.status_code)
                return _read_body(response)
        except requests.Timeout:
            raise _TransientError("Monte Carlo did not answer in time.") from None
        except _BROKEN_CONNECTION as error:
            raise _TransientError(
                f"Monte Carlo cannot be reached ({type(error).__name__})."
            ) from None
        except (requests.RequestException, ValueError) as error:
            raise GateUnavailable(
                f"Monte Carlo cannot be asked ({type(error).__name__}). Check MCD_API_ENDPOINT."
            ) from None

    def _build_auth_headers(self) -> dict[str, str]:
        headers = {"x-mcd-id": self._key_id, "x-mcd-token": self._token.get_secret_value()}
        for value in headers.values():
            if not (value and value.isascii() and value.isprintable() and " " not in value):
                raise GateUnavailable(
                    "Monte Carlo's key id or token is empty, or has a space or a stray character."
                )
        return headers


def _check_status(status: int) -> None:
    if status in (401, 403):
        raise GateUnavailable(
            f"Monte Carlo refused the API key (HTTP {status}). "
            "Check MCD_DEFAULT_API_ID and MCD_DEFAULT_API_TOKEN."
        )
    if status == 429:
        raise _TransientError("Monte Carlo is rate limiting (HTTP 429). Check the daily API quota.")
    if status >= 500:
        raise _TransientError(f"Monte Carlo is unavailable (HTTP {status}).")
    if not 200 <= status < 300:
        raise GateUnavailable(f"Monte Carlo answered HTTP {status}. Check MCD_API_ENDPOINT.")


def _read_body(response: requests.Response) -> bytes:
    content = bytearray()
    for chunk in response.iter_content(64 * 1024):
        content += chunk
        if len(content) > MAX_ANSWER_BYTES:
            raise GateUnavailable(f"Monte Carlo's answer is over {MAX_ANSWER_BYTES:,} bytes.")
    return bytes(content)
