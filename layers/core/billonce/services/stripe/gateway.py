"""The Stripe calls that billing makes, and their shared retry policy."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from urllib.parse import quote_plus

import stripe
from tenacity import RetryCallState, Retrying, wait_exponential, wait_random

from billonce.model.invoices import Invoice
from billonce.model.payments import Charge, Customer, Intent
from billonce.model.record import BillingRecord
from billonce.model.tags import Tags
from billonce.services.stripe.failures import Kind, StripeFailure, classify_error
from billonce.services.stripe.invoice_calls import WITH_PAYMENTS, InvoiceCalls
from billonce.services.stripe.invoice_objects import read_invoice
from billonce.services.stripe.keys import KeySource
from billonce.services.stripe.lists import Page, Range, StripeObject
from billonce.services.stripe.mode import ModeGuard
from billonce.services.stripe.objects import Json, read_charge, read_customer, read_intent
from billonce.services.stripe.operator_calls import OperatorCall
from billonce.services.stripe.origin_calls import OriginCalls
from billonce.services.stripe.pacer import Pace
from billonce.services.stripe.pooled_client import PooledClient
from billonce.services.stripe.request_scheduler import RequestScheduler
from billonce.services.stripe.reversal_calls import ReversalCalls
from billonce.services.stripe.throttling import ThrottlingStats

# Also keeps the SDK from writing to the user's configuration directory.
stripe.enable_telemetry = False


# Maximum attempts per request, by the kind of its latest failure. A rate limit clears quickly.
_MAX_ATTEMPTS = {
    Kind.RATE_LIMITED: 12,
    Kind.OBJECT_BUSY: 4,
    Kind.VAULT_DOWN: 3,
    Kind.NO_ANSWER: 4,
    Kind.KEY_EXPIRED: 3,
}
_STOPPED_WAITING = "Billing stopped while the request waited for Stripe's rate limit."
_PAGE_SIZE = 100


@dataclass(frozen=True)
class StripeConnection:
    proxy_url: str
    http_client: stripe.HTTPClient
    first_backoff_seconds: float = 0.25

    @classmethod
    @contextmanager
    def open_pooled(cls, proxy_url: str) -> Iterator[StripeConnection]:
        with closing(PooledClient()) as http_client:
            yield cls(proxy_url, http_client)


def _allow_resend() -> bool:
    return True


class Gateway:
    """Every call raises `StripeFailure`, or `RunStoppedError` when no vault key can be had."""

    def __init__(
        self,
        connection: StripeConnection,
        keys: KeySource,
        pace: Pace,
        mode: ModeGuard,
        may_resend: Callable[[], bool] = _allow_resend,
    ) -> None:
        self._mode = mode
        self.pace = pace
        self.throttling = ThrottlingStats()
        self._keys = keys
        self._may_resend = may_resend
        base_delay = connection.first_backoff_seconds
        self._backoff = wait_exponential(base_delay, max=16 * base_delay) + wait_random(
            0, base_delay
        )
        self._client = stripe.StripeClient(
            "each request names its key",
            base_addresses={"api": connection.proxy_url.rstrip("/")},
            http_client=connection.http_client,
            max_network_retries=0,
        )
        self.invoices = InvoiceCalls(self._send_request, self._iter_pages)
        self.origins = OriginCalls(self._send_request, pace)
        self.reversals = ReversalCalls(self._send_request, self._iter_pages)

    def retrieve_customer(self, record: BillingRecord) -> Customer:
        stripe_id = record.stripe_customer_id or ""
        try:
            return read_customer(self._send_request("get", ["customers", stripe_id]))
        except StripeFailure as failure:
            if failure.code == "resource_missing":
                return Customer(exists=False, payment_method=None)
            raise

    def has_customer(self, record: BillingRecord) -> bool:
        """Whether this account knows the bill's customer, if only as a deleted one."""
        stripe_id = record.stripe_customer_id or ""
        return (
            self.retrieve_if_exists(
                lambda name: self._send_request("get", ["customers", name]), stripe_id
            )
            is not None
        )

    def create_intent(self, record: BillingRecord, tags: Tags, idempotency_key: str) -> Intent:
        """An unconfirmed intent, which moves no money."""
        assert record.amount_cents and record.currency and record.stripe_customer_id
        parameters: stripe.params.PaymentIntentCreateParams = {
            "amount": record.amount_cents,
            "currency": record.currency,
            "customer": record.stripe_customer_id,
            "description": f"Usage billing for {record.period}",
            "metadata": tags.as_metadata(),
            # Forbidding redirects would also rule out a saved PayPal or Cash App account.
            "automatic_payment_methods": {"enabled": True},
        }
        reply = self._send_request(
            "post", ["payment_intents"], parameters, idempotency_key=idempotency_key
        )
        return read_intent(reply)

    def confirm_intent(
        self, record: BillingRecord, idempotency_key: str, may_charge: Callable[[], bool]
    ) -> Intent:
        """Any retry can charge the customer, so `may_charge` is called before each one."""
        assert record.intent_id and record.payment_method
        parameters: stripe.params.PaymentIntentConfirmParams = {
            "payment_method": record.payment_method,
            # Also turns a need to authenticate into a decline, and spares us a `return_url`.
            "off_session": True,
        }
        if mandate := record.mandates.get(record.payment_method):
            parameters["mandate"] = mandate
        reply = self._send_request(
            "post",
            ["payment_intents", record.intent_id, "confirm"],
            parameters,
            idempotency_key=idempotency_key,
            may_resend=may_charge,
        )
        return read_intent(reply)

    def retrieve_intent(self, intent_id: str) -> Intent:
        return read_intent(self._send_request("get", ["payment_intents", intent_id]))

    def cancel_intent(self, intent_id: str) -> Intent:
        """Return the intent's resulting state, which may be succeeded or processing instead."""
        try:
            return read_intent(self._send_request("post", ["payment_intents", intent_id, "cancel"]))
        except StripeFailure as failure:
            if failure.kind not in (Kind.REJECTED, Kind.KEY_USED_UP):
                raise
            intent = self.retrieve_intent(intent_id)
            if intent.can_be_confirmed:
                raise
            return intent

    def retrieve_charge(self, charge_id: str) -> Charge:
        return read_charge(self._send_request("get", ["charges", charge_id]))

    def retrieve_payment(self, payment_id: str) -> Charge:
        """`payment_id` is a charge id or, if there was no charge yet, an intent or invoice id."""
        if payment_id.startswith("in_"):
            payment = replace(self.invoices.retrieve_payment(payment_id), charge_id=None)
            return payment.as_charge() or payment.as_charge_with("failed")
        if payment_id.startswith("pi_"):
            intent = self.retrieve_intent(payment_id)
            # While it is pending, its latest charge may be that of an earlier, failed attempt.
            if (
                intent.charge_id
                and (latest := self.retrieve_charge(intent.charge_id)).status != "failed"
            ):
                return latest
            intent = replace(intent, charge_id=None)
            return intent.as_charge() or intent.as_charge_with("failed")
        charge = self.retrieve_charge(payment_id)
        if charge.status != "authorized" or charge.intent_id is None:
            return charge
        # Only its intent shows that an authorization was released.
        is_released = self.retrieve_intent(charge.intent_id).status == "canceled"
        return replace(charge, status="failed") if is_released else charge

    def find_latest_mandate(self, stripe_customer_id: str, payment_method: str) -> str | None:
        """Also `None` if the key may not read SetupIntents, which most accounts do not need."""
        query = {"customer": stripe_customer_id, "payment_method": payment_method, "limit": 10}
        try:
            listed = self._send_request("get", ["setup_intents"], query)["data"]
        except StripeFailure as failure:
            if failure.kind in (Kind.KEY_REJECTED, Kind.REJECTED):
                return None
            raise
        mandates = (each.get("mandate") for each in listed if each["status"] == "succeeded")
        return next(filter(None, mandates), None)

    def send_operator_call(self, call: OperatorCall) -> Json:
        """The gateway's vault key must be the one that was minted for `call`."""
        return self._send_request(
            "post", call.route, call.parameters, idempotency_key=call.idempotency_key
        )

    def retrieve_if_exists[Found](
        self, read: Callable[[str], Found], object_id: str
    ) -> Found | None:
        """Wait for the pacer, then call `read(object_id)`. Return `None` on `resource_missing`."""
        self.pace.wait()
        try:
            return read(object_id)
        except StripeFailure as failure:
            if failure.code == "resource_missing":
                return None
            raise

    def iter_intent_pages(
        self, since: int, after: str | None = None, customer: str | None = None
    ) -> Iterator[list[Intent]]:
        """Newest first, down to the Unix time `since`."""
        for page in self._iter_pages("payment_intents", since, after, customer=customer):
            yield [read_intent(item) for item in page]

    def iter_charge_pages(
        self, since: int, after: str | None = None, customer: str | None = None
    ) -> Iterator[list[Charge]]:
        for page in self._iter_pages("charges", since, after, customer=customer):
            yield [read_charge(item) for item in page]

    def list_invoices(self, since: int, customer: str) -> Iterator[list[Invoice]]:
        for page in self._iter_pages(
            "invoices", since, after=None, customer=customer, **WITH_PAYMENTS
        ):
            yield [read_invoice(item) for item in page]

    def fetch_intent_page(self, page_range: Range) -> Page[Intent]:
        return self._fetch_page("payment_intents", page_range, read_intent)

    def fetch_charge_page(self, page_range: Range) -> Page[Charge]:
        return self._fetch_page("charges", page_range, read_charge)

    def fetch_invoice_page(self, page_range: Range) -> Page[Invoice]:
        return self._fetch_page("invoices", page_range, read_invoice, **WITH_PAYMENTS)

    def _fetch_page[Item: StripeObject](
        self, listing: str, page_range: Range, read: Callable[[Json], Item], **filters: object
    ) -> Page[Item]:
        """For `lists.read_ranges`, which reads a long list as several ranges at once."""
        reply = self._send_list_request(
            listing, page_range.since, page_range.until, page_range.after, **filters
        )
        return Page([read(item) for item in reply["data"]], reply["has_more"])

    def _iter_pages(
        self,
        listing: str | list[str],
        since: int | None = None,
        after: str | None = None,
        **filters: object,
    ) -> Iterator[list[Json]]:
        """Paginate sequentially, for a list that is short or must be read in order."""
        while True:
            reply = self._send_list_request(listing, since, None, after, **filters)
            if reply["data"]:
                yield reply["data"]
            if not reply["has_more"]:
                return
            after = reply["data"][-1]["id"]

    def _send_list_request(
        self,
        listing: str | list[str],
        since: int | None,
        until: int | None,
        after: str | None,
        **filters: object,
    ) -> Json:
        self.pace.wait()
        route = [listing] if isinstance(listing, str) else listing
        created = {name: at for name, at in (("gte", since), ("lte", until)) if at is not None}
        query = {"limit": _PAGE_SIZE, "created": created, "starting_after": after, **filters}
        return self._send_request(
            "get", route, {name: value for name, value in query.items() if value}
        )

    def _send_request(
        self,
        method: str,
        route: list[str],
        parameters: Mapping[str, object] | None = None,
        *,
        idempotency_key: str | None = None,
        may_resend: Callable[[], bool] | None = None,
    ) -> Json:
        path = "/".join(["/v1", *map(quote_plus, route)])
        failures: list[StripeFailure] = []
        scheduler = RequestScheduler(self.pace, method, route)

        def send_once() -> Json | None:
            has_waited = scheduler.wait_for_permit()
            if failures and not (may_resend or self._may_resend)():
                raise failures[-1]
            # The caller's gate and pause checks are stale after a rate-limit wait, so repeat them.
            if has_waited and not failures and may_resend and not may_resend():
                raise StripeFailure(Kind.RATE_LIMITED, None, _STOPPED_WAITING, {})
            secret = self._keys.get_secret()
            options = {"api_key": secret.get_secret_value(), "idempotency_key": idempotency_key}
            self.throttling.record_call()
            try:
                # The SDK's services would also build objects, at four times the cost for a list.
                response = self._client.raw_request(method, path, **(parameters or {}), **options)
            except stripe.StripeError as raised:
                failures.append(failure := classify_error(raised))
                failure.maybe_applied = any(earlier.maybe_applied for earlier in failures)
                self.throttling.record_failure(failure)
                scheduler.record_failure(failure)
                if failure.kind is Kind.KEY_EXPIRED:
                    self._keys.renew_key(secret)
                return None
            reply: Json = response.data
            self._mode.check_reply(reply, response.headers)
            return reply

        def should_resend(state: RetryCallState) -> bool:
            if state.outcome is None or state.outcome.failed or state.outcome.result() is not None:
                return False
            kind = failures[-1].kind
            # Stripe caches no result without an idempotency key, so the 500 is retryable.
            if kind is Kind.KEY_USED_UP and idempotency_key is None:
                kind = Kind.NO_ANSWER
            return state.attempt_number < _MAX_ATTEMPTS.get(kind, 1)

        def compute_backoff(state: RetryCallState) -> float:
            return 0 if scheduler.is_delay_enough else self._backoff(state)

        reply = Retrying(retry=should_resend, wait=compute_backoff)(send_once)
        if reply is None:
            raise failures[-1]
        return reply
