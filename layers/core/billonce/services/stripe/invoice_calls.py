"""The Stripe calls that concern invoices. The gateway sends them."""

import logging
from collections.abc import Callable, Iterator, Sequence

import stripe

from billonce.model.invoice_lines import InvoiceLine
from billonce.model.invoices import Invoice
from billonce.model.payments import Customer, Intent
from billonce.model.record import BillingRecord
from billonce.model.tags import TERMS_TAG, Tags
from billonce.model.terms import parse_net_days
from billonce.services.stripe.failures import Kind, StripeFailure
from billonce.services.stripe.invoice_objects import read_invoice, read_invoice_payment
from billonce.services.stripe.objects import Json, read_customer

# Stripe documents this limit for changing lines in bulk, and none for adding them.
LINES_PER_CALL = 50
# Stripe's maximum expansion depth. A list adds one level, so it returns only the intent's id.
_WITH_INTENT = {"expand": ["payments.data.payment.payment_intent"]}
WITH_PAYMENTS = {"expand": ["data.payments"]}

# At debug level the SDK logs whole replies, and whoever has an invoice's link can open it.
logging.getLogger("stripe").addFilter(lambda entry: "hosted_invoice_url" not in entry.getMessage())


class InvoiceCalls:
    def __init__(
        self, send: Callable[..., Json], pages: Callable[..., Iterator[list[Json]]]
    ) -> None:
        self._send = send
        self._pages = pages

    def create_draft(self, record: BillingRecord, tags: Tags, key: str, *, taxed: bool) -> Invoice:
        """Create an empty draft, with no auto-advance, discounts or pending invoice items."""
        assert record.currency and record.stripe_customer_id
        parameters: stripe.params.InvoiceCreateParams = {
            "customer": record.stripe_customer_id,
            "currency": record.currency,
            "collection_method": "charge_automatically",
            "auto_advance": False,
            "pending_invoice_items_behavior": "exclude",
            # The SDK would drop an empty list, and the customer's coupon would then apply.
            "discounts": "",
            "automatic_tax": {"enabled": taxed},
            "description": f"Usage in {record.period}",
            "metadata": tags.as_metadata() | {TERMS_TAG: record.terms},
        }
        if (days := parse_net_days(record.terms)) is not None:
            parameters["collection_method"] = "send_invoice"
            parameters["days_until_due"] = days
        return read_invoice(self._send("post", ["invoices"], parameters, idempotency_key=key))

    def add_lines(self, invoice_id: str, lines: Sequence[InvoiceLine], key: str) -> Invoice:
        parameters: stripe.params.InvoiceAddLinesParams = {
            "lines": [
                {
                    "amount": line.amount_cents,
                    "description": line.description,
                    "discountable": False,
                    "period": {
                        "start": int(line.period.start.timestamp()),
                        "end": int(line.period.end.timestamp()) - 1,
                    },
                }
                for line in lines
            ]
        }
        route = ["invoices", invoice_id, "add_lines"]
        return read_invoice(self._send("post", route, parameters, idempotency_key=key))

    def finalize_invoice(
        self,
        invoice_id: str,
        may_finalize: Callable[[], bool],
        on_customer: Callable[[Customer], object] | None = None,
    ) -> Intent:
        """Sent with no idempotency key: a cached response could show a void invoice as open.

        Stripe rejects a second finalize, and the invoice is then retrieved. With `on_customer`, the
        response also expands the customer, which saves a request.
        """
        expand = _WITH_INTENT["expand"] + (["customer"] if on_customer else [])
        parameters = {"auto_advance": False, "expand": expand}
        route = ["invoices", invoice_id, "finalize"]
        reply = self._send("post", route, parameters, may_resend=may_finalize)
        if on_customer and isinstance(customer := reply.get("customer"), dict):
            on_customer(read_customer(customer))
        return read_invoice_payment(reply)

    def pay_invoice(
        self, record: BillingRecord, key: str, may_charge: Callable[[], bool]
    ) -> Intent:
        method = record.payment_method
        assert record.invoice_id and record.invoice_number and method
        # Cards and bank accounts that were saved before PaymentMethods existed are sources.
        parameters: dict[str, object] = {
            "payment_method" if method.startswith("pm_") else "source": method,
            "off_session": True,
            **_WITH_INTENT,
        }
        if mandate := record.mandates.get(method):
            parameters["mandate"] = mandate
        route = ["invoices", record.invoice_id, "pay"]
        reply = self._send("post", route, parameters, idempotency_key=key, may_resend=may_charge)
        return read_invoice_payment(reply)

    def send_invoice(
        self, invoice_id: str, key: str, may_email: Callable[[], bool] | None = None
    ) -> None:
        route = ["invoices", invoice_id, "send"]
        self._send("post", route, idempotency_key=key, may_resend=may_email)

    def retrieve_payment(self, invoice_id: str) -> Intent:
        return read_invoice_payment(self._send("get", ["invoices", invoice_id], _WITH_INTENT))

    def cancel_invoice(self, payment: Intent) -> Intent:
        """Delete a draft, or void an invoice. It may turn out to be paid or pending instead."""
        assert payment.invoice
        if not payment.can_be_confirmed:
            return payment
        try:
            if payment.invoice.status == "draft":
                self._send("delete", ["invoices", payment.id])
            else:
                self._send("post", ["invoices", payment.id, "void"])
        except StripeFailure as failure:
            if failure.code == "resource_missing" and payment.invoice.status == "draft":
                return payment.as_canceled()
            if failure.kind not in (Kind.REJECTED, Kind.KEY_USED_UP):
                raise
            current = self.retrieve_payment(payment.id)
            assert current.invoice
            if current.can_be_confirmed and current.invoice.status == payment.invoice.status:
                raise
            return self.cancel_invoice(current)
        return payment.as_canceled()

    def iter_pages(self, since: int, after: str | None = None) -> Iterator[list[Invoice]]:
        """Newest first, down to the Unix time `since`."""
        for page in self._pages("invoices", since, after, **WITH_PAYMENTS):
            yield [read_invoice(item) for item in page]

    def retrieve_tax_settings(self) -> Json:
        return self._send("get", ["tax", "settings"])

    def has_tax_registration(self) -> bool:
        parameters = {"status": "active", "limit": 1}
        return bool(self._send("get", ["tax", "registrations"], parameters)["data"])
