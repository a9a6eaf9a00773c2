"""Minting and revoking vault keys. Only a key's hash is stored."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

import psycopg2
from pydantic import SecretStr

from billonce.db import Database
from billonce.model.clock import Clock
from billonce.model.errors import BadInput, BillonceError, VaultUnavailable
from billonce.model.period import Period
from billonce.model.vault import (
    DEFAULT_GROWTH_LIMIT_PERCENT,
    DEFAULT_HEADROOM_PERCENT,
    Budget,
    VaultKey,
)
from billonce.vault.budgets import Budgets
from billonce.vault.schema import QUERIES, call_with_one_retry

KEY_PREFIX = "vault_key_"
# Long enough for a script that is given one key for a month's billing and its retries.
LONGEST_LIFETIME = timedelta(days=92)
# The maximum length of a Stripe metadata value, which is how a namespace is sent.
_MAX_NAME_LENGTH = 500


def hash_key(secret: str) -> str:
    """A key is 256 random bits, so a fast hash with no salt is enough."""
    return hashlib.sha256(secret.encode()).hexdigest()


def generate_key(expires_at: datetime, budgets: dict[str, Budget], live: bool | None) -> VaultKey:
    secret = SecretStr(KEY_PREFIX + secrets.token_hex(32))
    return VaultKey(f"vk_{secrets.token_hex(12)}", secret, expires_at, budgets, live)


def require_names(namespace: str, label: str) -> None:
    for field_name, name in (("namespace", namespace), ("label", label)):
        if not (0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable()):
            raise BadInput(f"A key's {field_name} is 1 to {_MAX_NAME_LENGTH} printable characters.")


@contextmanager
def translate_vault_errors() -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except BillonceError as error:
        raise VaultUnavailable(f"The vault is unavailable. {error}") from error
    except psycopg2.ProgrammingError as error:
        raise VaultUnavailable(
            f"The vault's database is not ready: {error.diag.message_primary}."
            " Run `billonce migrate`."
        ) from error
    except psycopg2.Error as error:
        raise VaultUnavailable(
            f"The vault's database failed: {error.diag.message_primary}"
        ) from error


class LocalVault:
    """The vault, for a process that can reach its database."""

    def __init__(
        self,
        database: Database,
        clock: Clock,
        *,
        headroom_percent: int = DEFAULT_HEADROOM_PERCENT,
        live: bool | None,
        first_period: Period | None = None,
        growth_limit_percent: int = DEFAULT_GROWTH_LIMIT_PERCENT,
    ) -> None:
        self._database = database
        self._clock = clock
        self._budgets = Budgets(
            database,
            clock,
            headroom_percent=headroom_percent,
            growth_limit_percent=growth_limit_percent,
        )
        self._live = live
        self._first_period = first_period

    def mint(self, period: Period, *, namespace: str, label: str, lifetime: timedelta) -> VaultKey:
        if not timedelta(0) < lifetime <= LONGEST_LIFETIME:
            raise BadInput(f"A key's lifetime is above 0 and at most {LONGEST_LIFETIME.days} days.")
        require_names(namespace, label)
        with translate_vault_errors():
            return call_with_one_retry(lambda: self._mint_key(period, namespace, label, lifetime))

    def revoke(self, key_id: str) -> None:
        """Calls already forwarded still finish. An unknown or revoked key is no error."""
        with translate_vault_errors():
            call_with_one_retry(
                lambda: self._database.run(QUERIES.revoke_key, id=key_id, now=self._clock())
            )

    def prune(self, older_than: timedelta) -> dict[str, int]:
        """Delete the expired keys and the logged calls that are older than `older_than`."""
        if older_than < timedelta(0):
            raise BadInput("The vault's retention cannot be negative.")
        before = self._clock() - older_than
        with translate_vault_errors():
            return dict(self._database.run(QUERIES.prune, before=before)._asdict())

    def _mint_key(
        self, period: Period, namespace: str, label: str, lifetime: timedelta
    ) -> VaultKey:
        self._budgets.require_ended(period)
        may_charge = self._first_period is None or period >= self._first_period
        # A month billed before the first period was raised may have payments to settle or cancel.
        if not (
            may_charge or self._database.run(QUERIES.has_budget_or_payments, period=str(period))
        ):
            raise BadInput(
                f"{period} is before the first period, {self._first_period},"
                " so the vault gives no key for it."
            )
        now = self._clock()
        key = generate_key(
            now + lifetime, self._budgets.freeze_budgets(period) if may_charge else {}, self._live
        )
        self._database.run(
            QUERIES.insert_key,
            id=key.id,
            secret_hash=hash_key(key.secret.get_secret_value()),
            period=str(period),
            namespace=namespace,
            label=label,
            now=now,
            expires_at=key.expires_at,
            may_charge=may_charge,
        )
        return key
