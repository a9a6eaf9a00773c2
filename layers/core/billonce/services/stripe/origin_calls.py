"""Finds the invoice that a PaymentIntent pays. A charge has no `invoice` field in this API."""

from collections.abc import Callable

import stripe

from billonce.model.payments import ChargeOrigin
from billonce.model.tags import Tags
from billonce.services.stripe.failures import Kind, StripeFailure
from billonce.services.stripe.objects import Json
from billonce.services.stripe.pacer import Pace


class OriginCalls:
    def __init__(self, send: Callable[..., Json], pace: Pace) -> None:
        self._send = send
        self._pace = pace
        self._is_forbidden = False

    def fetch_origin(self, intent_id: str | None) -> ChargeOrigin | None:
        """Returns None if Stripe refuses the lookup, as it does if the key cannot read invoices."""
        if intent_id is None:
            # Every invoice finalized since March 2019 is paid through a PaymentIntent.
            return ChargeOrigin.ONE_OFF
        if self._is_forbidden:
            return None
        try:
            invoice = self._fetch_invoice(intent_id)
        except StripeFailure as failure:
            if failure.kind not in (Kind.KEY_REJECTED, Kind.REJECTED):
                raise
            self._is_forbidden = failure.kind is Kind.KEY_REJECTED
            return None
        if Tags.from_metadata(invoice.get("metadata")):
            return ChargeOrigin.BILLONCE_INVOICE
        if (invoice.get("parent") or {}).get("type") == "subscription_details":
            return ChargeOrigin.SUBSCRIPTION
        return ChargeOrigin.ONE_OFF

    def _fetch_invoice(self, intent_id: str) -> Json:
        """Returns an empty dict if `intent_id` pays no invoice."""
        parameters: stripe.params.InvoicePaymentListParams = {
            "payment": {"type": "payment_intent", "payment_intent": intent_id},
            "limit": 1,
        }
        self._pace.wait()
        payments = self._send("get", ["invoice_payments"], parameters)["data"]
        if not payments:
            return {}
        self._pace.wait()
        return self._send("get", ["invoices", payments[0]["invoice"]])
