"""Reporting a payment made outside Stripe, and attaching it. No recording shows either."""

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.after_payment.objects import PaymentRecord
from billonce_sandbox.stripe.invoices import closing
from billonce_sandbox.stripe.invoices.objects import Invoice
from billonce_sandbox.stripe.objects import merge_metadata
from billonce_sandbox.stripe.wire import Json, build_400_error, build_not_found_error

_ECHOED_PARAMS = (
    "customer_details",
    "customer_presence",
    "description",
    "payment_method_details",
    "processor_details",
)


def report_payment(account: Account, params: Json) -> PaymentRecord:
    currency = params["amount_requested"]["currency"].lower()
    if currency not in account.minimums:
        raise build_400_error(f"Invalid currency: {currency}.", param="amount_requested[currency]")
    customer = params.get("customer_details", {}).get("customer")
    echoed = {name: params.get(name) for name in _ECHOED_PARAMS}
    record = PaymentRecord(
        id=account.generate_id("pr"),
        created=int(account.now),
        customer=customer and account.get_active_customer(customer).id,
        amount=params["amount_requested"]["value"],
        currency=currency,
        is_guaranteed="outcome" in params,
        reported={**echoed, "metadata": merge_metadata({}, params)},
    )
    account.payment_records[record.id] = record
    return record


def attach_payment(account: Account, invoice: Invoice, params: Json) -> Invoice:
    """`resource_already_exists` is from a third-party report. The other errors are assumed."""
    if (record := account.payment_records.get(params["payment_record"])) is None:
        raise build_not_found_error("payment_record", params["payment_record"], "payment_record")
    if record.invoice:
        raise build_400_error(
            "This payment is already attached to an invoice.", "resource_already_exists"
        )
    if (record.customer, record.currency) != (invoice.customer, invoice.currency):
        raise build_400_error("A payment must have the invoice's customer and currency.")
    if not record.is_guaranteed:
        raise build_400_error("Attaching a payment that has no outcome is not simulated.")
    closing.apply_external_payment(account, invoice, record.id, record.amount)
    record.invoice = invoice.id
    return invoice
