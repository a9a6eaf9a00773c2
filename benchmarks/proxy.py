"""The proxy's overhead per request: latency and database round trips."""

import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from select import select
from statistics import quantiles
from typing import Any

from benchmarks.baselines import charge_customer, open_stripe_client
from benchmarks.product import PERIOD, open_app
from benchmarks.table import Row, format_milliseconds
from benchmarks.testbed import Bench, run_proxy_process

# The payment count for each path, direct and proxied. A payment is three requests.
_PAYMENTS = 1_000
_COUNTED_PAYMENTS = 50


def measure_proxy_overhead(bench: Bench) -> Iterator[Row]:
    timed_count, traced_count = bench.scale_size(_PAYMENTS), bench.scale_size(_COUNTED_PAYMENTS)
    direct, proxied = _Meter(time.perf_counter), _Meter(time.perf_counter)
    with (
        bench.open_testbed(2 * timed_count + traced_count) as testbed,
        open_app(testbed.env) as app,
    ):
        env, amounts_due = testbed.env, iter(testbed.get_amounts_due().items())
        key = app.vault.mint(
            PERIOD, namespace=app.rules.namespace, label="bench", lifetime=timedelta(hours=1)
        ).secret.get_secret_value()
        with (
            open_stripe_client(env["STRIPE_API_BASE"], env["STRIPE_SECRET_KEY"]) as direct_client,
            open_stripe_client(env["BILLONCE_PROXY_URL"], key) as proxy_client,
        ):
            # Alternate the two paths, so that noise affects both equally.
            for _ in range(timed_count):
                charge_customer(direct_client, *next(amounts_due), direct)
                charge_customer(proxy_client, *next(amounts_due), proxied)

        # The relay adds latency, so round trips are counted on a second proxy.
        with _open_relay(bench.postgres.port) as relay:
            url = env["DATABASE_URL"].replace(f":{bench.postgres.port}/", f":{relay.port}/")
            trips = _Meter(lambda: relay.round_trips)
            with (
                run_proxy_process(env | {"DATABASE_URL": url}) as second,
                open_stripe_client(second, key) as api,
            ):
                for amount_due in amounts_due:
                    charge_customer(api, *amount_due, trips)
        testbed.require_paid()

    for name, percentile in (("median", 50), ("99th percentile", 99)):
        proxied_seconds, direct_seconds = (
            proxied.get_percentile(percentile),
            direct.get_percentile(percentile),
        )
        figures = (
            format_milliseconds(proxied_seconds),
            f"{format_milliseconds(direct_seconds)} direct",
        )
        yield Row(
            f"A request through the proxy: {name}", *figures, proxied_seconds / direct_seconds
        )
    yield Row(
        "Database round trips in a request, at most",
        f"{sum(trips.readings):,.0f} on the wire",
        f"{len(trips.readings):,} requests",
        max(trips.readings),
        "{:.0f}",
        at_most=3,
    )


class _Meter:
    """Records the change in `gauge()` during each call."""

    def __init__(self, gauge: Callable[[], float]) -> None:
        self._gauge = gauge
        self.readings: list[float] = []

    def __call__(self, method: Callable[..., Any], *arguments: object) -> Any:
        before = self._gauge()
        result = method(*arguments)
        self.readings.append(self._gauge() - before)
        return result

    def get_percentile(self, rank: int) -> float:
        return quantiles(self.readings, n=100, method="inclusive")[rank - 1]


class _Relay(socketserver.ThreadingTCPServer):
    """A TCP relay to Postgres. Counts a round trip for each response that follows a request."""

    daemon_threads = True

    def __init__(self, postgres_port: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self._postgres_port = postgres_port
        self.port = self.server_address[1]
        self.round_trips = 0

    def finish_request(self, request: Any, client_address: Any) -> None:
        with socket.create_connection(("127.0.0.1", self._postgres_port)) as postgres:
            last_sender = postgres
            while True:
                sender = select([request, postgres], [], [])[0][0]
                if not (data := sender.recv(65536)):
                    return
                self.round_trips += sender is postgres and last_sender is request
                last_sender = sender
                (request if sender is postgres else postgres).sendall(data)


@contextmanager
def _open_relay(postgres_port: int) -> Iterator[_Relay]:
    with _Relay(postgres_port) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
