"""Planning time, compared with copying the rows and with planning a tenth of them."""

from collections.abc import Iterator
from functools import partial
from statistics import median

from benchmarks import product
from benchmarks.processes import Measurement, measure_in_subprocess, measure_seconds
from benchmarks.table import Row, build_scaling_rows
from benchmarks.testbed import Bench, Testbed, require_true

_ROWS = 1_000_000
_MAX_MEGABYTES = 256
_EMPTY_COPY = """
    DROP TABLE IF EXISTS copied;
    CREATE TABLE copied (
        period text COLLATE "C", customer_id text COLLATE "C", stripe_customer_id text,
        amount_cents bigint, currency text, PRIMARY KEY (period, customer_id));
"""
_COPY = """
    INSERT INTO copied
    SELECT billing_period, customer_id, stripe_customer_id, amount_cents, currency
    FROM usage_events_daily
"""
_CUSTOMERS_WITH_LINES = 100_000
_LINES = 30


def measure_planning(bench: Bench) -> Iterator[Row]:
    rows = 10 * bench.scale_size(_ROWS // 10)
    with bench.open_testbed(rows // 10) as testbed:
        small = _measure_plan(testbed)
    with bench.open_testbed(rows) as testbed:
        copy = median(_measure_copy(testbed) for _ in range(3))
        large = _measure_plan(testbed)
    name = f"Planning {rows:,} rows"
    yield Row(
        name, f"{large.seconds:.1f} s", f"{copy:.1f} s to copy", large.seconds / copy, at_most=5
    )
    peak = large.peak_megabytes
    yield Row(f"{name}: peak memory", f"{peak:.0f} MB", "", peak, "{:.0f} MB", None, _MAX_MEGABYTES)
    yield from build_scaling_rows("Plan", rows, large, small)


def measure_line_planning(bench: Bench) -> Iterator[Row]:
    customers = 10 * bench.scale_size(_CUSTOMERS_WITH_LINES // 10)
    small, large = (
        _measure_plan_with_lines(bench, count) for count in (customers // 10, customers)
    )
    yield from build_scaling_rows(f"Plan with {_LINES} lines each", customers, large, small)


def _measure_plan_with_lines(bench: Bench, customers: int) -> Measurement:
    with bench.open_testbed(customers, BILLONCE_LINE_COLUMNS="product") as testbed:
        testbed.split_usage(_LINES)
        testbed.execute_sql("CHECKPOINT")
        planned = measure_in_subprocess(product.plan_period, testbed.env)
        # Without statistics, or in a loop, the check takes far longer than the plan.
        testbed.execute_sql("ANALYZE")
        [(matching_count,)] = testbed.execute_sql(
            "SET LOCAL enable_nestloop = off; SELECT count(*) FROM billonce.billing_records"
            " JOIN owed USING (customer_id, amount_cents)"
            " JOIN (SELECT customer_id, sum(amount_cents) AS amount_cents FROM billonce.bill_lines"
            " GROUP BY 1 HAVING count(*) = %(lines)s) AS summed USING (customer_id, amount_cents)",
            lines=_LINES,
        )
        require_true(matching_count == customers, "each record has its lines, and is their sum")
        return planned


def _measure_copy(testbed: Testbed) -> float:
    testbed.execute_sql(_EMPTY_COPY)
    testbed.execute_sql("CHECKPOINT")
    return measure_seconds(partial(testbed.execute_sql, _COPY))


def _measure_plan(testbed: Testbed) -> Measurement:
    # Flush earlier writes, so that they are excluded from the measurement.
    testbed.execute_sql("CHECKPOINT")
    planned = measure_in_subprocess(product.plan_period, testbed.env)
    require_true(planned.result == {"planned": testbed.customers}, "every row is planned")
    [(matching_count,)] = testbed.execute_sql(
        "SELECT count(*) FROM billonce.billing_records JOIN usage_events_daily"
        " USING (customer_id, stripe_customer_id, amount_cents, currency)"
    )
    require_true(matching_count == testbed.customers, "each record has its row's terms")
    testbed.require_paid({})
    return planned
