"""Estimates a month of 1,000,000 customers on Lambda from separately measured components."""

import json
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from benchmarks import lists, product, simulators
from benchmarks.lists import LIMIT, PAGE_SIZE
from benchmarks.processes import measure_seconds
from benchmarks.product import PERIOD, open_app
from benchmarks.table import Row
from benchmarks.testbed import Bench, Testbed, require_true
from billonce.admin.commands import execute
from billonce.billing.catch_up import OVERLAP_SECONDS
from billonce.billing.context import RunOptions, Trigger
from billonce.billing.invocation import MAX_HOPS, WIND_DOWN_SECONDS, compute_work_seconds
from billonce.billing.reconcile import COMPARING_SECONDS, reconcile
from billonce.billing.run import run
from billonce.model.errors import NeedsMoreTime
from billonce.settings import Settings

_MILLION = 1_000_000
_TIMEOUT_SECONDS = _SWEEP_SECONDS = 900
_WORKING_SECONDS = compute_work_seconds(_TIMEOUT_SECONDS)
_REPLY_MEGABYTES = 6
_DEFAULT_RATE: float = Settings.model_fields["billonce_rate"].default
# Assumed: the queue's delivery, and a cold start.
_CONTINUATION_SECONDS = 3
# The approximate number of objects in each list that a continuation reads.
_LISTED = 27_000
_COLLECTING_SECONDS = 12
_MAX_INVOCATIONS = 10_000


@dataclass(frozen=True)
class CollectionModel:
    per_second: float
    # From an invocation's start to its first confirm, and from its deadline to its end.
    start_seconds: float
    end_seconds: float


@dataclass(frozen=True)
class ListModel:
    # The fixed overhead of a list: ramp-up to full concurrency, and draining the last ranges.
    ramp_seconds: float
    per_second: float

    def estimate_seconds(self, objects: float) -> float:
        sequential_seconds = math.ceil(objects / PAGE_SIZE + 0.01) * lists.PAGE_SECONDS
        return min(sequential_seconds, self.ramp_seconds + objects / self.per_second)


def estimate_million_customers(bench: Bench) -> Iterator[Row]:
    collecting = _measure_collection(bench)
    with bench.open_testbed(bench.scale_size(_LISTED)) as testbed:
        # Database time is assumed to be linear in the customer count.
        times = _MILLION / testbed.customers
        previews = list(_measure_commands(testbed, times, "plan", "plan_bills"))
        planning = times * measure_seconds(partial(product.plan_period, testbed.env))
        lists.seed_payments(testbed)
        saving, comparing = (times * seconds for seconds in _measure_reconcile_phases(testbed))
        exports = list(
            _measure_commands(testbed, times, "report", "report_records", "report_movements")
        )
        testbed.env["BILLONCE_RATE"] = str(LIMIT)
        testbed.call_simulator(lists.set_list_latency, lists.PAGE_SECONDS)
        listing = _fit_list_model(lists.measure_catch_up(testbed), testbed.customers)
        testbed.require_paid()

    yield _build_component_row("collecting, a second", collecting.per_second)
    yield _build_component_row("seconds to a run's first confirm", collecting.start_seconds)
    yield _build_component_row("seconds from its deadline to its end", collecting.end_seconds)
    yield _build_component_row("objects listed a second", listing.per_second)
    yield _build_component_row("seconds that a list takes besides", listing.ramp_seconds)
    yield _build_component_row("seconds to plan 1,000,000", planning)
    for rate in (_DEFAULT_RATE, LIMIT):
        # The pacer sets the speed of both.
        paced = (
            replace(collecting, per_second=collecting.per_second * rate / LIMIT),
            replace(listing, per_second=listing.per_second * rate / LIMIT),
        )
        for customers in (10_000, 100_000, _MILLION):
            seconds, invocations = _simulate_month(customers, *paced, planning / _MILLION)
            yield Row(
                f"A month of {customers:,} customers, rate {rate:g}",
                f"{seconds / 3600:.2f} h, {invocations} invocations",
                f"{customers / rate / 3600:.2f} h to confirm them",
                seconds * rate / customers,
                "{:.3f}x",
                at_most=1.1 if (customers, rate) == (_MILLION, LIMIT) else None,
            )
    yield _build_component_row(
        "seconds to list two months for a reconciliation", listing.estimate_seconds(2 * _MILLION)
    )
    yield _build_time_limit_row("Reconcile: saving", saving, _TIMEOUT_SECONDS - _WORKING_SECONDS)
    yield _build_time_limit_row("Reconcile: restoring and comparing", comparing, COMPARING_SECONDS)
    yield from previews + exports


def _simulate_month(
    customers: int, collecting: CollectionModel, listing: ListModel, planning_each: float
) -> tuple[float, int]:
    """Return `(seconds, invocations)`, given an equal previous month and a sweep at time 0."""
    now, remaining, hops = 0.0, float(customers), 0
    # The first catch-up reads the month before's charges, and goes on in the next invocation.
    preparing = listing.estimate_seconds(customers) + customers * planning_each
    for invocations in range(1, _MAX_INVOCATIONS):
        idle = min(preparing + collecting.start_seconds, _WORKING_SECONDS)
        paid = (_WORKING_SECONDS - idle) * collecting.per_second
        if paid >= remaining:
            return (
                now + idle + remaining / collecting.per_second + collecting.end_seconds,
                invocations,
            )
        remaining -= paid
        started_at, now = now, now + _WORKING_SECONDS + collecting.end_seconds
        if paid:
            # Intents and charges, back to a little before the last catch-up.
            preparing = 2 * listing.estimate_seconds(paid + OVERLAP_SECONDS * collecting.per_second)
        else:
            preparing += customers * planning_each - idle + listing.ramp_seconds
        hops += 1
        if hops > MAX_HOPS:
            sweep = math.ceil(started_at / _SWEEP_SECONDS) * _SWEEP_SECONDS
            if sweep < now:
                retry_count = math.ceil(max(collecting.end_seconds, 1) / WIND_DOWN_SECONDS)
                now, hops = (
                    started_at + _WORKING_SECONDS + retry_count * WIND_DOWN_SECONDS,
                    retry_count,
                )
            else:
                now, hops, preparing = sweep, 0, preparing + customers * planning_each
        now += _CONTINUATION_SECONDS
    return math.inf, _MAX_INVOCATIONS


def _measure_collection(bench: Bench) -> CollectionModel:
    """Measure one invocation at `LIMIT`, with a mean confirm latency of 1 s, until its deadline."""
    seconds = max(1, _COLLECTING_SECONDS * min(1, bench.scale))
    with bench.open_testbed(round(LIMIT * (seconds + 2)), BILLONCE_RATE=LIMIT) as testbed:
        testbed.call_simulator(simulators.set_limits_and_latency, LIMIT, testbed.customers)
        product.bill_period(testbed.env, RunOptions(customer_ids=[]))
        started = time.monotonic()
        with open_app(testbed.env) as app:
            billing, deadline = app.billing, time.monotonic() + seconds
            run(billing, PERIOD, RunOptions(Trigger.CONTINUATION, seconds=seconds))
        ended = time.monotonic()
        confirms = [
            each.at
            for each in testbed.call_simulator(simulators.list_requests)
            if (each.operation, each.status) == ("intent.confirm", 200)
        ]
        product.bill_period(testbed.env)
        testbed.require_paid()
    first = min(confirms, default=deadline)
    return CollectionModel(
        min(LIMIT, _compute_steady_rate(confirms)), first - started, max(0, ended - deadline)
    )


def _fit_list_model(reading: lists.ListTiming, objects: int) -> ListModel:
    per_second = _compute_steady_rate(reading.times) * objects / len(reading.times)
    return ListModel(max(0, reading.seconds - objects / per_second), per_second)


def _compute_steady_rate(times: list[float]) -> float:
    """Return requests per second over the middle half of `times`, or 1 if there are too few."""
    quarter = len(times) // 4
    middle = sorted(times)[quarter : len(times) - quarter]
    return (len(middle) - 1) / (middle[-1] - middle[0]) if len(middle) > 1 else 1


def _measure_reconcile_phases(testbed: Testbed) -> tuple[float, float]:
    """Return the seconds to save a complete Stripe listing, and to restore and compare it."""
    call_times: list[float] = []

    def get_seconds_left() -> float:
        """Allow time to list but not to compare. The last call immediately precedes the save."""
        call_times.append(time.perf_counter())
        return _WORKING_SECONDS if len(call_times) == 1 else 1

    with open_app(testbed.env) as app:
        with suppress(NeedsMoreTime):
            reconcile(replace(app.billing, seconds_left=get_seconds_left), PERIOD)
        saving = time.perf_counter() - call_times[-1]
        require_true(
            testbed.execute_sql("SELECT 1 FROM billonce.unfinished_comparisons"),
            "a reading was saved",
        )
        comparing = measure_seconds(
            lambda: require_true(reconcile(app.billing, PERIOD).is_clean, "it reconciles")
        )
    return saving, comparing


def _measure_commands(testbed: Testbed, times: float, *names: str) -> Iterator[Row]:
    """Time each command's first call. All of it is scaled, even a fixed per-page cost."""
    with open_app(testbed.env) as app:
        for name in names:
            started = time.perf_counter()
            reply = execute(app, name, {"period": str(PERIOD)})
            megabytes = len(json.dumps(reply)) / 1e6
            seconds = time.perf_counter() - started
            yield _build_time_limit_row(f"`{name}`: one call", times * seconds, _TIMEOUT_SECONDS)
            figures = f"{megabytes:.2f} MB", f"{_REPLY_MEGABYTES} MB allowed"
            yield Row(
                f"`{name}`: its reply", *figures, megabytes / _REPLY_MEGABYTES, "{:.0%}", None, 1
            )


def _build_time_limit_row(name: str, seconds: float, allowed: float) -> Row:
    figures = f"{seconds:.0f} s", f"{allowed:.0f} s allowed"
    return Row(f"{name}, 1,000,000 customers", *figures, seconds / allowed, "{:.0%}", at_most=1)


def _build_component_row(name: str, value: float) -> Row:
    return Row(f"Part: {name}", "", "", value, "{:,.1f}")
