import uuid

import pytest

from billonce_cli.rehearse.scenarios import SCENARIOS
from billonce_http import serve_wsgi
from billonce_sandbox.stripe import StripeSimulator
from tests.cli.conftest import Shell

# The fewest permissions with which the simulator lets a key bill.
LEAST = {"payment_intents": "write", "customers": "read", "charges": "read"}


class Sandbox:
    """A Stripe test account, and the command with its key. `wrap` can stand in front of it."""

    def __init__(self, directory, server_url, prefix):
        self._databases = server_url, prefix
        self.stripe = StripeSimulator()
        self.wrap = lambda stripe, environ, start_response: stripe(environ, start_response)
        self.shell = Shell(
            directory, {"STRIPE_SECRET_KEY": self.stripe.secret_key}, [self.stripe.secret_key]
        )

    def __call__(self, environ, start_response):
        return self.wrap(self.stripe, environ, start_response)

    def build_arguments(self, *scenarios):
        others = [each.name for each in SCENARIOS if scenarios and each.name not in scenarios]
        return ["rehearse", *(f"--skip={name}" for name in others)]

    def run_rehearsal(self, *scenarios, **env):
        """With no scenario named, all are played, on a Postgres that the command starts."""
        self.shell.secrets += [key for name, key in env.items() if name.endswith("_KEY")]
        program = ("run_rehearsal", *self._databases) if scenarios else ("run_cli",)
        return self.shell.fork(*program, *self.build_arguments(*scenarios), "--json", **env)

    def count(self, operation, status=200):
        return sum((r.operation, r.status) == (operation, status) for r in self.stripe.requests)

    def assert_cleaned_up(self):
        assert self.count("customer.delete") == self.count("customer.create") > 0
        assert not [
            each for each in self.stripe.list_intents() if each.status.startswith("requires_")
        ]
        assert {invoice.status for invoice in self.stripe.list_invoices()} <= {"paid", "void"}
        assert self.count("coupon.delete") == self.count("coupon.create")


def filter_assumptions(result, outcome):
    return {
        each["name"]: each["detail"] for each in result["assumptions"] if each["outcome"] == outcome
    }


@pytest.fixture
def sandbox(tmp_path, postgres, migrated_template):
    postgres.pooler.close_idle_sessions(postgres.get_url(migrated_template))
    prefix = f"rehearsal_{uuid.uuid4().hex}"
    sandbox = Sandbox(tmp_path, postgres.get_url(""), prefix)
    with serve_wsgi(sandbox, threads=8) as url:
        sandbox.shell.env["STRIPE_API_BASE"] = url
        yield sandbox
    for name in postgres.list_databases(prefix):
        postgres.drop_database(name)
