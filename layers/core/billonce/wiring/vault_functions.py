"""Event handlers of the vault function and the proxy function."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from billonce.model.errors import BadInput, DatabaseUnavailable
from billonce.model.forwarding import ForwardEvent
from billonce.services.aws.vault import MODE_QUESTION, is_proxy_live, serialize_vault_key
from billonce.settings import Settings, load_settings, require_stripe_context
from billonce.vault.messages import Reply, Request
from billonce.vault.proxy import build_invalid_key_reply, build_unavailable_reply, extract_vault_key
from billonce.vault.transports import Handler, handle_calls, handle_function_url
from billonce.wiring.environment import load_function_settings, read_secret_settings
from billonce.wiring.events import (
    MintEvent,
    PruneEvent,
    RevokeEvent,
    build_error_response,
    parse_event,
)
from billonce.wiring.telemetry import logger
from billonce.wiring.vault import VaultDependencies


def handle_vault_event(event: Any, settings: Settings | None = None) -> dict[str, Any]:
    settings = settings or load_function_settings()
    with VaultDependencies(settings) as parts:
        try:
            return {"result": _dispatch_action(event, settings, parts)}
        except BadInput as error:
            logger.warning("Refused", reason=str(error))
            return build_error_response(error)


def _dispatch_action(event: Any, settings: Settings, parts: VaultDependencies) -> dict[str, Any]:
    match event:
        case {"action": "revoke"}:
            key_id = parse_event(RevokeEvent, event).key_id
            parts.local_vault.revoke(key_id)
            return {"revoked": key_id}
        case {"action": "prune"}:
            # Retention comes from the vault's settings, so that no caller can erase its audit
            # trail.
            parse_event(PruneEvent, event)
            pruned = parts.local_vault.prune(timedelta(days=settings.billonce_retention_days))
            logger.info("Pruned", pruned=pruned)
            return pruned
    request = parse_event(MintEvent, event)
    proxy = settings.billonce_proxy_function
    live = is_proxy_live(proxy) if proxy else settings.stripe_key_is_live
    key = parts.local_vault.mint(
        request.period,
        namespace=request.namespace,
        label=request.label,
        lifetime=timedelta(seconds=request.lifetime_seconds),
    )
    logger.info("Minted", key_id=key.id, period=str(request.period), label=request.label, live=live)
    return serialize_vault_key(replace(key, live=live))


@dataclass(frozen=True)
class _FixedReplyHandler:
    reply: Reply

    def handle(self, request: Request) -> Reply:
        return self.reply


class WarmProxy:
    """Keeps its connections from one invocation to the next, until a secret is rotated."""

    def __init__(self) -> None:
        self._exit_stack = ExitStack()
        self._secrets: dict[str, Any] | None = None

    def handle_event(self, event: Any) -> dict[str, Any]:
        if event == MODE_QUESTION:
            self._reload_if_secrets_changed()
            # Raised here, the error reaches the mint caller. At the function URL it would be a bare
            # 502.
            require_stripe_context(self._settings.stripe_secret_key, self._settings.stripe_context)
            return {"result": {"live": self._settings.stripe_key_is_live}}
        match event:
            case {"requestContext": _}:
                return handle_function_url(
                    self._select_handler([event.get("headers") or {}]), event
                )
        try:
            calls = parse_event(ForwardEvent, event).calls
        except BadInput as error:
            return build_error_response(error)
        return {
            "result": handle_calls(self._select_handler([call.headers for call in calls]), calls)
        }

    def _select_handler(self, headers: list[dict[str, str]]) -> Handler:
        """The URL is public, so a request without a key reads no secret and opens no connection."""
        if not any(map(extract_vault_key, headers)):
            return _FixedReplyHandler(build_invalid_key_reply())
        self._reload_if_secrets_changed()
        try:
            return self._parts.proxy
        except DatabaseUnavailable as error:
            return _FixedReplyHandler(build_unavailable_reply(error))

    def _reload_if_secrets_changed(self) -> None:
        if (secrets := read_secret_settings()) != self._secrets:
            self._settings = load_settings(**secrets)
            self.close()
            # An invocation's calls share one connection: none holds it during a Stripe request.
            self._parts = self._exit_stack.enter_context(
                VaultDependencies(self._settings, connections=1)
            )
            self._secrets = secrets

    def close(self) -> None:
        self._exit_stack.close()
        self._secrets = None


handle_proxy_event = WarmProxy().handle_event
