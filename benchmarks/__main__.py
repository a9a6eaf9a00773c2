"""Run the benchmarks, and print a Markdown table."""

import argparse
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from pydantic import SecretStr

from benchmarks import (
    cold_start,
    false_alarms,
    lists,
    million,
    planning,
    proxy,
    resuming,
    scaling,
    small_account,
    sources,
    throughput,
)
from benchmarks.table import HEADER, Row, describe_hardware
from benchmarks.testbed import Bench
from billonce.db import connect
from billonce_sandbox.postgres import Postgres

BENCHMARKS = {
    "limit": throughput.measure_at_rate_limit,
    "overdrive": throughput.measure_above_rate_limit,
    "window": throughput.measure_sliding_window,
    "few": throughput.measure_short_runs,
    "invoices": throughput.measure_invoices,
    "small-account": small_account.measure_small_account,
    "unlimited": throughput.measure_without_limit,
    "planning": planning.measure_planning,
    "lines": planning.measure_line_planning,
    "parquet": sources.measure_parquet_planning,
    "run": scaling.measure_run_scaling,
    "reading": scaling.measure_read_scaling,
    "lists": lists.measure_list_throughput,
    "million": million.estimate_million_customers,
    "resuming": resuming.measure_resume_cost,
    "proxy": proxy.measure_proxy_overhead,
    "cold-start": cold_start.measure_cold_start,
    "false_alarms": false_alarms.measure_false_alarms,
}
# These run only when they are named, as they need `make emulators`.
WITH_EMULATORS = {"warehouses": sources.measure_warehouse_planning}
_ALL_BENCHMARKS = BENCHMARKS | WITH_EMULATORS
# These run concurrently: both are bound by a token bucket, whose burst absorbs CPU contention.
_CONCURRENT_BENCHMARKS = ("limit", "overdrive")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(_ALL_BENCHMARKS)}")
    parser.add_argument("--scale", type=float, default=1, help="a share of the full sizes")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(_ALL_BENCHMARKS):
        parser.error(f"there is no {min(unknown)!r}: choose from {', '.join(_ALL_BENCHMARKS)}")
    if not 0 < arguments.scale <= 100:
        parser.error("--scale must be above 0, and at most 100")
    # The constructor reads BILLONCE_POSTGRES.
    postgres = Postgres(durable=True)
    _clear_environment_settings()

    started, load = time.monotonic(), os.getloadavg()[0]
    with postgres:
        print(
            f"{describe_hardware()}. {_describe_postgres(postgres)}. Scale {arguments.scale:g}.\n"
        )
        print("Either limiter allows a burst of one second's requests, which sustained rates")
        print(f"leave out. The targets are for scale 1.\n\n{HEADER}")
        for row in _run_benchmarks(
            arguments.names or list(BENCHMARKS), Bench(postgres, arguments.scale)
        ):
            print(row, flush=True)
    print(f"\nIt took {time.monotonic() - started:.0f} s. The load average before was {load:.1f}.")


def _run_benchmarks(names: list[str], bench: Bench) -> Iterator[Row]:
    if set(_CONCURRENT_BENCHMARKS) <= set(names):
        with ThreadPoolExecutor() as threads:
            for rows in threads.map(
                lambda name: list(_ALL_BENCHMARKS[name](bench)), _CONCURRENT_BENCHMARKS
            ):
                yield from rows
        names = [name for name in names if name not in _CONCURRENT_BENCHMARKS]
    for name in names:
        yield from _ALL_BENCHMARKS[name](bench)


def _clear_environment_settings() -> None:
    """Remove the environment variables that could direct a benchmark to a real service."""
    for name in list(os.environ):
        if name.startswith(("BILLONCE_", "STRIPE_", "MCD_", "KEYBRAKE_", "AWS_", "DATABASE_URL")):
            del os.environ[name]
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def _describe_postgres(postgres: Postgres) -> str:
    with closing(connect(SecretStr(postgres.get_url()))) as connection:
        cursor = connection.cursor()
        cursor.execute("SELECT name, setting FROM pg_settings")
        settings = dict(cursor.fetchall())
    return (
        f"Postgres {settings['server_version'].split()[0]}, with fsync {settings['fsync']} and"
        f" synchronous_commit {settings['synchronous_commit']} in every benchmark"
    )


if __name__ == "__main__":
    main()
