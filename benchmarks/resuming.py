"""The duration of a continuation and of an idle sweep, with 100 times the records."""

import os
from collections.abc import Iterator
from contextlib import redirect_stdout
from statistics import median
from threading import Event
from types import SimpleNamespace
from typing import Any

from benchmarks import simulators
from benchmarks.processes import measure_in_subprocess, measure_seconds
from benchmarks.product import PERIOD, Env, open_app
from benchmarks.table import Row, format_milliseconds
from benchmarks.testbed import Bench, Testbed, require_true
from billonce.billing.context import Progress, RunOptions, Trigger
from billonce.billing.run import run
from billonce.model.idempotency import DEFAULT_NAMESPACE
lazy from billonce.wiring.triggers import handle_trigger

_FEWER_RECORDS = 10_000
_REPEATS = 9
# A third of the records are the month before's. This month is paid half way, in a run's order.
_HALF_WAY = """
    INSERT INTO billonce.periods (
        period, namespace, opened_at, collecting_since, cause, completed_at)
    VALUES (%(previous)s, %(namespace)s, now(), now(), NULL, now()),
        (%(period)s, %(namespace)s, now(), now(), 'out_of_time', NULL);
    SET session_replication_role = replica;
    INSERT INTO billonce.billing_records (
        period, customer_id, state, stripe_customer_id, currency, usage_cents, intent_id,
        created_at, updated_at, updated_by)
    SELECT CASE third WHEN 1 THEN %(previous)s ELSE %(period)s END, customer_id,
        CASE WHEN third < 3 THEN 'paid' ELSE 'planned' END, stripe_customer_id, currency,
        amount_cents, CASE WHEN third < 3 THEN 'pi_seeded' END, now(), now(), 'seed'
    FROM (SELECT *, ntile(3) OVER (ORDER BY customer_id COLLATE "C") AS third
        FROM usage_events_daily) AS usage
"""
_FINISHED = """
    SET session_replication_role = replica;
    UPDATE billonce.billing_records SET state = 'paid', intent_id = 'pi_seeded'
    WHERE state <> 'paid';
    UPDATE billonce.periods SET cause = NULL, reason = NULL, completed_at = now();
    INSERT INTO billonce.completion_checks (period, attempts, is_clean, began_at, finished_at)
    SELECT period, 0, true, now(), now() FROM billonce.periods
"""
# Seeding bypasses the triggers that maintain `billonce.tallies`.
_RECOUNT = """
    DELETE FROM billonce.tallies;
    INSERT INTO billonce.tallies SELECT period, state, currency, count(*), sum(amount_cents)
    FROM billonce.billing_records GROUP BY 1, 2, 3
"""
_OUT_OF_TIME = """
    UPDATE billonce.periods p SET cause = 'out_of_time',
        accepted_by_run = (SELECT max(id) FROM billonce.runs WHERE period = p.period)
    WHERE completed_at IS NULL
"""


def measure_resume_cost(bench: Bench) -> Iterator[Row]:
    repeats = bench.scale_size(_REPEATS)
    base_count = bench.scale_size(_FEWER_RECORDS, least=12 * repeats)
    small, large = (
        _measure_costs(bench, base_count, repeats),
        _measure_costs(bench, 100 * base_count, repeats),
    )
    for name in small:
        figures = (
            format_milliseconds(large[name]),
            f"{format_milliseconds(small[name])} with {base_count:,}",
        )
        yield Row(
            f"{name}, {100 * base_count:,} records", *figures, large[name] / small[name], at_most=2
        )


def _measure_costs(bench: Bench, records: int, repeats: int) -> dict[str, float]:
    with bench.open_testbed(records, BILLONCE_WORKERS=1) as testbed:
        _seed_ledger(testbed, _HALF_WAY)
        continuation = median(_measure_continuation(testbed) for _ in range(repeats))
        testbed.require_paid(
            dict(
                testbed.execute_sql(
                    "SELECT customer_id, u.amount_cents FROM usage_events_daily u"
                    " JOIN billonce.billing_records USING (customer_id) WHERE charge_id IS NOT NULL"
                )
            )
        )
        _seed_ledger(testbed, _FINISHED)
        requests = len(testbed.call_simulator(simulators.list_requests))
        sweep = measure_in_subprocess(_measure_idle_sweep, testbed.env, 3 * repeats).result
        require_true(
            len(testbed.call_simulator(simulators.list_requests)) == requests,
            "an idle sweep leaves Stripe alone",
        )
    return {"A continuation that pays one customer": continuation, "An idle sweep": sweep}


def _seed_ledger(testbed: Testbed, statement: str) -> None:
    testbed.execute_sql(
        statement, period=str(PERIOD), previous=str(PERIOD.previous), namespace=DEFAULT_NAMESPACE
    )
    testbed.execute_sql(_RECOUNT)
    # As autovacuum would have, in the hours that so many payments take.
    testbed.execute_sql("VACUUM ANALYZE billonce.billing_records")
    testbed.execute_sql("CHECKPOINT")


def _measure_continuation(testbed: Testbed) -> float:
    testbed.execute_sql(_OUT_OF_TIME)
    paid_before = len(testbed.call_simulator(simulators.list_payments))
    interrupt = Event()

    def stop_after_one(progress: Progress) -> None:
        if progress.step == "collecting":
            interrupt.set()

    options = RunOptions(Trigger.CONTINUATION, interrupt=interrupt, on_progress=stop_after_one)

    def resume_runs() -> None:
        with open_app(testbed.env) as app:
            for period in app.ledger.periods.list_periods_with_work():
                run(app.billing, period, options)

    seconds = measure_seconds(resume_runs)
    require_true(
        len(testbed.call_simulator(simulators.list_payments)) == paid_before + 1,
        "one customer paid",
    )
    return seconds


def _measure_idle_sweep(env: Env, repeats: int) -> float:
    """Return the median duration of the sweep handler, which reads `os.environ`."""

    os.environ.update(env)
    context: Any = SimpleNamespace(get_remaining_time_in_millis=lambda: 900_000)

    def run_sweep() -> None:
        reply = handle_trigger({"trigger": "sweep"}, context)
        require_true(reply == {"runs": [], "overdue": []}, "the sweep is idle")

    # Suppress the metrics that the handler prints.
    with redirect_stdout(None):
        return median(measure_seconds(run_sweep) for _ in range(repeats))
