"""How a run, a reconciliation and a report scale with ten times the customers."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import product, simulators
from benchmarks.processes import Measurement, measure_in_subprocess
from benchmarks.product import PERIOD, Env, open_app
from benchmarks.table import Row, build_scaling_rows
from benchmarks.testbed import Bench, Testbed, require_true
from benchmarks.throughput import bill_all
from billonce.admin.commands import execute
from billonce.model.idempotency import DEFAULT_NAMESPACE
from billonce_cli.report import write_csv, write_report

_RUN_CUSTOMERS = 1_000
# Too many to bill in a benchmark, so payments are seeded directly into the ledger and simulator.
_READ_CUSTOMERS = 10_000
_MARK_PAID = """
    UPDATE billonce.billing_records r SET state = 'paid', charge_id = charge ->> 1
    FROM json_array_elements(%(charges)s) AS charge WHERE r.customer_id = charge ->> 0;
    INSERT INTO billonce_vault.payments
    SELECT charge_id, period, %(namespace)s, currency, amount_cents, 'paid'
    FROM billonce.billing_records;
    UPDATE billonce.periods SET cause = NULL, reason = NULL, completed_at = now()
"""


def measure_run_scaling(bench: Bench) -> Iterator[Row]:
    base_count = bench.scale_size(_RUN_CUSTOMERS)
    with bench.open_testbed(base_count) as testbed:
        small = bill_all(testbed)
    with bench.open_testbed(10 * base_count) as testbed:
        large = bill_all(testbed)
    yield from build_scaling_rows("Run", 10 * base_count, large, small)


def measure_read_scaling(bench: Bench) -> Iterator[Row]:
    base_count = bench.scale_size(_READ_CUSTOMERS)
    small, large = (
        _measure_reconcile_and_report(bench, base_count),
        _measure_reconcile_and_report(bench, 10 * base_count),
    )
    for name in small:
        yield from build_scaling_rows(name, 10 * base_count, large[name], small[name])


def _measure_reconcile_and_report(bench: Bench, customers: int) -> dict[str, Measurement]:
    with bench.open_testbed(customers) as testbed:
        _seed_payments(testbed)
        reconciled = measure_in_subprocess(product.reconcile_period, testbed.env)
        require_true(reconciled.result["is_clean"], "the month reconciles")
        reported = measure_in_subprocess(_export_reports, testbed.env)
        require_true(reported.result == customers, "the export has every record")
        testbed.require_paid()
    return {"Reconcile": reconciled, "Report and CSV": reported}


def _seed_payments(testbed: Testbed) -> None:
    product.plan_period(testbed.env)
    charges = testbed.call_simulator(
        simulators.add_payments, testbed.get_amounts_due(), str(PERIOD), DEFAULT_NAMESPACE
    )
    testbed.execute_sql(_MARK_PAID, charges=json.dumps(charges), namespace=DEFAULT_NAMESPACE)
    with open_app(testbed.env) as app:
        app.ledger.records.compact_totals(PERIOD)
    testbed.execute_sql("VACUUM ANALYZE")


def _export_reports(env: Env) -> int:
    with open_app(env) as app, TemporaryDirectory() as output_directory:
        run_command = partial(execute, app)
        write_report(run_command, str(PERIOD), Path(output_directory, "report.html"))
        # A caller outside billonce gets plain JSON.
        written: Any = write_csv(run_command, str(PERIOD), Path(output_directory, "records.csv"))
        return int(written["records"])
