"""Composition root: builds the application's dependencies from `Settings`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from datetime import timedelta
from functools import cached_property
from typing import Self
from wsgiref.types import WSGIApplication

from billonce.billing.context import Billing, get_infinite_timeout
from billonce.db import Database
from billonce.ledger.ledger import Ledger
from billonce.ledger.schema import SCHEMA
from billonce.model.alerts import DataMonitor
from billonce.model.clock import Clock, read_system_clock
from billonce.model.errors import BadInput
from billonce.model.rules import Invoicing, JumpRule, Rules
from billonce.model.vault import Vault
from billonce.services.montecarlo.monitor import MonteCarlo, WatchConfig
from billonce.services.montecarlo.transport import GraphQL
from billonce.services.stripe.gateway import StripeConnection
from billonce.services.usage import UsageSource, open_usage
from billonce.settings import INVOKE_SCHEME, Settings, require_setting
from billonce.vault.budgets import Budgets
from billonce.vault.operator_keys import OperatorKeys
from billonce.vault.transports import create_wsgi_application
from billonce.wiring.keybrake import KeybrakeProvider
from billonce.wiring.provider import VaultProvider
from billonce.wiring.vault import VaultDependencies
lazy from billonce.services.aws.private_proxy import connect_by_invoke

# Serves an application on loopback, and yields its URL.
Host = Callable[[WSGIApplication], AbstractContextManager[str]]

# A worker holds a connection for one statement at a time, so a small pool suffices.
_LEDGER_CONNECTIONS = 4


def _connect_to_proxy(address: str) -> AbstractContextManager[StripeConnection]:
    if not address.startswith(INVOKE_SCHEME):
        return StripeConnection.open_pooled(address)
    return connect_by_invoke(address.removeprefix(INVOKE_SCHEME), address)


class App:
    """Dependencies of one command or invocation, built lazily and closed together."""

    def __init__(
        self,
        settings: Settings,
        *,
        actor: str,
        clock: Clock = read_system_clock,
        host: Host | None = None,
        connections: int = _LEDGER_CONNECTIONS,
        seconds_left: Callable[[], float] = get_infinite_timeout,
        usage_override: str | None = None,
    ) -> None:
        self.settings = settings
        self.actor = actor
        self.clock = clock
        self._usage_override = usage_override
        self._host = host
        self._connections = connections
        self._seconds_left = seconds_left
        self._exit_stack = ExitStack()
        self.vault_parts = self._exit_stack.enter_context(VaultDependencies(settings, clock))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    @cached_property
    def rules(self) -> Rules:
        settings = self.settings
        return Rules(
            first_period=settings.billonce_first_period,
            namespace=settings.billonce_namespace,
            rate=settings.billonce_rate,
            workers=settings.billonce_workers,
            gate_seconds=settings.billonce_gate_seconds,
            retry_waits=[timedelta(days=days) for days in settings.billonce_retry_days],
            jump=JumpRule(settings.billonce_jump_factor, settings.billonce_jump_floor),
            earlier_descriptions=settings.billonce_earlier_descriptions,
            invoicing=Invoicing(
                default_terms=settings.billonce_collection,
                fallback=settings.billonce_fallback,
                taxed=settings.billonce_automatic_tax,
                has_terms_column=bool(settings.billonce_terms_column),
            ),
        )

    @cached_property
    def ledger(self) -> Ledger:
        url = self.settings.ledger_url
        database = self._exit_stack.enter_context(Database(url, size=self._connections))
        SCHEMA.require_current(database)
        return Ledger(database, url, self.clock, self.actor)

    @cached_property
    def usage(self) -> UsageSource:
        override = self._usage_override
        return open_usage(
            self.settings.billonce_usage if override is None else override,
            is_override=override is not None,
            columns=self.settings.billonce_usage_columns,
            database_url=self.settings.billonce_usage_database_url,
            readiness_query=self.settings.billonce_readiness_query,
            line_columns=self.settings.billonce_line_columns,
            terms_column=self.settings.billonce_terms_column,
        )

    @cached_property
    def vault_provider(self) -> VaultProvider:
        if self.settings.keybrake_api_key:
            return KeybrakeProvider(self.settings, self.vault_parts, lambda: self.ledger)
        return VaultProvider(self.settings, self.vault_parts)

    @property
    def budgets(self) -> Budgets:
        return self.vault_provider.get_budgets()

    @property
    def operator_keys(self) -> OperatorKeys:
        return self.vault_provider.get_operator_keys()

    @cached_property
    def vault(self) -> Vault:
        return self.vault_provider.get_vault()

    @cached_property
    def stripe(self) -> StripeConnection:
        url = self.vault_provider.get_proxy_url()
        if url is None:
            if self._host is None:
                raise BadInput("BILLONCE_PROXY_URL is not set. Set it to the vault's proxy.")
            url = self._exit_stack.enter_context(
                self._host(create_wsgi_application(self.vault_parts.proxy))
            )
        return self.vault_provider.adapt_connection(
            self._exit_stack.enter_context(_connect_to_proxy(url))
        )

    @cached_property
    def billing(self) -> Billing:
        return Billing(
            self.ledger,
            self.rules,
            self.usage,
            self.vault,
            self.stripe,
            self.create_monitor,
            can_poll=self.vault_provider.can_poll(),
            seconds_left=self._seconds_left,
        )

    def create_monitor(self) -> DataMonitor | None:
        settings = self.settings
        if settings.billonce_gate == "none":
            return None
        alternative = ", or set BILLONCE_GATE=none to bill with no check for incidents"
        graphql = GraphQL(
            settings.mcd_api_endpoint,
            require_setting(
                settings.mcd_default_api_id,
                "MCD_DEFAULT_API_ID",
                f"the id of a Monte Carlo API key{alternative}",
            ),
            require_setting(
                settings.mcd_default_api_token, "MCD_DEFAULT_API_TOKEN", "that key's secret"
            ),
        )
        watch = WatchConfig(
            settings.billonce_watched_tables,
            settings.billonce_watched_monitors,
            settings.billonce_ignored_alert_types,
            settings.billonce_ignored_priorities,
            settings.billonce_circuit_breakers,
            timedelta(days=settings.billonce_alert_lookback_days),
        )
        require_setting(
            watch.tables or watch.monitor_ids or watch.breaker_rules,
            "BILLONCE_WATCHED_TABLES",
            f"the usage tables, each as database:schema.table{alternative}",
        )
        return MonteCarlo(graphql, watch, self.clock)
