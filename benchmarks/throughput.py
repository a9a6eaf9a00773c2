"""Collection throughput at Stripe's rate limit, above it, and without a limit."""

from collections.abc import Iterator

from benchmarks import baselines, product, simulators
from benchmarks.processes import Measurement, measure_in_subprocess
from benchmarks.table import Row
from benchmarks.testbed import Bench, Testbed, require_true
from billonce.settings import Settings
from billonce_sandbox.stripe import Request

# Requests a second for each endpoint. The simulator's bucket also holds this many as a burst.
LIMIT = 25
_CUSTOMERS, _FEW_CUSTOMERS = 5_000, 800
_SERIAL_SAMPLE = 20
_UNLIMITED_CUSTOMERS = 2_000
_INVOICES, _INVOICE_LINES = 800, 50
# Discovering the limit causes 429s, so they are also counted after this warm-up period.
_WARM_UP_SECONDS = 5
_PAYMENT_OPERATIONS = ("intent.confirm", "invoice.pay")
_BUCKET, _WINDOW = "token bucket", "sliding window"


def measure_at_rate_limit(bench: Bench) -> Iterator[Row]:
    with bench.open_testbed(bench.scale_size(_SERIAL_SAMPLE)) as sample:
        sample.call_simulator(simulators.set_limits_and_latency, LIMIT, sample.customers)
        serial = measure_in_subprocess(
            baselines.bill_serially, sample.env, sample.get_amounts_due()
        )
        sample.require_paid()
    with bench.open_testbed(bench.scale_size(_CUSTOMERS), BILLONCE_RATE=LIMIT) as testbed:
        testbed.call_simulator(simulators.set_limits_and_latency, LIMIT, testbed.customers)
        run = bill_all(testbed)
        during_run = testbed.call_simulator(simulators.list_requests)
        # A month also pays for reading its payments back: to reconcile, and to catch up.
        require_true(product.reconcile_period(testbed.env)["is_clean"], "the month reconciles")
        bill_all(testbed)
        requests = len(testbed.call_simulator(simulators.list_requests))

    name = f"{testbed.customers:,} customers, {_BUCKET}, rate set right"
    yield build_sustained_rate_row(name, during_run, at_least=0.98)
    yield _build_429_row(name, during_run, at_most=0.01)
    rate, serial_rate = testbed.customers / run.seconds, sample.customers / serial.seconds
    yield Row(
        f"{name}: the whole run",
        f"{rate:.2f}/s, {run.seconds:.1f} s",
        f"{serial_rate:.2f}/s in a serial loop",
        rate / serial_rate,
        "{:.1f}x",
        at_least=24,
    )
    yield Row(
        "Stripe requests per paid customer, with a reconcile and a second run",
        f"{requests:,} requests",
        f"{testbed.customers:,} customers",
        requests / testbed.customers,
        "{:.3f}",
        at_most=3.05,
    )


def measure_above_rate_limit(bench: Bench) -> Iterator[Row]:
    yield from _measure_excessive_rate(bench, _CUSTOMERS, _BUCKET)


def measure_sliding_window(bench: Bench) -> Iterator[Row]:
    yield from _measure_matched_rate(bench, _CUSTOMERS, _WINDOW)
    yield from _measure_excessive_rate(bench, _CUSTOMERS, _WINDOW)


def measure_short_runs(bench: Bench) -> Iterator[Row]:
    """Measure complete short runs, since a prefix of a long run would exclude its shutdown."""
    for limiter in (_BUCKET, _WINDOW):
        yield from _measure_matched_rate(bench, _FEW_CUSTOMERS, limiter)
        yield from _measure_excessive_rate(bench, _FEW_CUSTOMERS, limiter)


def measure_invoices(bench: Bench) -> Iterator[Row]:
    settings = {"BILLONCE_COLLECTION": "invoice", "BILLONCE_LINE_COLUMNS": "product"}
    for limiter in (_BUCKET, _WINDOW):
        with bench.open_testbed(
            bench.scale_size(_INVOICES), BILLONCE_RATE=LIMIT, **settings
        ) as testbed:
            testbed.split_usage(_INVOICE_LINES)
            requests = _bill_with_limiter(testbed, limiter)
            lines = testbed.call_simulator(simulators.count_paid_invoice_lines)
        require_true(
            lines == [_INVOICE_LINES] * testbed.customers, "each invoice has all its lines"
        )
        name = f"{testbed.customers:,} invoices of {_INVOICE_LINES} lines, {limiter}"
        rate, allowed = _compute_sustained_rate(requests), f"{4 * LIMIT} requests/s allowed"
        yield Row(f"{name}: sustained", f"{rate:.2f}/s", allowed, rate, "{:.1f}/s", at_least=17)
        counts = f"{len(requests):,} requests", f"{testbed.customers:,} invoices"
        yield Row(
            f"{name}: requests each", *counts, len(requests) / len(lines), "{:.2f}", None, 5.2
        )


def measure_without_limit(bench: Bench) -> Iterator[Row]:
    customers = bench.scale_size(_UNLIMITED_CUSTOMERS)
    workers = Settings.model_fields["billonce_workers"].default
    # Without latency, fewer threads may be faster. The baseline uses the faster thread count.
    direct = min(_measure_direct_calls(bench, customers, threads) for threads in (4, workers))
    with bench.open_testbed(customers) as testbed:
        run = bill_all(testbed)
    yield Row(
        f"{customers:,} customers, no limit and no latency",
        f"{customers / run.seconds:.0f}/s",
        f"{customers / direct:.0f}/s for the calls alone",
        direct / run.seconds,
        at_least=0.5,
    )


def bill_all(testbed: Testbed) -> Measurement:
    run = measure_in_subprocess(product.bill_period, testbed.env)
    require_true(run.result["counts"] == {"paid": testbed.customers}, f"all are paid: {run.result}")
    testbed.require_paid()
    return run


def _measure_direct_calls(bench: Bench, customers: int, threads: int) -> float:
    with bench.open_testbed(customers) as testbed:
        direct = measure_in_subprocess(
            baselines.bill_without_ledger, testbed.env, testbed.get_amounts_due(), threads
        )
        testbed.require_paid()
    return direct.seconds


def _measure_matched_rate(bench: Bench, customers: int, limiter: str) -> Iterator[Row]:
    with bench.open_testbed(bench.scale_size(customers), BILLONCE_RATE=LIMIT) as testbed:
        requests = _bill_with_limiter(testbed, limiter)
    name = f"{testbed.customers:,} customers, {limiter}, rate set right"
    yield build_sustained_rate_row(name, requests, at_least=0.97)
    yield _build_429_row(name, requests)


def _measure_excessive_rate(bench: Bench, customers: int, limiter: str) -> Iterator[Row]:
    with bench.open_testbed(bench.scale_size(customers), BILLONCE_RATE=4 * LIMIT) as testbed:
        requests = _bill_with_limiter(testbed, limiter)
    name = f"{testbed.customers:,} customers, {limiter}, rate set 4 times too high"
    yield build_sustained_rate_row(name, requests, at_least=0.95)
    yield _build_429_row(name, requests)
    started_at = min(each.at for each in requests if each.operation == "customer.retrieve")
    if later := [each for each in requests if each.at >= started_at + _WARM_UP_SECONDS]:
        yield _build_429_row(f"{name}, after {_WARM_UP_SECONDS} s", later, at_most=0.02)


def _bill_with_limiter(testbed: Testbed, limiter: str) -> list[Request]:
    """Returns every request that reached Stripe, the proxy's own and the refused included."""
    testbed.call_simulator(simulators.set_limits_and_latency, LIMIT, testbed.customers)
    if limiter == _WINDOW:
        testbed.call_simulator(simulators.use_sliding_window)
    bill_all(testbed)
    return list(testbed.call_simulator(simulators.list_requests))


def _compute_sustained_rate(requests: list[Request]) -> float:
    """Return payments per second from the first to the last, less one burst of `LIMIT`."""
    times = [
        each.at for each in requests if each.operation in _PAYMENT_OPERATIONS and each.status == 200
    ]
    return max(0, len(times) - LIMIT) / (max(times) - min(times))


def build_sustained_rate_row(name: str, requests: list[Request], at_least: float) -> Row:
    rate, limit = _compute_sustained_rate(requests), f"{LIMIT}/s allowed"
    return Row(f"{name}: sustained", f"{rate:.2f}/s", limit, rate / LIMIT, "{:.1%}", at_least)


def _build_429_row(name: str, requests: list[Request], at_most: float | None = None) -> Row:
    refused, sent = sum(each.status == 429 for each in requests), len(requests)
    figures = f"{refused:,} refused", f"{sent:,} sent"
    return Row(f"{name}: 429s", *figures, refused / sent, "{:.2%}", at_most=at_most)
