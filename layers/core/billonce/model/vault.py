"""Billing's interface to a vault, which issues keys and reports each period's budgets."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, Protocol

from pydantic import SecretStr

from billonce.model.period import Period

DEFAULT_HEADROOM_PERCENT = 110
DEFAULT_GROWTH_LIMIT_PERCENT = 200

SPEND_CAP_CODE = "spend_cap_exceeded"
PAUSED_CODE = "vault_paused"
PERIOD_CLOSED_CODE = "vault_period_closed"
# Stripe's code for a call that it queued, and executes if a reviewer approves it.
APPROVAL_REQUIRED_CODE = "approval_required"
# The proxy's refusals that concern one draft.
LINES_CLOSED_CODE = "vault_lines_closed"
LINES_IN_FLIGHT_CODE = "vault_lines_in_flight"
LINES_UNKNOWN_CODE = "vault_lines_unknown"
# Why a call to a private proxy was not sent: Lambda refused the invoke, or none was free.
THROTTLED_CODE = "vault_throttled"
BUSY_CODE = "vault_busy"
# `live` or `test`, on the proxy's replies. An empty list has no object to tell the mode.
MODE_HEADER = "Billonce-Stripe-Mode"


@dataclass(frozen=True)
class Budget:
    """One period's budget in one currency."""

    expected_cents: int
    limit_cents: int
    # Paid, pending, or reserved for an intent that Stripe has not shown canceled.
    reserved_cents: int
    basis: Literal["approved", "previous_month"]


@dataclass(frozen=True)
class VaultKey:
    id: str
    secret: SecretStr
    expires_at: datetime
    # By currency. In a currency that is missing here, the key can confirm nothing.
    budgets: Mapping[str, Budget]
    # Whether the Stripe key behind the proxy moves real money. `None` if that is not known.
    live: bool | None


class Vault(Protocol):
    """Both methods raise `VaultUnavailable` when the vault cannot answer."""

    def mint(self, period: Period, *, namespace: str, label: str, lifetime: timedelta) -> VaultKey:
        """Issue a key that can pay only for `period`. Minting never resets a budget."""

    def revoke(self, key_id: str) -> None: ...
