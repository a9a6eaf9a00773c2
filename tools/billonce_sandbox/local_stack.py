"""The local services that the Lambda functions depend on, for `sam local invoke`."""

import ipaddress
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from psycopg2.extras import execute_values
from pydantic_settings import PydanticBaseSettingsSource

from billonce.admin.commands import execute
from billonce.admin.roles import SERVICE_ROLES
from billonce.db import Database
from billonce.model.errors import BadInput
from billonce.settings import Settings
from billonce.vault.transports import create_wsgi_application
from billonce.wiring.app import App
from billonce.wiring.vault import VaultDependencies
from billonce.wiring.vault_functions import handle_vault_event
from billonce_http import serve_wsgi
from billonce_sandbox.local_stack_aws import LocalAws
from billonce_sandbox.local_stack_relay import forward_port
from billonce_sandbox.local_stack_variables import (
    PERIOD,
    VAULT_FUNCTION,
    ServiceAddresses,
    build_function_variables,
    build_shell_variables,
)
from billonce_sandbox.montecarlo import MonteCarloSimulator
from billonce_sandbox.postgres import Postgres
from billonce_sandbox.stripe import StripeSimulator

# Docker Desktop forwards this name to the host's loopback. Docker on Linux cannot.
_DOCKER_DESKTOP_HOST = "host.docker.internal"
# `(amount_cents, card behavior)` by customer. Includes a decline and a below-minimum amount.
SAMPLE_USAGE = {f"customer-{number:02d}": (4900 + 350 * number, "ok") for number in range(1, 19)}
SAMPLE_USAGE |= {"customer-19": (12_000, "insufficient_funds"), "customer-20": (30, "ok")}
_USAGE_TABLE = """
    CREATE TABLE usage_events_daily (
        customer_id text, stripe_customer_id text, billing_period text, amount_cents bigint)
"""


@dataclass(frozen=True)
class LocalStack:
    stripe: StripeSimulator
    monte_carlo: MonteCarloSimulator
    database_url: str
    # The JSON document for `sam local invoke --env-vars`.
    env_vars: dict[str, dict[str, str]]
    shell_variables: dict[str, str]


class _IsolatedSettings(Settings):
    """Ignores environment variables, which may reference a real database or key."""

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls, _: object, init_settings: PydanticBaseSettingsSource, **others: object
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)


@contextmanager
def open_local_stack(
    *,
    bridge: str | None = None,
    on_message: Callable[[str], object],
    on_notice: Callable[[str, str], object],
) -> Iterator[LocalStack]:
    """Start all services on loopback, and also on the address `bridge` if it is set."""
    if bridge is not None:
        _require_private_address(bridge)
    stripe, monte_carlo = StripeSimulator(), MonteCarloSimulator()
    with ExitStack() as exit_stack:
        postgres = exit_stack.enter_context(Postgres())
        stripe_url = exit_stack.enter_context(serve_wsgi(stripe, threads=16))
        overrides: dict[str, Any] = {
            "database_url": postgres.get_url(),
            "billonce_first_period": PERIOD,
            "billonce_role_passwords": {
                f"billonce_{d}": secrets.token_hex(12) for d in SERVICE_ROLES
            },
            "stripe_secret_key": stripe.secret_key,
            "stripe_api_base": stripe_url,
        }
        settings = _IsolatedSettings(**overrides)
        _load_sample_data(settings, stripe)
        proxy = exit_stack.enter_context(VaultDependencies(settings)).proxy
        aws = LocalAws(
            {VAULT_FUNCTION: partial(handle_vault_event, settings=settings)}, on_message, on_notice
        )
        ports = {
            "postgres": postgres.port,
            "stripe": _parse_port(stripe_url),
            "monte_carlo": _parse_port(
                exit_stack.enter_context(serve_wsgi(monte_carlo, threads=4))
            ),
            "proxy": _parse_port(
                exit_stack.enter_context(serve_wsgi(create_wsgi_application(proxy), threads=16))
            ),
            "aws": _parse_port(exit_stack.enter_context(serve_wsgi(aws, threads=4))),
        }
        if bridge not in (None, "127.0.0.1"):
            for port in ports.values():
                exit_stack.enter_context(forward_port(str(bridge), port))
        addresses = ServiceAddresses(bridge or _DOCKER_DESKTOP_HOST, **ports)
        yield LocalStack(
            stripe,
            monte_carlo,
            postgres.get_url(),
            build_function_variables(addresses, settings, monte_carlo),
            build_shell_variables(ServiceAddresses("127.0.0.1", **ports), settings, monte_carlo),
        )


def _require_private_address(bridge: str) -> None:
    try:
        address = ipaddress.IPv4Address(bridge)
    except ValueError:
        address = None
    if address is None or address.is_unspecified or not address.is_private:
        raise BadInput(
            f"--bridge {bridge[:40]!r} is not a private IPv4 address."
            " Give the gateway of Docker's bridge, such as 172.17.0.1."
        )


def _parse_port(url: str) -> int:
    return int(urlsplit(url).port or 0)


def _load_sample_data(settings: Settings, stripe: StripeSimulator) -> None:
    rows = []
    for customer, (cents, card) in SAMPLE_USAGE.items():
        stripe_id = f"cus_{customer.removeprefix('customer-')}"
        stripe.add_customer(stripe_id, card)
        rows.append((customer, stripe_id, PERIOD, cents))
    with Database(settings.ledger_url) as database, database.connection() as connection:
        connection.cursor().execute(_USAGE_TABLE)
        execute_values(connection.cursor(), "INSERT INTO usage_events_daily VALUES %s", rows)
    total = sum(cents for cents, _ in SAMPLE_USAGE.values())
    with App(settings, actor="sandbox") as app:
        execute(app, "migrate", {})
        execute(app, "approve", {"period": PERIOD, "expected_totals": {"usd": total}})
