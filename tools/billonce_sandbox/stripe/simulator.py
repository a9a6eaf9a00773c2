"""The request pipeline: authentication, faults, rate limits, idempotency and the endpoint."""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIEnvironment

from billonce.model.clock import Clock, read_system_clock
from billonce_sandbox.stripe import endpoints, wire
from billonce_sandbox.stripe.after_payment.dashboard import AfterPaymentDashboard
from billonce_sandbox.stripe.api_keys import Grant, parse_api_key
from billonce_sandbox.stripe.faults import (
    EARLY_REJECTIONS,
    STORED_500,
    Fault,
    consume_matching_fault,
)
from billonce_sandbox.stripe.forms import parse_form
from billonce_sandbox.stripe.guards import IdempotencyKeys, Limiter, RateLimiter
from billonce_sandbox.stripe.invoices import coupons
from billonce_sandbox.stripe.params import iter_expanded_kinds, parse_params
from billonce_sandbox.stripe.wire import ApiError, ConnectionDropped, Json, Reply, Request

_PAYMENT_OPERATIONS = ("charge.create", "intent.confirm", "invoice.pay")


class StripeSimulator(AfterPaymentDashboard):
    """A thread-safe WSGI application. Latency and rate limits use real time; the rest, `clock`.

    The hooks and `fault_source` are called outside the lock, so they may block.
    """

    def __init__(
        self, clock: Clock = read_system_clock, secret_key: str = "sk_test_sandbox"
    ) -> None:
        super().__init__(clock, livemode=secret_key.startswith(("sk_live_", "rk_live_")))
        self.secret_key = secret_key
        self.requests: list[Request] = []
        # Requests a second, for each endpoint and for all of them together.
        self.rate_limit: float | None = None
        self.account_rate_limit: float | None = None
        # A token bucket, or set it to a `SlidingWindow`.
        self.limiter: Limiter = RateLimiter()
        self.confirm_latency: Callable[[], float] | None = None
        # Called when no injected fault matches.
        self.fault_source: Callable[[Request], Fault | None] | None = None
        # Called with the idempotency key in flight, so not for a replayed or rejected request.
        self.before_request: Callable[[Request], object] | None = None
        # Called for every request, after its outcome is determined and before the reply is sent.
        self.after_request: Callable[[Request], object] | None = None
        # Operations under an approval rule, such as "refund.create".
        self.approval_operations: set[str] = set()
        self._approval_queue: list[tuple[Request, Json]] = []
        self._faults: list[Fault] = []
        self._grants: dict[str, Grant] = {}
        self._keys = IdempotencyKeys()
        self._busy_objects: set[str | None] = set()

    def add_restricted_key(self, permissions: Mapping[str, str]) -> str:
        """Permissions are such as {"payment_intents": "write", "customers": "read"}."""
        if unknown := set(permissions.values()) - {"none", "read", "write"}:
            raise ValueError(f"Unknown level of permission: {min(unknown)}")
        prefix = "rk_live" if self._account.livemode else "rk_test"
        return self._add_key(prefix, Grant(dict(permissions)))

    def add_organization_key(self, context: str) -> str:
        """Each call with this key must send `context` as Stripe-Context. It shows no mode."""
        return self._add_key("sk_org", Grant(context=context))

    def _add_key(self, prefix: str, grant: Grant) -> str:
        with self._lock_account() as account:
            key = account.generate_id(prefix)
            self._grants[key] = grant
            return key

    def approve_queued_requests(self) -> int:
        """Execute each request that an approval rule queued, and return their count."""
        with self._lock_account() as account:
            queued, self._approval_queue = self._approval_queue, []
            for request, params in queued:
                endpoints.execute_operation(account, request.operation, request.object_id, params)
            return len(queued)

    def inject_fault(self, fault: Fault) -> None:
        with self._lock:
            self._faults.append(fault)

    def clear_faults(self) -> None:
        """Remove injected faults. Stored 500s and scheduled late effects remain."""
        with self._lock:
            self._faults.clear()

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        headers = {
            "authorization": environ.get("HTTP_AUTHORIZATION", ""),
            "idempotency-key": environ.get("HTTP_IDEMPOTENCY_KEY", ""),
            "stripe-context": environ.get("HTTP_STRIPE_CONTEXT", ""),
            "stripe-version": environ.get("HTTP_STRIPE_VERSION", ""),
        }
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        query = environ.get("QUERY_STRING", "")
        reply = self.handle_request(
            environ["REQUEST_METHOD"], environ["PATH_INFO"], query, headers, body
        )
        start_response(
            f"{reply.status} {HTTPStatus(reply.status).phrase}",
            [*reply.headers.items(), ("Content-Length", str(len(reply.body)))],
        )
        return [reply.body]

    def handle_request(
        self, method: str, path: str, query: str, headers: Mapping[str, str], body: bytes
    ) -> Reply:
        """Return the reply to one request, or raise ConnectionDropped."""
        headers = {name.lower(): value for name, value in headers.items()}
        operation, object_id = endpoints.match_route(method, path)
        key = headers.get("idempotency-key") if method.upper() == "POST" else None
        request = Request(operation, key or None, time.monotonic(), object_id)
        self.requests.append(request)
        try:
            grant = self._authenticate_request(headers)
            if operation == endpoints.UNKNOWN:
                raise ApiError(404, f"Unrecognized request URL ({method}: {path}).")
            grant.check_operation(operation)
            # Stripe reads parameters from both the query string and the body.
            fields = parse_form(query.encode() + b"&" + body)
            coupons.check_version(fields, headers.get("stripe-version"))
            reply = self._process_request(request, fields, grant)
        except ApiError as refusal:
            reply = refusal.reply
        except ConnectionDropped:
            reply = None
        request.status = reply.status if reply else 0
        if self.after_request:
            self.after_request(request)
        if reply is None or request.fault == "lost_reply":
            raise ConnectionDropped
        return reply._replace(headers={**reply.headers, "Request-Id": f"req_{len(self.requests)}"})

    def _authenticate_request(self, headers: Mapping[str, str]) -> Grant:
        key = parse_api_key(headers.get("authorization", ""))
        grant = Grant() if key == self.secret_key else self._grants.get(key or "")
        if grant is None:
            raise ApiError(401, "Invalid API key provided.")
        grant.check_context(headers.get("stripe-context"))
        return grant

    def _process_request(self, request: Request, fields: Json, grant: Grant) -> Reply:
        request.customer = self._find_customer_id(request, fields)
        fault = self._choose_fault(request)
        if fault and fault.kind in EARLY_REJECTIONS:
            raise EARLY_REJECTIONS[fault.kind]()
        key, fingerprint = request.idempotency_key, _compute_fingerprint(request, fields)
        with self._lock_account() as account:
            self._check_rate(request.operation)
            if key and (stored := self._keys.replay_reply(key, fingerprint, account.now)):
                request.replayed = True
                return stored
            params = parse_params(request.operation, fields)
            grant.check_expansions(iter_expanded_kinds(request.operation, params))
            if request.operation in self.approval_operations:
                # Assumed, as the worst case: a resend with the same key queues a second request.
                self._approval_queue.append((request, params))
                raise ApiError(403, "This action requires approval.", code="approval_required")
            if key:
                self._keys.in_flight.add(key)
        reply = None
        try:
            if self.before_request:
                self.before_request(request)
            reply = self._execute_with_object_lock(request, params, fault)
            return reply
        finally:
            if key:
                with self._lock_account() as account:
                    self._keys.in_flight.remove(key)
                    if reply:
                        self._keys.store_reply(key, fingerprint, account.now, reply)

    def _find_customer_id(self, request: Request, fields: Json) -> str | None:
        if request.operation.startswith("customer."):
            return request.object_id
        referenced_ids = (fields.get(name) for name in ("charge", "invoice", "payment_intent"))
        if isinstance(
            object_id := request.object_id or next(filter(None, referenced_ids), None), str
        ):
            account = self._account
            found = account.find_resource(object_id) or account.invoices.find(object_id)
            return getattr(found, "customer", None)
        details = fields.get("customer_details")
        customer = (details if isinstance(details, dict) else fields).get("customer")
        return customer if isinstance(customer, str) else None

    def _choose_fault(self, request: Request) -> Fault | None:
        if not (self._faults or self.fault_source):
            return None
        key = request.idempotency_key
        with self._lock_account() as account:
            key_is_known = key is not None and self._keys.is_known(key, account.now)
            fault = consume_matching_fault(self._faults, request, key_is_known)
        if fault is None and self.fault_source:
            fault = self.fault_source(request)
        if fault is None or not fault.can_apply(key_is_known):
            return None
        request.fault = fault.kind
        return fault

    def _check_rate(self, operation: str) -> None:
        now = time.monotonic()
        if not self.limiter.try_acquire("account", self.account_rate_limit, now):
            raise wire.build_rate_limit_error("global-rate")
        if not self.limiter.try_acquire(operation, self.rate_limit, now):
            raise wire.build_rate_limit_error("endpoint-rate")

    def _execute_with_object_lock(
        self, request: Request, params: Json, fault: Fault | None
    ) -> Reply:
        """Lock the target intent or invoice, if any, during `confirm_latency` and execution."""
        locked_ids = {request.object_id} if request.operation in endpoints.LOCKING else set()
        with self._lock:
            if locked_ids & self._busy_objects:
                raise wire.build_lock_timeout_error()
            self._busy_objects |= locked_ids
        try:
            is_payment = request.operation in _PAYMENT_OPERATIONS or params.get("confirm")
            if is_payment and request.operation != "setup_intent.create" and self.confirm_latency:
                time.sleep(self.confirm_latency())
            return self._apply_effect(request, params, fault)
        finally:
            with self._lock:
                self._busy_objects -= locked_ids

    def _apply_effect(self, request: Request, params: Json, fault: Fault | None) -> Reply:
        with self._lock_account() as account:
            effect = partial(
                endpoints.execute_operation, account, request.operation, request.object_id, params
            )
            if fault is None or fault.kind not in STORED_500:
                return effect()
            if fault.kind == "stored_500_after_effect":
                effect()
            elif fault.kind == "stored_500_late_effect":
                account.schedule_effect(fault.seconds, effect)
            return wire.build_server_error().reply


def _compute_fingerprint(request: Request, fields: Json) -> int:
    """Hash the operation, the object id and `fields`, independent of parameter order."""
    return hash((request.operation, request.object_id, json.dumps(fields, sort_keys=True)))
