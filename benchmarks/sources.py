"""Planning a month from Parquet and from a warehouse, against a tenth of its rows."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from benchmarks import product
from benchmarks.processes import Measurement, measure_in_subprocess
from benchmarks.table import Row, build_scaling_rows
from benchmarks.testbed import Bench, Testbed, require_true
lazy from tests.usage.emulators import EMULATORS, start_emulator

_PARQUET_ROWS = 1_000_000
_WAREHOUSE_ROWS = 200_000
_WAREHOUSE_USAGE = """
    CREATE OR REPLACE TABLE billing.usage AS
    SELECT n AS customer_id, CONCAT('cus_', CAST(n AS STRING)) AS stripe_customer_id,
        '{period}' AS billing_period, 500 + MOD(n * 7919, 20000) AS amount_cents
    FROM {numbers}
"""


def measure_parquet_planning(bench: Bench) -> Iterator[Row]:
    with TemporaryDirectory() as output_directory:
        yield from _measure_scaling(
            bench, "Parquet", _PARQUET_ROWS, partial(_export_parquet, Path(output_directory))
        )


def measure_warehouse_planning(bench: Bench) -> Iterator[Row]:

    for name in EMULATORS:
        with start_emulator(name) as warehouse:
            source = f"{warehouse.name}'s emulator"
            yield from _measure_scaling(
                bench, source, _WAREHOUSE_ROWS, partial(_load_warehouse, warehouse)
            )


def _export_parquet(output_directory: Path, testbed: Testbed) -> dict[str, str]:

    rows = testbed.execute_sql("SELECT * FROM usage_events_daily")
    table = pa.table(list(zip(*rows, strict=True)), names=rows[0]._fields)
    output_directory /= str(testbed.customers)
    pq.write_to_dataset(table, output_directory, partition_cols=["billing_period", "currency"])
    return {"BILLONCE_USAGE": f"{output_directory}/"}


def _load_warehouse(warehouse: Any, testbed: Testbed) -> dict[str, str]:
    numbers = warehouse.build_series_sql(testbed.customers)
    warehouse.execute_sql(_WAREHOUSE_USAGE.format(period=product.PERIOD, numbers=numbers))
    return {"BILLONCE_USAGE": "usage", "BILLONCE_USAGE_DATABASE_URL": warehouse.url}


def _measure_scaling(
    bench: Bench, source: str, full_size: int, load_usage: Callable[[Testbed], dict[str, str]]
) -> Iterator[Row]:
    def measure_plan(customers: int) -> Measurement:
        with bench.open_testbed(customers) as testbed:
            env = testbed.env | load_usage(testbed)
            testbed.execute_sql("CHECKPOINT")
            planned = measure_in_subprocess(product.plan_period, env)
            require_true(planned.result == {"planned": customers}, "every row is planned")
            [(totals_match,)] = testbed.execute_sql(
                "SELECT (SELECT sum(amount_cents) FROM billonce.billing_records)"
                " = (SELECT sum(amount_cents) FROM usage_events_daily)"
            )
            require_true(totals_match, "the bills add up to the usage")
            return planned

    rows = 10 * bench.scale_size(full_size // 10)
    small, large = measure_plan(rows // 10), measure_plan(rows)
    yield from build_scaling_rows(f"Plan from {source}", rows, large, small)
