"""Baseline billing scripts that call Stripe directly with the same SDK."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

import requests
import stripe
from pydantic import SecretStr
from requests.adapters import HTTPAdapter

from benchmarks.product import PERIOD, Env
from billonce.db import connect
from billonce.model.idempotency import DEFAULT_NAMESPACE
from billonce.model.tags import Tags

# As in billonce.
stripe.enable_telemetry = False


@contextmanager
def open_stripe_client(url: str, key: str) -> Iterator[Any]:
    """Yield a client with the SDK's HTTP transport, connection pooling and `trust_env` off."""
    with requests.Session() as session:
        session.trust_env = False
        session.mount(url, HTTPAdapter(pool_maxsize=1024))
        http_client = stripe.RequestsClient(timeout=(5, 80), session=session)
        yield stripe.StripeClient(key, base_addresses={"api": url}, http_client=http_client).v1


def _call_directly(method: Callable[..., Any], *arguments: object) -> Any:
    return method(*arguments)


def charge_customer(
    api: Any, customer: str, cents: int, call: Callable[..., Any] = _call_directly
) -> str:
    """The three requests that billonce makes for a customer. Each goes through `call`."""
    stripe_customer = call(api.customers.retrieve, f"cus_{customer}")
    create_params = {
        "amount": cents,
        "currency": "usd",
        "customer": stripe_customer.id,
        "description": f"Usage billing for {PERIOD}",
        "metadata": Tags(customer, str(PERIOD), DEFAULT_NAMESPACE).as_metadata(),
        "automatic_payment_methods": {"enabled": True},
    }
    intent = call(
        api.payment_intents.create, create_params, {"idempotency_key": f"create-{customer}"}
    )
    confirm_params = {
        "payment_method": stripe_customer.invoice_settings.default_payment_method,
        "off_session": True,
    }
    call(
        api.payment_intents.confirm,
        intent.id,
        confirm_params,
        {"idempotency_key": f"pay-{customer}"},
    )
    return str(intent.id)


def bill_serially(env: Env, amounts_due: dict[str, int]) -> None:
    """For each customer in turn: skip if already billed, charge, and insert a row."""
    with (
        open_stripe_client(env["STRIPE_API_BASE"], env["STRIPE_SECRET_KEY"]) as api,
        closing(connect(SecretStr(env["DATABASE_URL"]))) as connection,
    ):
        cursor = connection.cursor()
        cursor.execute("CREATE TABLE billed (customer_id text PRIMARY KEY, intent_id text)")
        for customer, cents in amounts_due.items():
            cursor.execute("SELECT FROM billed WHERE customer_id = %s", [customer])
            if not cursor.rowcount:
                intent_id = charge_customer(api, customer, cents)
                cursor.execute("INSERT INTO billed VALUES (%s, %s)", [customer, intent_id])


def bill_without_ledger(env: Env, amounts_due: dict[str, int], threads: int) -> None:
    """Make only the Stripe requests, on `threads` threads, without a ledger or proxy."""
    with (
        open_stripe_client(env["STRIPE_API_BASE"], env["STRIPE_SECRET_KEY"]) as api,
        ThreadPoolExecutor(threads) as pool,
    ):
        list(pool.map(lambda entry: charge_customer(api, *entry), amounts_due.items()))
