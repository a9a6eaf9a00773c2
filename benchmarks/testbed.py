"""The benchmark testbed: a new database, the simulator process and `billonce proxy`."""

import json
import os
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any, Self

from pydantic import SecretStr

from benchmarks import simulators
from benchmarks.processes import create_worker_process
from benchmarks.product import PERIOD, run_command
from billonce.db import connect
from billonce_sandbox.postgres import Postgres

# Ids are in no order, as a warehouse's are.
_USAGE = """
    CREATE TABLE usage_events_daily AS
    SELECT id AS customer_id, 'cus_' || id AS stripe_customer_id, %(period)s AS billing_period,
        (500 + number::bigint * 7919 %% 20000) AS amount_cents, 'usd' AS currency
    FROM generate_series(1, %(customers)s) AS number, left(md5(number::text), 14) AS id;
    ANALYZE usage_events_daily
"""
# The first line gets the division remainder, so that the approved total is unchanged.
_SPLIT = """
    ALTER TABLE usage_events_daily RENAME TO owed;
    CREATE TABLE usage_events_daily AS
    SELECT customer_id, stripe_customer_id, billing_period, currency, 'Product ' || line AS product,
        amount_cents / %(lines)s + CASE line WHEN 1 THEN mod(amount_cents, %(lines)s) ELSE 0 END
            AS amount_cents,
        line * 1.25 AS quantity
    FROM generate_series(1, %(lines)s) AS line, owed;
    ANALYZE usage_events_daily
"""


class WrongResultError(Exception):
    """The measured work produced an incorrect result, so the measurement is invalid."""


def require_true(condition: object, description: str) -> None:
    if not condition:
        raise WrongResultError(f"It is not true that {description}.")


@dataclass(frozen=True)
class Bench:
    postgres: Postgres
    scale: float

    def scale_size(self, full_size: int, least: int = 2) -> int:
        return max(least, round(full_size * self.scale))

    def open_testbed(self, customers: int, **settings: object) -> Testbed:
        return Testbed(self.postgres, customers, settings)


class Testbed:
    """The customers' usage is in its table, and its total is approved. `env` has the settings."""

    def __init__(self, postgres: Postgres, customers: int, settings: dict[str, object]) -> None:
        self._postgres = postgres
        self.customers = customers
        self.env = {"BILLONCE_RATE": "1000000"} | {k: str(v) for k, v in settings.items()}

    def __enter__(self) -> Self:
        with ExitStack() as exit_stack:
            name = f"bench_{uuid.uuid4().hex}"
            self.env["DATABASE_URL"] = self._postgres.create_database(name)
            exit_stack.callback(self._postgres.drop_database, name)
            self._simulators = exit_stack.enter_context(create_worker_process())
            self.env |= self.call_simulator(simulators.start_servers)
            exit_stack.callback(self.call_simulator, simulators.stop_servers)
            run_command(self.env, "migrate")
            self.execute_sql(_USAGE, period=str(PERIOD), customers=self.customers)
            total = int(self.execute_sql("SELECT sum(amount_cents) FROM usage_events_daily")[0][0])
            run_command(self.env, "approve", period=str(PERIOD), expected_totals={"usd": total})
            self.env["BILLONCE_PROXY_URL"] = exit_stack.enter_context(run_proxy_process(self.env))
            self._opened = exit_stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def call_simulator(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Call `function`, from the module `simulators`, in the simulator process."""
        return self._simulators.submit(function, *arguments).result()

    def execute_sql(self, statement: str, **parameters: object) -> list[Any]:
        with closing(connect(SecretStr(self.env["DATABASE_URL"]))) as connection:
            cursor = connection.cursor()
            cursor.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else []

    def split_usage(self, lines: int) -> None:
        """Split each row into `lines` rows by `product`. The table `owed` keeps the totals."""
        self.execute_sql(_SPLIT, lines=lines)

    def get_amounts_due(self) -> dict[str, int]:
        query = "SELECT customer_id, sum(amount_cents)::bigint FROM usage_events_daily GROUP BY 1"
        return dict(self.execute_sql(query))

    def require_paid(self, amounts_due: dict[str, int] | None = None) -> None:
        """Check that the simulator's payments equal `amounts_due`, by default all usage."""
        expected = self.get_amounts_due() if amounts_due is None else amounts_due
        require_true(
            sorted(self.call_simulator(simulators.list_payments)) == sorted(expected.items()),
            "each customer paid what was owed, once",
        )


@contextmanager
def run_proxy_process(env: dict[str, str]) -> Iterator[str]:
    arguments = [sys.executable, "-m", "billonce_cli", "proxy", "--port", "0", "--json"]
    with subprocess.Popen(arguments, env=os.environ | env, stdout=subprocess.PIPE) as proxy:
        try:
            yield _read_first_json(proxy)["url"]
        finally:
            proxy.terminate()


def _read_first_json(process: subprocess.Popen[bytes]) -> Any:
    text = b""
    for line in process.stdout or ():
        text += line
        if line.startswith((b"{", b"}")) and line.rstrip().endswith(b"}"):
            break
    return json.loads(text)
