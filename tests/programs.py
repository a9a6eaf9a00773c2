"""Entry points that tests run in a child process. Only the fork server imports this module."""

import gc
import importlib
import json
import runpy
import sys
import uuid
from contextlib import closing, nullcontext
from unittest.mock import patch

import stripe
from pydantic import SecretStr

from billonce.admin.commands import execute
from billonce.billing.run import run
from billonce.db import connect
from billonce.model.period import Period
from billonce.settings import load_settings
from billonce.wiring.app import App
from billonce_cli.pachyderm.main import main
from billonce_cli.rehearse import rehearsal
from tests.environment import serve_application
from tests.servers import patch_cheroot


def run_cli(*arguments):
    sys.argv[1:] = arguments
    runpy.run_module("billonce_cli", run_name="__main__", alter_sys=True)


def run_rehearsal(server_url, prefix, *arguments):
    """Use copies of the database `migrated` on `server_url`, to avoid starting a server."""

    def copy_database():
        name = f"{prefix}_{uuid.uuid4().hex[:12]}"
        with closing(connect(SecretStr(f"{server_url}postgres"))) as connection:
            connection.cursor().execute(f"CREATE DATABASE {name} TEMPLATE migrated")
        return server_url + name

    with patch.object(
        rehearsal, "_open_database_factory", lambda postgres: nullcontext(copy_database)
    ):
        run_cli(*arguments)


def run_pachyderm_step(now, arguments):
    return main(arguments, lambda: now)


def run_billing(now, period):
    with _create_app(now) as app:
        print(json.dumps(run(app.billing, Period.parse(period)).as_dict()))


def run_operator_command(now, name, arguments):
    with _create_app(now) as app:
        execute(app, name, arguments)


def _create_app(now):
    return App(load_settings(), actor="process", clock=lambda: now, host=serve_application)


# These are otherwise imported on first use, by each process.
for name in (
    "billonce.billing.invocation",
    "billonce_cli.main",
    "billonce_sandbox.stripe",
    "jinja2",
    "rich.console",
    "rich.table",
    "typer",
):
    importlib.import_module(name)
_api = stripe.StripeClient("unused").v1
assert _api.customers and _api.payment_intents and stripe.Customer and stripe.PaymentIntent
patch_cheroot()
gc.freeze()
gc.set_threshold(100_000)
