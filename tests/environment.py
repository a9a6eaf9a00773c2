"""A migrated database with a usage table, and both simulators over HTTP."""

import os
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property

from psycopg2.extras import execute_values
from pydantic import SecretStr

from billonce.admin.commands import execute
from billonce.billing.context import RunOptions, Trigger
from billonce.billing.run import run
from billonce.db import connect
from billonce.model.errors import Refused
from billonce.model.period import Period
from billonce.settings import load_settings
from billonce.wiring.app import App
from billonce_http import serve_wsgi
from billonce_sandbox.montecarlo import MonteCarloSimulator
from billonce_sandbox.montecarlo.simulator import DEFAULT_TABLE
from billonce_sandbox.stripe import StripeSimulator
from tests.forked import ForkedProcess

PERIOD = "2026-11"
USAGE_TABLE = """
    CREATE TABLE usage_events_daily (
        customer_id text, stripe_customer_id text, billing_period text, amount_cents numeric,
        currency text DEFAULT 'usd', tier text)
"""


def serve_application(application):
    return serve_wsgi(application, threads=16)


class _ShortBackoffApp(App):
    """Retries like `App`, with a shorter backoff."""

    @cached_property
    def billing(self):
        billing = super().billing
        return replace(billing, stripe=replace(billing.stripe, first_backoff_seconds=0.005))


class BillingTestEnvironment:
    """Customer `c1` is `cus_c1` at Stripe. `env` holds the settings, and can be changed."""

    def __init__(self, url, clock):
        self.url = url
        self.clock = clock
        self.stripe = StripeSimulator(clock)
        self.stripe.accept_any_customer = True
        self.montecarlo = MonteCarloSimulator(clock)
        self._loaded_from = None

    def __enter__(self):
        self._open = ExitStack()
        self.env = {
            "DATABASE_URL": self.url,
            "STRIPE_SECRET_KEY": self.stripe.secret_key,
            "STRIPE_API_BASE": self._open.enter_context(serve_application(self.stripe)),
            "MCD_API_ENDPOINT": self._open.enter_context(serve_wsgi(self.montecarlo, threads=2))
            + "/graphql",
            "MCD_DEFAULT_API_ID": self.montecarlo.key_id,
            "MCD_DEFAULT_API_TOKEN": self.montecarlo.token,
            "BILLONCE_WATCHED_TABLES": DEFAULT_TABLE,
            "BILLONCE_RATE": "2000",
            "BILLONCE_WORKERS": "8",
        }
        return self

    def __exit__(self, *_):
        self._open.close()

    def execute_sql(self, statement, *parameters):
        with closing(connect(SecretStr(self.url))) as connection, connection.cursor() as cursor:
            cursor.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def add_usage(self, amounts, period=PERIOD, currency="usd", tier=None):
        """`amounts` maps customer ids to amounts, or is a count of customers who owe 4900."""
        if isinstance(amounts, int):
            amounts = {f"c{number:04d}": 4900 for number in range(amounts)}
        rows = [(c, f"cus_{c}", period, cents, currency, tier) for c, cents in amounts.items()]
        with closing(connect(SecretStr(self.url))) as connection, connection.cursor() as cursor:
            execute_values(cursor, "INSERT INTO usage_events_daily VALUES %s", rows, page_size=5000)
        return amounts

    def restate_usage(self, customer_id, cents, period=PERIOD):
        self.execute_sql(
            "UPDATE usage_events_daily SET amount_cents = %s"
            " WHERE customer_id = %s AND billing_period = %s",
            *(cents, customer_id, period),
        )

    def approve_budget(self, cents, period=PERIOD, currency="usd"):
        return self.run_command("approve", period=period, expected_totals={currency: cents})

    def add_approved_usage(self, amounts, period=PERIOD, currency="usd"):
        """Add usage, and approve its total."""
        amounts = self.add_usage(amounts, period, currency)
        self.approve_budget(sum(amounts.values()), period, currency)
        return amounts

    @contextmanager
    def open_app(self):
        if self._loaded_from != (source := (dict(self.env), dict(os.environ))):
            overrides = {name.lower(): value for name, value in self.env.items()}
            self._settings, self._loaded_from = load_settings(**overrides), source
        with _ShortBackoffApp(
            self._settings, actor="test", clock=self.clock, host=serve_application
        ) as app:
            yield app

    def cache_app(self):
        """Reuse one `App`, to speed up a long test. Later changes to `env` have no effect."""
        app = self._open.enter_context(self.open_app())
        self.open_app = lambda: nullcontext(app)

    def run_command(self, name, **arguments):
        with self.open_app() as app:
            return execute(app, name, arguments)

    def run_action(self, name, **arguments):
        return self.run_command(name, **{"period": PERIOD, "reason": "Checked."} | arguments)

    def confirm_restore(self):
        """The first `resume` is refused if it is the first to report the restore."""
        with suppress(Refused):
            self.run_command("resume", reason="Restored.")
        self.run_command("resume", reason="Restored.")

    def adjust_from_drift(self, period=PERIOD):
        fingerprint = self.run_action("adjust_from_drift", period=period)["fingerprint"]
        return self.run_action("adjust_from_drift", period=period, fingerprint=fingerprint)

    def list_payment_amounts(self, stripe_customer_id):
        return [p.amount for p in self.stripe.payments() if p.customer == stripe_customer_id]

    def run_billing(self, period=PERIOD, **options):
        with self.open_app() as app:
            return run(app.billing, Period.parse(period), RunOptions(**options))

    def run_sweep(self):
        with self.open_app() as app:
            return [
                run(app.billing, period, RunOptions(Trigger.SWEEP))
                for period in app.ledger.periods.list_periods_with_work()
            ]

    def spawn_run(self, period=PERIOD):
        """Run billing in a child process at `clock`'s time. It prints its result as JSON."""
        return ForkedProcess("run_billing", self.clock(), period, env=self.env)

    def wait_for_lock_release(self):
        """Postgres releases a dead process's advisory locks asynchronously."""
        database_filter = (
            "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        )
        while self.execute_sql(
            f"SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND {database_filter}"
        ):
            time.sleep(0.01)

    def read_record(self, customer_id, period=PERIOD):
        rows = self.execute_sql(
            "SELECT * FROM billonce.billing_records WHERE period = %s AND customer_id = %s",
            *(period, customer_id),
        )
        return rows[0] if rows else None

    def get_paid_amounts(self, period=PERIOD):
        """Return the simulator's payment amounts by customer id. Fails on a duplicate payment."""
        payments = [
            (payment.metadata["billonce_customer_id"], payment.amount)
            for payment in self.stripe.payments()
            if payment.metadata.get("billonce_period") == period
        ]
        duplicate_ids = [c for c, count in Counter(c for c, _ in payments).items() if count > 1]
        assert not duplicate_ids, f"charged twice: {duplicate_ids}"
        return dict(payments)

    def list_requests(self, operation, customer_id=None):
        return [
            request
            for request in self.stripe.requests
            if request.operation == operation
            and (customer_id is None or request.customer == f"cus_{customer_id}")
        ]


@contextmanager
def revert_cancel_in_vault(environment, cents):
    """On exit, revert only the vault to its state before an intent of `cents` was canceled."""
    environment.execute_sql("CREATE TABLE backup AS SELECT * FROM billonce_vault.payments")
    environment.clock.advance(hours=1)
    yield
    environment.execute_sql(
        "UPDATE billonce_vault.payments p SET state = b.state FROM backup b WHERE b.id = p.id"
    )
    environment.execute_sql(
        f"UPDATE billonce_vault.totals SET reserved_cents = reserved_cents + {cents}"
    )
