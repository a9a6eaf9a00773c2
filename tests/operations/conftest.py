import uuid
from contextlib import ExitStack, closing

import pytest
from psycopg2.extensions import make_dsn
from pydantic import SecretStr

from billonce.admin import commands
from billonce.db import Database, connect
from billonce.ledger.schema import SCHEMA as LEDGER
from billonce.settings import load_settings
from billonce.vault.schema import SCHEMA as VAULT
from billonce.wiring.app import App
from billonce_http import serve_wsgi
from billonce_sandbox.montecarlo import MonteCarloSimulator
from billonce_sandbox.montecarlo.simulator import DEFAULT_TABLE
from billonce_sandbox.stripe import StripeSimulator

# A database, and the role that owns its tables.
_TEMPLATE = "site_template"
# These do not test the migrations, so for speed their `migrate` has only the roles left to make.
_START_WITH_TABLES = ("test_doctor", "test_permissions", "test_stack_client")


def execute_sql(url, statement):
    with closing(connect(SecretStr(url))) as connection, connection.cursor() as cursor:
        cursor.execute(statement)
        return [tuple(row) for row in cursor] if cursor.description else None


class Installation:
    """A database on which `migrate` has yet to run, whose owner is no superuser, as on RDS."""

    def __init__(self, postgres, clock, servers, has_tables=False):
        self.clock = clock
        self.prefix = f"t{uuid.uuid4().hex[:12]}"
        self.owner = f"{self.prefix}_owner"
        execute_sql(
            postgres.get_url(), f"CREATE ROLE {self.owner} LOGIN CREATEROLE PASSWORD 'owner'"
        )
        template = _TEMPLATE if has_tables else "template1"
        create = f"CREATE DATABASE {self.prefix} OWNER {self.owner} TEMPLATE {template}"
        execute_sql(postgres.get_url(), create)
        self.superuser_url = postgres.get_url(self.prefix)
        if has_tables:
            execute_sql(self.superuser_url, f"REASSIGN OWNED BY {_TEMPLATE} TO {self.owner}")
        self.url = make_dsn(self.superuser_url, user=self.owner, password="owner")
        self.passwords = {
            f"{self.prefix}_{duty}": f"hush-{duty} %s '\\@/"
            for duty in ("billing", "minting", "proxy")
        }
        self.stripe = StripeSimulator(clock)
        self.stripe.accept_any_customer = True
        self.monte_carlo = MonteCarloSimulator(clock)
        self.settings = {
            "database_url": self.url,
            "billonce_usage": "analytics.usage",
            "billonce_role_prefix": self.prefix,
            "billonce_role_passwords": self.passwords,
            "billonce_first_period": "2026-10",
            "billonce_rate": 1000,
            "billonce_workers": 4,
            "stripe_secret_key": self.stripe.secret_key,
            "stripe_api_base": servers.enter_context(serve_wsgi(self.stripe, threads=8)),
            "mcd_api_endpoint": servers.enter_context(serve_wsgi(self.monte_carlo, threads=2))
            + "/graphql",
            "mcd_default_api_id": self.monte_carlo.key_id,
            "mcd_default_api_token": self.monte_carlo.token,
            "billonce_watched_tables": DEFAULT_TABLE,
        }
        self.run_sql(f"""
            REVOKE ALL ON DATABASE {self.prefix} FROM PUBLIC;
            CREATE SCHEMA analytics;
            CREATE TABLE analytics.usage AS
            SELECT 'c' || n AS customer_id, 'cus_' || n AS stripe_customer_id,
                '2026-11' AS billing_period, 1000 AS amount_cents
            FROM generate_series(1, 10) AS n
        """)

    def get_role_url(self, duty):
        role = f"{self.prefix}_{duty}"
        return make_dsn(self.url, user=role, password=self.passwords[role])

    def run_sql(self, statement, url=None):
        return execute_sql(url or self.url, statement)

    def create_app(self, actor="operator", **overrides):
        return App(
            load_settings(**self.settings | overrides),
            actor=actor,
            clock=self.clock,
            host=lambda application: serve_wsgi(application, threads=8),
        )

    def run_command(self, name, arguments=(), **overrides):
        with self.create_app(**overrides) as app:
            return commands.execute(app, name, dict(arguments))

    def approve(self, period="2026-11", cents=10_000):
        self.run_command("approve", {"period": period, "expected_totals": {"usd": cents}})


@pytest.fixture(scope="session")
def site_template(postgres):
    url = postgres.create_database(_TEMPLATE)
    execute_sql(url, f"CREATE ROLE {_TEMPLATE} SUPERUSER")
    with Database(SecretStr(make_dsn(url, options=f"-c role={_TEMPLATE}"))) as database:
        LEDGER.migrate(database)
        VAULT.migrate(database)
    postgres.pooler.close_idle_sessions(url)


@pytest.fixture
def site(postgres, clock, request):
    if has_tables := request.path.stem in _START_WITH_TABLES:
        request.getfixturevalue("site_template")
    with ExitStack() as servers:
        site = Installation(postgres, clock, servers, has_tables)
        yield site
    postgres.drop_database(site.prefix)
