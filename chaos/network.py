"""The product's wiring, with direct calls where its sockets would be."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import stripe

from billonce.model.rules import Rules
from billonce.services.montecarlo.monitor import MonteCarlo, WatchConfig
from billonce.services.stripe.gateway import StripeConnection
from billonce.vault.messages import Reply, Request
from billonce.vault.proxy import Proxy
from billonce.vault.upstream import UpstreamFailed
from billonce.wiring.app import App
from billonce_sandbox.stripe.endpoints import match_route
from billonce_sandbox.stripe.wire import ConnectionDropped
from chaos.harness import STRIPE_KEY
from chaos.processes import ProxyKilled, get_current_process

if TYPE_CHECKING:
    from chaos.simulation import SimulationState


# Only its key keeps one of these from counting twice, so a delay must not outlast the key.
_RELY_ON_KEYS = (
    "refund.create",
    "credit_note.create",
    "invoice.attach_payment",
    "invoice.add_lines",
)
_LONGEST_DELAY = timedelta(hours=23)


def _build_connection_error() -> Exception:
    return stripe.APIConnectionError("No answer came from the proxy.")  # type: ignore[no-untyped-call]


class ChaosApp(App):
    """One process's parts."""

    def __init__(self, simulation: SimulationState, actor: str) -> None:
        super().__init__(simulation.settings, actor=actor, clock=simulation.clock)
        self._simulation = simulation
        self._to_stripe = _StripeTransport(simulation)

    @cached_property
    def rules(self) -> Rules:
        return replace(super().rules, gate_seconds=0)

    @cached_property
    def proxy(self) -> Proxy:
        return Proxy(self.vault_parts.database, self._to_stripe, self.clock)

    def handle_proxy_request(self, request: Request) -> Reply:
        """The proxy's answer."""
        self._to_stripe.received_at = self.clock()
        return self.proxy.handle(request)

    @cached_property
    def stripe(self) -> StripeConnection:
        client = _ProxyTransport(self._simulation, self.handle_proxy_request)
        return StripeConnection("http://proxy.invalid", client, first_backoff_seconds=0)

    def create_monitor(self) -> MonteCarlo:
        watch = WatchConfig(self.settings.billonce_watched_tables)
        return MonteCarlo(_MonteCarloTransport(self._simulation), watch, self.clock)


class _ProxyTransport(stripe.HTTPClient):
    name = "chaos"

    def __init__(self, simulation: SimulationState, receive: Callable[[Request], Reply]) -> None:
        super().__init__()
        self._simulation = simulation
        self._receive = receive

    def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None,
        post_data: Any = None,
        **_: object,
    ) -> tuple[str, int, Mapping[str, str]]:
        simulation, process, target = self._simulation, get_current_process(), urlsplit(url)
        assert process
        body = (post_data or "").encode()
        request = Request(method.upper(), target.path, target.query, dict(headers or {}), body)
        operation, object_id = match_route(method, target.path)
        simulation.enter_fault_point(f"proxy: {operation}")
        simulation.oracle.record_request(process, operation, object_id)
        if simulation.strikes("request delayed before the proxy", operation):
            simulation.start_process(
                "late request", lambda app: app.handle_proxy_request(request), frozen=True
            )
            raise _build_connection_error()
        if simulation.strikes("request lost before the proxy", operation):
            raise _build_connection_error()
        process.in_proxy = True
        try:
            reply = self._receive(request)
        except ProxyKilled:
            raise _build_connection_error() from None
        finally:
            process.in_proxy = False
        simulation.append_trace(f"{operation} {object_id or ''}: {reply.status}")
        simulation.oracle.output.append(reply.body.decode())
        if simulation.strikes("reply lost after the proxy", operation):
            raise _build_connection_error()
        return reply.body.decode(), reply.status, reply.headers


class _StripeTransport:
    def __init__(self, simulation: SimulationState) -> None:
        self._simulation = simulation
        self.received_at = simulation.clock()

    def send(self, request: Request) -> Reply:
        operation, _ = match_route(request.method, request.path)
        deliver = partial(self._deliver_request, request, operation, self.received_at)
        self._simulation.enter_fault_point(f"stripe: {operation}")
        if self._simulation.strikes("request delayed before Stripe", operation):
            self._simulation.start_process(
                "late request", lambda _: self._deliver_late(deliver), frozen=True
            )
            raise UpstreamFailed("ReadTimeoutError")
        return deliver()

    def _deliver_request(self, request: Request, operation: str, received_at: datetime) -> Reply:
        if operation in _RELY_ON_KEYS and self._simulation.clock() - received_at > _LONGEST_DELAY:
            raise UpstreamFailed("ReadTimeoutError")
        headers = {**request.headers, "Authorization": f"Bearer {STRIPE_KEY}"}
        stripe = self._simulation.stripe
        return Reply(
            *stripe.handle_request(
                request.method, request.path, request.query, headers, request.body
            )
        )

    def _deliver_late(self, deliver: Callable[[], Reply]) -> None:
        try:
            self._simulation.append_trace(f"{deliver().status}")
        except ConnectionDropped, UpstreamFailed:
            self._simulation.append_trace("lost")


class _MonteCarloTransport:
    def __init__(self, simulation: SimulationState) -> None:
        self._simulation = simulation

    def execute(self, query: str, variables: Mapping[str, Any]) -> dict[str, Any]:
        self._simulation.enter_fault_point("monte carlo: query")
        return self._simulation.montecarlo.execute(query, variables)
