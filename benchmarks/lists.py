"""List throughput at 0.5 seconds per page, compared with sequential pagination."""

import json
import time
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from typing import NamedTuple

from benchmarks import product, simulators
from benchmarks.processes import measure_seconds
from benchmarks.product import PERIOD, open_app
from benchmarks.table import Row
from benchmarks.testbed import Bench, Testbed, require_true
from billonce.billing.catch_up import CatchUp
from billonce.model.idempotency import DEFAULT_NAMESPACE
from billonce.model.tags import Tags
from billonce_sandbox.stripe import Request

# Requests a second for each endpoint, and so the payments that share a second.
LIMIT = 25
PAGE_SECONDS = 0.5
PAGE_SIZE = 100
_PAYMENTS = 27_000
# Sequential pagination has a constant rate, so the baseline reads only this many pages.
_SEQUENTIAL_PAGES = 12
_MARK_PAID = """
    UPDATE billonce.billing_records r SET state = 'paid', charge_id = charge ->> 1
    FROM json_array_elements(%(charges)s) AS charge WHERE r.customer_id = charge ->> 0;
    INSERT INTO billonce_vault.payments
    SELECT charge_id, period, %(namespace)s, currency, amount_cents, 'paid'
    FROM billonce.billing_records;
    UPDATE billonce.periods SET cause = NULL, reason = NULL, completed_at = now()
"""


class ListTiming(NamedTuple):
    seconds: float
    # The arrival time of each `charge.list` request.
    times: list[float]


def measure_list_throughput(bench: Bench) -> Iterator[Row]:
    with bench.open_testbed(bench.scale_size(_PAYMENTS), BILLONCE_RATE=LIMIT) as testbed:
        product.plan_period(testbed.env)
        seed_payments(testbed)
        testbed.call_simulator(set_list_latency, PAGE_SECONDS)
        sequential_rate = _measure_sequential_rate(testbed)
        readings = {"Catch-up": measure_catch_up(testbed), "Reconcile": _measure_reconcile(testbed)}
        testbed.require_paid()
    pages = -(-testbed.customers // PAGE_SIZE)
    for kind, reading in readings.items():
        name, rate = f"{kind}, {testbed.customers:,} payments", testbed.customers / reading.seconds
        figures = (
            f"{rate:,.0f}/s, {reading.seconds:.1f} s",
            f"{sequential_rate:,.0f}/s, a page at a time",
        )
        yield Row(name, *figures, rate / sequential_rate, "{:.1f}x", at_least=5)
        request_count = len(reading.times)
        yield Row(
            f"{name}: requests",
            f"{request_count:,}",
            f"{pages:,} pages",
            request_count / pages,
            at_most=1.6,
        )


def seed_payments(testbed: Testbed) -> None:
    """Seed the payments that a run at `LIMIT` would have made for the planned period."""
    charges = testbed.call_simulator(_add_payments, testbed.get_amounts_due())
    testbed.execute_sql(_MARK_PAID, charges=json.dumps(charges), namespace=DEFAULT_NAMESPACE)
    with open_app(testbed.env) as app:
        app.ledger.records.compact_totals(PERIOD)
    testbed.execute_sql("VACUUM ANALYZE")


def measure_catch_up(testbed: Testbed) -> ListTiming:
    start_index = len(testbed.call_simulator(simulators.list_requests))
    with open_app(testbed.env) as app, app.billing.open_gateway(PERIOD, "benchmark") as gateway:
        seconds = measure_seconds(CatchUp(app.ledger, gateway, PERIOD, app.rules).run)
    reading = ListTiming(seconds, _get_list_request_times(testbed, start_index))
    require_true(len(reading.times) * PAGE_SIZE >= testbed.customers, "the whole list was read")
    return reading


def _measure_reconcile(testbed: Testbed) -> ListTiming:
    start_index = len(testbed.call_simulator(simulators.list_requests))
    seconds = measure_seconds(
        lambda: require_true(product.reconcile_period(testbed.env)["is_clean"], "it reconciles")
    )
    return ListTiming(seconds, _get_list_request_times(testbed, start_index))


def _measure_sequential_rate(testbed: Testbed) -> float:
    """Return the charges per second of sequential pagination, without processing."""
    with open_app(testbed.env) as app, app.billing.open_gateway(PERIOD, "benchmark") as gateway:
        # The first request also mints the key.
        next(gateway.iter_intent_pages(0), None)
        started = time.perf_counter()
        charges = sum(map(len, islice(gateway.iter_charge_pages(0), _SEQUENTIAL_PAGES)))
        return charges / (time.perf_counter() - started)


def _get_list_request_times(testbed: Testbed, start_index: int) -> list[float]:
    requests: list[Request] = testbed.call_simulator(simulators.list_requests)[start_index:]
    return [each.at for each in requests if each.operation == "charge.list"]


def set_list_latency(seconds: float) -> None:
    """In the simulator process, delay `charge.list` by `seconds`. The other lists are empty."""
    stripe = simulators._stripe
    stripe.rate_limit = LIMIT
    stripe.before_request = lambda each: time.sleep(seconds * (each.operation == "charge.list"))


def _add_payments(amounts_due: dict[str, int]) -> list[tuple[str, str]]:
    """In the simulator process, add `LIMIT` charges per second at the end of an empty month."""
    stripe, charges = simulators._stripe, []
    for customer, cents in amounts_due.items():
        tags = Tags(customer, str(PERIOD), DEFAULT_NAMESPACE).as_metadata()
        charge_id = stripe.add_charge(f"cus_{customer}", cents, metadata=tags)
        charges.append((customer, charge_id))
    started_at = PERIOD.end - timedelta(seconds=len(amounts_due) / LIMIT)
    for number, charge in enumerate(stripe._account.charges):
        charge.created = int(started_at.timestamp()) + number // LIMIT
    return charges
