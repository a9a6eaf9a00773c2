"""The demo's sandbox, isolated from the user's settings."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from billonce.model.result import Cause
from billonce.model.results.base import Result
from billonce.model.results.runs import RunSummary
from billonce_cli.client import Client
from billonce_cli.environment import clean_environment
from billonce_cli.local import LocalBackend, open_app
from billonce_http import serve_wsgi
from billonce_sandbox.montecarlo import MonteCarloSimulator
from billonce_sandbox.montecarlo.simulator import DEFAULT_TABLE
from billonce_sandbox.postgres import Postgres
from billonce_sandbox.stripe import StripeSimulator


@dataclass(frozen=True)
class DemoSandbox:
    stripe: StripeSimulator
    monte_carlo: MonteCarloSimulator
    database_url: str

    def execute(self, name: str, **arguments: Any) -> Result:
        with open_app() as app:
            return LocalBackend(app).execute(name, arguments)

    def run(self, period: str) -> RunSummary:
        with open_app() as app:
            result = Client(LocalBackend(app)).run(period, live=False)
        if result.cause == Cause.INTERRUPTED:
            raise KeyboardInterrupt
        return result

    @contextmanager
    def spawn_run(self, period: str) -> Iterator[subprocess.Popen[str]]:
        command = [sys.executable, "-P", "-m", "billonce_cli", "run", "--period", period, "--json"]
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            # Only the demo receives SIGINT. It then kills this subprocess.
            start_new_session=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()


@contextmanager
def open_demo_sandbox(settings: Mapping[str, str]) -> Iterator[DemoSandbox]:
    """Start the services and configure this process and its children to use only them."""
    with ExitStack() as exit_stack:
        # The constructor reads BILLONCE_POSTGRES and the HTTP proxy variables.
        postgres = Postgres()
        exit_stack.enter_context(clean_environment())
        exit_stack.enter_context(postgres)
        stage = DemoSandbox(StripeSimulator(), MonteCarloSimulator(), postgres.get_url())
        stripe_url = exit_stack.enter_context(serve_wsgi(stage.stripe, threads=32))
        monte_carlo_url = exit_stack.enter_context(serve_wsgi(stage.monte_carlo, threads=4))
        os.environ.update(
            DATABASE_URL=stage.database_url,
            STRIPE_SECRET_KEY=stage.stripe.secret_key,
            STRIPE_API_BASE=stripe_url,
            MCD_API_ENDPOINT=f"{monte_carlo_url}/graphql",
            MCD_DEFAULT_API_ID=stage.monte_carlo.key_id,
            MCD_DEFAULT_API_TOKEN=stage.monte_carlo.token,
            BILLONCE_WATCHED_TABLES=DEFAULT_TABLE,
            BILLONCE_WORKERS="8",
            **settings,
        )
        stage.execute("migrate")
        yield stage
