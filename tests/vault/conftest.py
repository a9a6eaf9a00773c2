"""A vault on real Postgres, with the real SDK, the proxy and the simulator talking over HTTP."""

import uuid
from contextlib import ExitStack
from datetime import timedelta

import pytest
import stripe
from pydantic import SecretStr

from billonce.db import Database
from billonce.model.period import Period
from billonce.model.tags import Tags
from billonce.vault.budgets import Budgets
from billonce.vault.keys import LocalVault
from billonce.vault.proxy import Proxy
from billonce.vault.schema import SCHEMA
from billonce.vault.transports import create_wsgi_application
from billonce.vault.upstream import StripeUpstream
from billonce_http import serve_wsgi
from billonce_sandbox.stripe import StripeSimulator

stripe.enable_telemetry = False


class Caller:
    """Someone who holds a vault key."""

    def __init__(self, rig, key, period, namespace):
        self.rig, self.key, self.period, self.namespace = rig, key, period, namespace
        self.secret = key.secret.get_secret_value()
        self.v1 = stripe.StripeClient(self.secret, base_addresses={"api": rig.url}).v1

    def build_metadata(self):
        return Tags("acme", self.period, self.namespace).as_metadata()

    def create(self, amount, currency="usd", customer="cus_ok", metadata=None, **options):
        parameters = {
            "amount": amount,
            "currency": currency,
            "customer": customer,
            "description": f"Usage billing for {self.period}",
            "metadata": self.build_metadata() if metadata is None else metadata,
            "automatic_payment_methods": {"enabled": True, "allow_redirects": "never"},
        }
        return self.v1.payment_intents.create(parameters, options)

    def confirm(self, intent, **options):
        parameters = {"payment_method": self.rig.methods[intent.customer], "off_session": True}
        return self.v1.payment_intents.confirm(intent.id, parameters, options)

    def pay(self, amount, **details):
        return self.confirm(self.create(amount, **details))

    def charge(self, amount, key=None, customer="cus_ok", **more):
        parameters = {"amount": amount, "currency": "usd", "customer": customer, **more}
        return self.v1.charges.create(parameters, {"idempotency_key": key} if key else {})


class VaultHarness:
    def __init__(self, stack, postgres, template, clock):
        self.postgres, self.clock = postgres, clock
        self.name = stack.enter_context(postgres.lease_template_copy(template))
        self.database_url = postgres.get_url(self.name)
        self.database = Database(SecretStr(self.database_url), size=16, reconnect=True)
        stack.enter_context(self.database)
        self.stripe = StripeSimulator(clock)
        self.methods = {
            f"cus_{kind}": self.stripe.add_customer(f"cus_{kind}", kind, "default_source")
            for kind in ("ok", "insufficient_funds", "bank_debit", "bank_debit_fails")
        }
        self.stripe_url = stack.enter_context(serve_wsgi(self.stripe, threads=32))
        # The account's owner, who does not go through the proxy.
        self.direct = stripe.StripeClient(
            self.stripe.secret_key, base_addresses={"api": self.stripe_url}
        ).v1
        self.upstream = StripeUpstream(self.stripe_url, SecretStr(self.stripe.secret_key))
        stack.callback(self.upstream.close)
        self.proxy = Proxy(self.database, self.upstream, clock)
        self.url = stack.enter_context(serve_wsgi(create_wsgi_application(self.proxy), threads=64))
        self.vault = LocalVault(self.database, clock, live=False)
        self.budgets = Budgets(self.database, clock)

    def create_caller(self, period="2026-11", namespace="billing", label="test"):
        key = self.vault.mint(
            Period.parse(period), namespace=namespace, label=label, lifetime=timedelta(days=30)
        )
        return Caller(self, key, period, namespace)

    def set_limit(self, cents, period="2026-11", currency="usd"):
        exact = Budgets(self.database, self.clock, headroom_percent=100)
        exact.approve_budgets(Period.parse(period), {currency: cents}, actor="test")

    def get_reserved_cents(self, period="2026-11"):
        return self.budgets.get_budgets(Period.parse(period))["usd"].reserved_cents

    def get_collected_cents(self):
        return sum(payment.amount for payment in self.stripe.payments())

    def execute_sql(self, statement, *parameters):
        with self.database.connection() as connection, connection.cursor() as cursor:
            cursor.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def back_up(self):
        self.database.close()
        self.postgres.create_backup(self.name)

    def restore(self):
        self.postgres.restore_backup(self.name)

    def drop_database(self):
        self.postgres.drop_database(self.name)

    @staticmethod
    def expect_error(action, *arguments, **options):
        """The status and code of a call that must fail."""
        with pytest.raises(stripe.StripeError) as caught:
            action(*arguments, **options)
        return caught.value.http_status, caught.value.json_body["error"].get("code")


@pytest.fixture(scope="session")
def vault_template(postgres):
    name = f"vault_template_{uuid.uuid4().hex}"
    with Database(SecretStr(postgres.create_database(name))) as database:
        SCHEMA.migrate(database)
    return name


@pytest.fixture
def rig(postgres, vault_template, clock):
    with ExitStack() as stack:
        yield VaultHarness(stack, postgres, vault_template, clock)


@pytest.fixture
def caller(rig):
    """A key for 2026-11, whose limit is 10,000 cents."""
    rig.set_limit(10_000)
    return rig.create_caller()
