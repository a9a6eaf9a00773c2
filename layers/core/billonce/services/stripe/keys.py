"""The vault key that a run's requests carry."""

import logging
import threading
from datetime import timedelta
from functools import partial
from typing import Protocol, Self

from pydantic import SecretStr

from billonce.model.errors import VaultUnavailable
from billonce.model.period import Period
from billonce.model.result import Cause, RunStoppedError
from billonce.model.vault import Vault, VaultKey

logger = logging.getLogger(__name__)


class KeySource(Protocol):
    def get_secret(self) -> SecretStr: ...

    def renew_key(self, expired: SecretStr) -> None:
        """Replace the expired key, or raise `RunStoppedError`."""


class LeasedKey:
    """Minted on first use, again when it expires, and revoked at the end of a `with` block."""

    def __init__(
        self, vault: Vault, period: Period, namespace: str, label: str, lifetime: timedelta
    ) -> None:
        self._vault = vault
        self._mint = partial(
            vault.mint, period, namespace=namespace, label=label, lifetime=lifetime
        )
        self._lock = threading.Lock()
        self._key: VaultKey | None = None

    def get_or_mint_key(self) -> VaultKey:
        with self._lock:
            if self._key is None:
                try:
                    self._key = self._mint()
                except VaultUnavailable as error:
                    raise RunStoppedError(Cause.VAULT_UNAVAILABLE, str(error)) from error
            return self._key

    def get_secret(self) -> SecretStr:
        return self.get_or_mint_key().secret

    def renew_key(self, expired: SecretStr) -> None:
        with self._lock:
            # Many workers see the expiry at once. Only the first one discards the key.
            if self._key is not None and self._key.secret == expired:
                self._key = None
        self.get_or_mint_key()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._key is not None:
            _revoke_key(self._vault, self._key)


class SingleKey:
    """A non-renewable key. It is revoked at the end of a `with` block."""

    def __init__(self, vault: Vault, key: VaultKey) -> None:
        self._vault = vault
        self._key = key

    def get_secret(self) -> SecretStr:
        return self._key.secret

    def renew_key(self, expired: SecretStr) -> None:
        """Do nothing, so the request fails with the expired key."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _revoke_key(self._vault, self._key)


def _revoke_key(vault: Vault, key: VaultKey) -> None:
    try:
        vault.revoke(key.id)
    except VaultUnavailable as error:
        logger.warning("A vault key was not revoked, and is left to expire: %s", error)
