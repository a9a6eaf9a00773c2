"""Keybrake as the vault. It issues keys and enforces their caps; budgets are stored locally."""

import json
import logging
import secrets
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import timedelta

import requests
from pydantic import SecretStr

from billonce.db import Connection, Database
from billonce.model.clock import Clock
from billonce.model.errors import VaultUnavailable
from billonce.model.period import Period
from billonce.model.vault import DEFAULT_GROWTH_LIMIT_PERCENT, Budget, VaultKey
from billonce.vault.budgets import Budgets

logger = logging.getLogger(__name__)

PROXY_URL = "https://proxy.keybrake.com/stripe"
# Of the two published minting forms, the one at this path takes a daily cap and a time.
_DAILY_FORM_PATH = "/vault/keys"
_ENDPOINTS = [
    "/v1/payment_intents",
    "/v1/customers",
    "/v1/charges",
    "/v1/disputes",
    "/v1/setup_intents",
]
# A cap of zero might be interpreted as unlimited. One cent is below Stripe's minimum charge.
_MIN_CAP_CENTS = 1
_TIMEOUT_SECONDS = (5, 20)

# Returns the amounts that a period has collected or may have collected, by currency.
Spent = Callable[[Period], Mapping[str, int]]


class BudgetsFromLedger(Budgets):
    """Reads spending from the ledger: payments bypass our proxy, so the vault records none."""

    def __init__(
        self,
        database: Database,
        clock: Clock,
        spent: Spent,
        *,
        headroom_percent: int,
        billed: Spent | None = None,
        growth_limit_percent: int = DEFAULT_GROWTH_LIMIT_PERCENT,
    ) -> None:
        super().__init__(
            database,
            clock,
            headroom_percent=headroom_percent,
            growth_limit_percent=growth_limit_percent,
        )
        self._spent = spent
        self._billed_in = billed or spent

    def _read_stored_budgets(self, connection: Connection, period: Period) -> dict[str, Budget]:
        return self._apply_spent_totals(period, super()._read_stored_budgets(connection, period))

    def _derive_budgets(self, connection: Connection, period: Period) -> dict[str, Budget]:
        return self._apply_spent_totals(period, super()._derive_budgets(connection, period))

    def _get_billed_totals(self, period: Period) -> dict[str, int]:
        # Keybrake caps only USD, so no budget is derived for another currency.
        return {"usd": self._billed_in(period).get("usd", 0)}

    def _apply_spent_totals(self, period: Period, budgets: dict[str, Budget]) -> dict[str, Budget]:
        spent = self._spent(period)
        return {
            currency: replace(budget, reserved_cents=spent.get(currency, 0))
            for currency, budget in budgets.items()
        }


class Keybrake:
    def __init__(self, mint_url: str, api_key: SecretStr, budgets: Budgets, clock: Clock) -> None:
        self._mint_url = mint_url
        self._api_key = api_key
        self._budgets = budgets
        self._clock = clock

    def mint(self, period: Period, *, namespace: str, label: str, lifetime: timedelta) -> VaultKey:
        self._budgets.require_ended(period)
        budgets = self._budgets.freeze_budgets(period)
        if others := sorted(
            c for c, budget in budgets.items() if c != "usd" and budget.limit_cents
        ):
            raise VaultUnavailable(
                f"Keybrake caps US dollars only, and {period} has a budget in {', '.join(others)}."
                " Unset KEYBRAKE_API_KEY to use the built-in vault, or approve a total of 0 there."
            )
        usd = budgets.get("usd")
        remaining_cents = usd.limit_cents - usd.reserved_cents if usd else 0
        expires_at = (self._clock() + lifetime).replace(microsecond=0)
        fields: dict[str, object] = {
            "label": f"billonce {period} {label}",
            "vendor": "stripe",
            "allowed_endpoints": _ENDPOINTS,
        }
        if self._mint_url.rstrip("/").endswith(_DAILY_FORM_PATH):
            cap_field, fields["expires_at"] = "daily_usd_cap", f"{expires_at:%Y-%m-%dT%H:%M:%SZ}"
        else:
            cap_field, fields["ttl_seconds"] = "spend_cap_usd", int(lifetime.total_seconds())
        dollars, cents = divmod(max(remaining_cents, _MIN_CAP_CENTS), 100)
        # Serialized manually, because `json` would need the amount as a float.
        secret = self._request_key(
            f'{{"{cap_field}": {dollars}.{cents:02d}, {json.dumps(fields)[1:]}'
        )
        # Keybrake does not say which Stripe key it holds, so Stripe's replies must show the mode.
        return VaultKey(f"keybrake_{secrets.token_hex(6)}", secret, expires_at, budgets, live=None)

    def revoke(self, key_id: str) -> None:
        logger.debug("Keybrake has no known way to revoke, so %s is left to expire.", key_id)

    def _request_key(self, body: str) -> SecretStr:
        headers = {
            "Authorization": f"Bearer {self._api_key.get_secret_value().strip()}",
            "Content-Type": "application/json",
        }
        try:
            reply = requests.post(
                self._mint_url,
                data=body,
                headers=headers,
                timeout=_TIMEOUT_SECONDS,
                allow_redirects=False,
            )
            key = reply.json()["vault_key"] if reply.status_code in (200, 201) else None
        except requests.JSONDecodeError, KeyError, TypeError:
            key = None
        except (requests.RequestException, UnicodeError) as error:
            # The exception's message can contain the Authorization header.
            raise VaultUnavailable(f"Keybrake cannot be reached: {type(error).__name__}.") from None
        if not (isinstance(key, str) and key and key.isascii() and key.isprintable()):
            raise VaultUnavailable(
                f"Keybrake answered HTTP {reply.status_code} and gave no key."
                " Check KEYBRAKE_API_KEY and KEYBRAKE_MINT_URL."
            )
        return SecretStr(key)
