"""Prevents mixing Stripe's test mode and live mode."""

from collections.abc import Mapping
from typing import Any

from billonce.model.errors import BadInput, Refused
from billonce.model.vault import MODE_HEADER

_NAMES = {True: "live", False: "test"}
_MODES = {name: live for live, name in _NAMES.items()}


class ModeGuard:
    """`ledger_is_live` is the mode in which the ledger has billed, if it has."""

    def __init__(self, ledger_is_live: bool | None, *, allow_live: bool = True) -> None:
        self._ledger_is_live = ledger_is_live
        self._allow_live = allow_live
        # The mode of the last customer or payment that was read by its id.
        self.seen: bool | None = None
        self.is_known = False

    def require_allowed_mode(self, live: bool | None) -> None:
        self.is_known |= live is not None
        if live and not self._allow_live:
            raise Refused("The Stripe key is a live one. To move real money, add --live.")
        if live is not None and self._ledger_is_live not in (None, live):
            raise BadInput(
                f"This ledger has billed in Stripe's {_NAMES[not live]} mode, and the key is a"
                f" {_NAMES[live]} one. Each mode needs a database of its own."
            )

    def check_reply(self, reply: dict[str, Any], headers: Mapping[str, str]) -> None:
        """Behind a third-party proxy, only an object's `livemode` reveals the key's mode."""
        self.require_allowed_mode(_MODES.get(headers.get(MODE_HEADER, "")))
        listed = reply.get("data") or [{}]
        self.require_allowed_mode(reply.get("livemode", listed[0].get("livemode")))
        self.seen = reply.get("livemode", self.seen)
