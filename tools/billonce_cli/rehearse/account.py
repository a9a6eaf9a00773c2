"""Direct Stripe calls that bypass the proxy, for setup, assertions and cleanup."""

from collections.abc import Mapping
from typing import Any

import stripe
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from billonce.model.errors import BillonceError
from billonce.model.invoices import PAYABLE
from billonce.services.stripe.pacer import Pacer
from billonce_cli.rehearse.credentials import BILLING_KEY, SETUP_KEY, StripeCredentials, redact_keys

Json = dict[str, Any]

# Shared by all of a rehearsal's calls. A Stripe sandbox allows 25 per second.
_CALLS_PER_SECOND = 15

stripe.enable_telemetry = False


class CannotRehearse(BillonceError):
    """An error fatal to every scenario, such as a connection or authentication failure."""


class StripeRefused(BillonceError):
    def __init__(self, call: str, status: int | None, error: Json) -> None:
        super().__init__(format_stripe_error(call, status, error))
        self.status = status
        self.error = error


def format_stripe_error(call: str, status: int | None, error: Json) -> str:
    code = error.get("decline_code") or error.get("code")
    return f"{call} got {status}{f' {code}' if code else ''}: {error.get('message', 'no message')}"


class Account:
    def __init__(self, access: StripeCredentials, api_base: str) -> None:
        self.pace = Pacer(_CALLS_PER_SECOND)
        # Ids of customers created and not yet deleted.
        self.customers: list[str] = []
        # The setup key needs permission to void or delete invoices only for these customers.
        self.invoiced_customers: set[str] = set()
        self.warnings: list[str] = []
        self._access = access
        self._client = stripe.StripeClient(
            "each request names its key",
            base_addresses={"api": api_base.rstrip("/")},
            max_network_retries=2,
        )

    def call(
        self,
        method: str,
        path: str,
        parameters: Mapping[str, object] | None = None,
        *,
        as_billing: bool = False,
        idempotency_key: str | None = None,
        api_version: str | None = None,
    ) -> Json:
        """With the set-up key, unless `as_billing`. Raises `StripeRefused` or `CannotRehearse`."""
        key = self._access.billing_key if as_billing else self._access.setup_key
        options = {
            "api_key": key,
            "stripe_context": self._access.get_stripe_context(key),
            "idempotency_key": idempotency_key,
        } | ({"stripe_version": api_version} if api_version else {})

        def send_request() -> Json:
            self.pace.wait()
            reply: Json = self._client.raw_request(method, path, **parameters or {}, **options).data
            return reply

        # Other clients may share the account's rate limit.
        retrying = Retrying(
            retry=retry_if_exception_type(stripe.RateLimitError),
            wait=wait_exponential(0.5),
            stop=stop_after_attempt(5),
            reraise=True,
        )
        try:
            return retrying(send_request)
        except stripe.APIConnectionError:
            raise CannotRehearse("Stripe did not answer. Check the network.") from None
        except stripe.AuthenticationError:
            variable = BILLING_KEY if key == self._access.billing_key else SETUP_KEY
            raise CannotRehearse(f"Stripe does not accept the key in {variable}.") from None
        except stripe.StripeError as error:
            body = error.json_body if isinstance(error.json_body, dict) else {}
            call = f"{method} {path}" if as_billing else f"With the set-up key, {method} {path}"
            raise StripeRefused(call, error.http_status, body.get("error") or {}) from None

    def add_customer(self, namespace: str) -> Json:
        parameters: stripe.params.CustomerCreateParams = {
            "description": "Made by billonce rehearse. Safe to delete.",
            "metadata": {"billonce_rehearsal": namespace},
        }
        try:
            customer = self.call("POST", "/v1/customers", parameters)
        except StripeRefused as error:
            advice = f"Set {SETUP_KEY} to a test key that can." if error.status == 403 else ""
            message = f"Cannot make a customer. {advice} {error}"
            raise CannotRehearse(redact_keys(" ".join(message.split()))) from None
        self.customers.append(customer["id"])
        return customer

    def allow_invoices(self, customer: str) -> None:
        """Set the email that Stripe requires to send an invoice. A sandbox delivers no email."""
        parameters: stripe.params.CustomerUpdateParams = {"email": "rehearsal@example.com"}
        self.call("POST", f"/v1/customers/{customer}", parameters)
        self.invoiced_customers.add(customer)

    def set_default_payment_method(self, customer: str, payment_method: str) -> None:
        parameters: stripe.params.CustomerUpdateParams = {
            "invoice_settings": {"default_payment_method": payment_method}
        }
        self.call("POST", f"/v1/customers/{customer}", parameters)

    def list_objects(self, objects: str, customer: str) -> list[Json]:
        """Fetch one page of `objects`. A rehearsal customer never has more than 100."""
        page = self.call("GET", f"/v1/{objects}", {"customer": customer, "limit": 100})
        return list(page["data"])

    def remove_customer(self, customer: str) -> None:
        """Close invoices and cancel intents first, since deleting `customer` leaves them open."""
        try:
            if customer in self.invoiced_customers:
                self._void_or_delete_invoices(customer)
            for intent in self.list_objects("payment_intents", customer):
                if intent["status"] not in ("succeeded", "canceled"):
                    self._cancel_intent(intent)
        except StripeRefused as error:
            self.warnings.append(redact_keys(f"{customer} may still have a way to pay. {error}"))
        try:
            self.call("DELETE", f"/v1/customers/{customer}")
        except StripeRefused as error:
            # A DELETE that is retried after a lost response returns 404.
            if error.status != 404:
                raise
        self.customers.remove(customer)

    def remove_customers(self) -> None:
        """Delete all customers. Those whose deletion fails remain in `customers`."""
        for customer in list(self.customers):
            try:
                self.remove_customer(customer)
            except BillonceError as error:
                self.warnings.append(redact_keys(f"{customer} was not removed. {error}"))

    def _void_or_delete_invoices(self, customer: str) -> None:
        for invoice in self.list_objects("invoices", customer):
            if invoice["status"] == "draft":
                self.call("DELETE", f"/v1/invoices/{invoice['id']}")
            elif invoice["status"] in PAYABLE:
                self.call("POST", f"/v1/invoices/{invoice['id']}/void")

    def _cancel_intent(self, intent: Json) -> None:
        try:
            self.call("POST", f"/v1/payment_intents/{intent['id']}/cancel")
        except StripeRefused as error:
            # Stripe cancels a pending debit only in rare cases.
            if intent["status"] != "processing" or error.status != 400:
                raise
