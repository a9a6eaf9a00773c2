"""Clients for the vault's Lambda functions."""

import json
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from pydantic import TypeAdapter, ValidationError

from billonce.model.errors import BadInput, BillonceError, VaultUnavailable
from billonce.model.period import Period
from billonce.model.vault import VaultKey
from billonce.services.aws.clients import get_aws_client, translate_aws_errors
from billonce.services.aws.invoking import invoke_when_ready

# Only a direct invoke can send this. A request to the proxy's URL arrives inside other keys.
MODE_QUESTION = {"action": "mode"}

_KEY = TypeAdapter(VaultKey)
# After this timeout the run halts. The function is Active again by the next sweep.
_READY_TIMEOUT_SECONDS = 60


class FunctionVault:
    """A retried call may mint a second key. No caller receives it, and it adds no budget."""

    def __init__(self, function: str) -> None:
        self._function = function

    def mint(self, period: Period, *, namespace: str, label: str, lifetime: timedelta) -> VaultKey:
        request = {
            "action": "mint",
            "period": str(period),
            "namespace": namespace,
            "label": label,
            "lifetime_seconds": lifetime.total_seconds(),
        }
        try:
            return _KEY.validate_python(_invoke_vault_function(self._function, request))
        except ValidationError:
            raise VaultUnavailable(f"{self._function} did not answer with a key.") from None

    def revoke(self, key_id: str) -> None:
        _invoke_vault_function(self._function, {"action": "revoke", "key_id": key_id})


def serialize_vault_key(key: VaultKey) -> dict[str, Any]:
    """The result includes the key's secret, so use it only in the response to `mint`."""
    return asdict(key) | {
        "secret": key.secret.get_secret_value(),
        "expires_at": key.expires_at.isoformat(),
    }


def is_proxy_live(function: str) -> bool:
    """Whether the proxy's Stripe key is live. Only an explicit `live: false` means test mode."""
    return _invoke_vault_function(function, MODE_QUESTION).get("live") is not False


def _invoke_vault_function(function: str, request: dict[str, Any]) -> dict[str, Any]:
    try:
        with translate_aws_errors(f"invoke {function}"):
            response = invoke_when_ready(
                get_aws_client("lambda"), function, request, _READY_TIMEOUT_SECONDS
            )
            reply = json.load(response["Payload"])
    except BillonceError as error:
        raise VaultUnavailable(f"The vault is unavailable. {error}") from None
    except ValueError:
        reply = None
    match reply:
        case {"errorMessage": message}:
            raise VaultUnavailable(f"The vault is unavailable. {function} failed: {message}")
        case {"error": {"message": message, "exit_status": BadInput.exit_status}}:
            raise BadInput(message)
        case {"result": dict(result)} if "FunctionError" not in response:
            return result
    raise VaultUnavailable(f"The vault is unavailable. {function} gave no answer that can be read.")
