"""Vault dependencies. The vault's functions import only this, so they never load the ledger."""

from contextlib import ExitStack, closing
from functools import cached_property
from typing import Self

from billonce.db import Database
from billonce.model.clock import Clock, read_system_clock
from billonce.model.vault import Vault
from billonce.settings import Settings, require_setting
from billonce.vault.budgets import Budgets
from billonce.vault.keys import LocalVault
from billonce.vault.operator_keys import OperatorKeys
from billonce.vault.proxy import Proxy
from billonce.vault.schema import SCHEMA
from billonce.vault.upstream import StripeUpstream
lazy from billonce.services.aws.vault import FunctionVault

# Default pool size. Connections are opened lazily.
_MAX_CONNECTIONS = 4


class VaultDependencies:
    def __init__(
        self,
        settings: Settings,
        clock: Clock = read_system_clock,
        connections: int = _MAX_CONNECTIONS,
    ) -> None:
        self._connections = connections
        self._settings = settings
        self._clock = clock
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    @cached_property
    def database(self) -> Database:
        # A warm proxy retries after a failure, and must not leak connections.
        with ExitStack() as exit_stack:
            database = Database(self._settings.vault_url, size=self._connections, reconnect=True)
            SCHEMA.require_current(exit_stack.enter_context(database))
            self._exit_stack.push(exit_stack.pop_all())
        return database

    @cached_property
    def budgets(self) -> Budgets:
        return Budgets(
            self.database,
            self._clock,
            headroom_percent=self._settings.billonce_headroom_percent,
            growth_limit_percent=self._settings.billonce_growth_limit_percent,
        )

    @cached_property
    def local_vault(self) -> LocalVault:
        return LocalVault(
            self.database,
            self._clock,
            headroom_percent=self._settings.billonce_headroom_percent,
            growth_limit_percent=self._settings.billonce_growth_limit_percent,
            live=self._live,
            first_period=self._settings.billonce_first_period,
        )

    @cached_property
    def operator_keys(self) -> OperatorKeys:
        """Never through the vault's function, which billing can invoke."""
        return OperatorKeys(self.database, self._clock, live=self._live)

    @property
    def _live(self) -> bool | None:
        mode = self._settings.stripe_key_mode
        # A proxy elsewhere may hold another key than this process does.
        is_test = mode == "test" and self._settings.proxy_address is None
        return mode == "live" or (False if is_test else None)

    @cached_property
    def vault(self) -> Vault:
        """The vault from which billing mints its keys."""
        if function := self._settings.billonce_vault_function:
            return FunctionVault(function)
        return self.local_vault

    @cached_property
    def proxy(self) -> Proxy:
        key = require_setting(
            self._settings.stripe_secret_key,
            "STRIPE_SECRET_KEY",
            "a Stripe key, or set BILLONCE_PROXY_URL to a proxy that has one",
        )
        upstream = StripeUpstream(
            self._settings.stripe_api_base, key, context=self._settings.stripe_context
        )
        return Proxy(self.database, self._exit_stack.enter_context(closing(upstream)), self._clock)
