"""Routes and handlers of the invoice and tax operations."""

from collections.abc import Callable

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.invoices import (
    advancing,
    closing,
    coupons,
    drafts,
    issuing,
    paying,
    rendering,
    tax_settings,
    totals,
)
from billonce_sandbox.stripe.invoices.objects import Invoice
from billonce_sandbox.stripe.listing import paginate_documents
from billonce_sandbox.stripe.wire import ApiError, Json, render_list

ROUTES = {
    "POST /v1/invoices": "invoice.create",
    "GET /v1/invoices": "invoice.list",
    "GET /v1/invoices/{id}": "invoice.retrieve",
    "POST /v1/invoices/{id}": "invoice.update",
    "DELETE /v1/invoices/{id}": "invoice.delete",
    "POST /v1/invoices/{id}/add_lines": "invoice.add_lines",
    "POST /v1/invoices/{id}/finalize": "invoice.finalize",
    "POST /v1/invoices/{id}/pay": "invoice.pay",
    "POST /v1/invoices/{id}/send": "invoice.send",
    "POST /v1/invoices/{id}/void": "invoice.void",
    "POST /v1/invoices/{id}/mark_uncollectible": "invoice.mark_uncollectible",
    "GET /v1/invoices/{id}/lines": "invoice_line.list",
    "POST /v1/invoiceitems": "invoice_item.create",
    "GET /v1/invoice_payments": "invoice_payment.list",
    "POST /v1/coupons": "coupon.create",
    "DELETE /v1/coupons/{id}": "coupon.delete",
    "GET /v1/tax/settings": "tax_settings.retrieve",
    "GET /v1/tax/registrations": "tax_registration.list",
}
OPERATIONS = frozenset(ROUTES.values())

_UPDATE_HANDLERS: dict[str, Callable[[Account, Invoice, Json], Invoice]] = {
    "invoice.update": drafts.update_invoice,
    "invoice.add_lines": drafts.add_lines,
    "invoice.finalize": issuing.finalize_invoice,
    "invoice.send": issuing.send_invoice,
    "invoice.pay": paying.pay_invoice,
    "invoice.void": closing.void_invoice,
    "invoice.mark_uncollectible": closing.mark_uncollectible,
}
WRITES = frozenset({*_UPDATE_HANDLERS, "invoice.delete"})


def dispatch_operation(account: Account, operation: str, invoice_id: str, params: Json) -> Json:
    if operation in _HANDLERS_WITHOUT_ID:
        return _HANDLERS_WITHOUT_ID[operation](account, params)
    if operation == "coupon.delete":
        return coupons.delete_coupon(account, invoice_id)
    if operation == "invoice.retrieve" and not account.invoices.find(invoice_id):
        # Only here does Stripe call the parameter `invoice`.
        message = f"No such invoice: '{invoice_id}'"
        raise ApiError(404, message, code="resource_missing", param="invoice")
    invoice = account.invoices.get(invoice_id)
    if operation == "invoice_line.list":
        return _list_lines(account, invoice, params)
    if operation == "invoice.delete":
        drafts.delete_invoice(account, invoice)
        return {"id": invoice.id, "object": "invoice", "deleted": True}
    if operation in _UPDATE_HANDLERS:
        _UPDATE_HANDLERS[operation](account, invoice, params)
    return _schedule_and_render(account, invoice, params)


def _schedule_and_render(account: Account, invoice: Invoice, params: Json) -> Json:
    if params.get("auto_advance"):
        advancing.schedule_auto_advance(account, invoice)
    return rendering.render_invoice(account, invoice)


def _create_invoice(account: Account, params: Json) -> Json:
    return _schedule_and_render(account, drafts.create_invoice(account, params), params)


def _create_item(account: Account, params: Json) -> Json:
    line = drafts.create_item(account, params)
    return rendering.render_item(account, line, params["customer"], params.get("invoice"))


def _list_invoices(account: Account, params: Json) -> Json:
    """Assumed: a draft that was deleted no longer serves as a cursor."""
    if "customer" in params:
        account.get_customer(params["customer"], "customer")
    invoices, has_more = account.invoices.get_page(params)
    data = [rendering.render_invoice(account, invoice) for invoice in invoices]
    return render_list("/v1/invoices", data, has_more)


def _list_lines(account: Account, invoice: Invoice, params: Json) -> Json:
    totals.recalculate_totals(account, invoice)
    lines = [rendering.render_line(account, invoice, line) for line in reversed(invoice.lines)]
    return render_list(
        f"/v1/invoices/{invoice.id}/lines", *paginate_documents("line_item", lines, params)
    )


def _list_payments(account: Account, params: Json) -> Json:
    if "invoice" in params:
        account.invoices.get(params["invoice"], "invoice")
    payments, has_more = account.invoice_payments.get_page({**params, **params.get("payment", {})})
    data = [rendering.render_payment(account, payment) for payment in payments]
    return render_list("/v1/invoice_payments", data, has_more)


_HANDLERS_WITHOUT_ID: dict[str, Callable[[Account, Json], Json]] = {
    "coupon.create": coupons.create_coupon,
    "invoice.create": _create_invoice,
    "invoice.list": _list_invoices,
    "invoice_item.create": _create_item,
    "invoice_payment.list": _list_payments,
    "tax_settings.retrieve": tax_settings.retrieve_settings,
    "tax_registration.list": tax_settings.list_registrations,
}
