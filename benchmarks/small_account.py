"""A private proxy at Stripe's limit, with few executions and few connections."""

import json
import threading
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from psycopg2.extensions import make_dsn, parse_dsn
from pydantic import SecretStr

from benchmarks import simulators
from benchmarks.lambdas import HANDLERS, LambdaEmulator
from benchmarks.product import PERIOD, run_command
from benchmarks.table import Row
from benchmarks.testbed import Bench, Testbed, require_true
from benchmarks.throughput import LIMIT, build_sustained_rate_row
from billonce.db import connect
from billonce.model.forwarding import QUICK_INVOKES, SLOW_INVOKES
from billonce_http import serve_wsgi
from billonce_sandbox.local_stack_aws import LocalAws

_CUSTOMERS = 2_500
_EXECUTIONS, _CONNECTIONS, _MEGABYTES = 8, 20, 512
# The template's default, and what `billonce setup` chooses.
_WORKERS = (64, 128)
_DUTIES = {"billing": "billing", "vault": "minting", "proxy": "proxy"}


def measure_small_account(bench: Bench) -> Iterator[Row]:
    for workers in _WORKERS:
        settings = {"BILLONCE_RATE": LIMIT, "BILLONCE_WORKERS": workers}
        with bench.open_testbed(bench.scale_size(_CUSTOMERS), **settings) as testbed:
            yield from _measure_billing(
                testbed, f"{testbed.customers:,} customers, private, {workers} workers"
            )


def _measure_billing(testbed: Testbed, name: str) -> Iterator[Row]:
    testbed.call_simulator(simulators.set_limits_and_latency, LIMIT, testbed.customers)
    with closing(LambdaEmulator(_EXECUTIONS)) as lambdas:
        functions = {each: partial(lambdas.invoke_function, each) for each in HANDLERS}
        with (
            serve_wsgi(LocalAws(functions), threads=4 * _EXECUTIONS) as aws,
            _monitor_connections(testbed) as counts,
        ):
            lambdas.variables = _configure_functions(testbed, aws)
            lambdas.prewarm_function("proxy", SLOW_INVOKES + QUICK_INVOKES)
            result = lambdas.invoke_function("billing", {"period": str(PERIOD)})
    require_true(result["counts"] == {"paid": testbed.customers}, f"all are paid: {result}")
    testbed.require_paid()

    yield build_sustained_rate_row(
        name, testbed.call_simulator(simulators.list_requests), at_least=0.9
    )
    for label, used, allowed in (
        ("executions at once", lambdas.most_running, _EXECUTIONS),
        ("connections at once", max(counts), _CONNECTIONS),
        ("MB in the largest function", lambdas.peak_megabytes, _MEGABYTES),
    ):
        figures = f"{used:.0f}", f"{allowed} allowed"
        yield Row(f"{name}: {label}", *figures, used / allowed, "{:.0%}", at_most=1)


def _configure_functions(testbed: Testbed, aws: str) -> dict[str, dict[str, str]]:
    """Return variables by function. Each has its own role: superusers bypass connection limits."""
    prefix, url = f"b{uuid.uuid4().hex}", testbed.env["DATABASE_URL"]
    passwords = {f"{prefix}_{duty}": duty for duty in _DUTIES.values()}
    roles = {"BILLONCE_ROLE_PREFIX": prefix, "BILLONCE_ROLE_PASSWORDS": json.dumps(passwords)}
    run_command(testbed.env | roles, "migrate")
    testbed.execute_sql(
        f"ALTER DATABASE {parse_dsn(url)['dbname']} CONNECTION LIMIT {_CONNECTIONS}"
    )
    shared = testbed.env | {
        "AWS_ENDPOINT_URL": aws,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "BILLONCE_PROXY_URL": "",
        "BILLONCE_PROXY_FUNCTION": "proxy",
        "BILLONCE_VAULT_FUNCTION": "vault",
    }
    return {
        function: shared
        | {"DATABASE_URL": make_dsn(url, user=f"{prefix}_{duty}", password=duty)}
        | ({} if function == "proxy" else {"STRIPE_SECRET_KEY": ""})
        for function, duty in _DUTIES.items()
    }


@contextmanager
def _monitor_connections(testbed: Testbed) -> Iterator[list[int]]:
    """Sample the functions' database connection count every 0.1 seconds."""
    counts, done = [0], threading.Event()

    def sample_connections() -> None:
        with closing(connect(SecretStr(testbed.env["DATABASE_URL"]))) as connection:
            cursor = connection.cursor()
            while not done.wait(0.1):
                cursor.execute(
                    "SELECT count(*) FROM pg_stat_activity"
                    " WHERE datname = current_database() AND usename <> current_user"
                )
                counts.append(cursor.fetchall()[0][0])

    counter = threading.Thread(target=sample_connections)
    counter.start()
    try:
        yield counts
    finally:
        done.set()
        counter.join()
