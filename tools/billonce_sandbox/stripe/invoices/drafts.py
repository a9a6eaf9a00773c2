"""Draft invoice operations: create, update, add lines and delete."""

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.invoices import tax
from billonce_sandbox.stripe.invoices.objects import Coupon, Invoice, Line
from billonce_sandbox.stripe.objects import Customer, merge_metadata
from billonce_sandbox.stripe.wire import Json, build_400_error, build_not_found_error

LINES_PER_INVOICE = 250
_DAY_SECONDS = 86_400


def create_invoice(account: Account, params: Json) -> Invoice:
    customer = account.get_active_customer(params["customer"])
    default_tax = {"enabled": account.tax.active and account.tax.on_by_default}
    invoice = Invoice(
        id=account.generate_id("in"),
        created=int(account.now),
        customer=customer.id,
        currency=_resolve_currency(account, customer, params),
        collection_method=params.get("collection_method", "charge_automatically"),
        due_date=_resolve_due_date(account, params),
        coupon=_resolve_coupon(account, params) if "discounts" in params else customer.coupon,
        automatic_tax=params.get("automatic_tax", default_tax)["enabled"],
    )
    check_email(account, invoice)
    if invoice.automatic_tax:
        tax.check_active(account.tax)
        if account.tax.checks_address_at_create and not tax.get_tax_country(customer.address):
            raise tax.build_location_error()
    if params.get("pending_invoice_items_behavior") == "include":
        pending_items = customer.loose_items
        _append_lines(
            account, invoice, [item for item in pending_items if item.currency == invoice.currency]
        )
        customer.loose_items = [item for item in pending_items if item.currency != invoice.currency]
    customer.currency = customer.currency or invoice.currency
    return update_invoice(account, account.invoices.add(invoice), params)


def update_invoice(account: Account, invoice: Invoice, params: Json) -> Invoice:
    """Assumed: the description, like the metadata, can change in any status."""
    if params.get("auto_advance") and invoice.status not in ("draft", "open"):  # assumed
        raise build_400_error(
            f"An invoice that is {invoice.status} cannot advance.", param="auto_advance"
        )
    invoice.auto_advance = params.get("auto_advance", invoice.auto_advance)
    invoice.description = params.get("description", invoice.description) or None
    invoice.metadata = merge_metadata(invoice.metadata, params)
    return invoice


def add_lines(account: Account, invoice: Invoice, params: Json) -> Invoice:
    """Append lines without deduplication, since they have no key. Assumed: the call is atomic."""
    _append_lines(
        account, invoice, [_build_line(account, invoice.currency, each) for each in params["lines"]]
    )
    return invoice


def create_item(account: Account, params: Json) -> Line:
    customer = account.get_active_customer(params["customer"])
    if "invoice" not in params:
        line = _build_line(account, _resolve_currency(account, customer, params), params)
        customer.loose_items.append(line)
        customer.currency = customer.currency or line.currency
        return line
    invoice = account.invoices.get(params["invoice"], "invoice")
    line = _build_line(account, params.get("currency", invoice.currency).lower(), params)
    if invoice.customer != customer.id:
        raise build_400_error("This invoice is another customer's.", param="invoice")
    if invoice.currency != line.currency:
        raise build_400_error(
            f"This invoice takes only lines in {invoice.currency}.", param="currency"
        )
    _append_lines(account, invoice, [line])
    return line


def delete_invoice(account: Account, invoice: Invoice) -> None:
    """Delete a draft and its invoice items."""
    if invoice.status != "draft":
        raise build_400_error("Only a draft invoice can be deleted.")
    account.invoices.remove(invoice)


def check_email(account: Account, invoice: Invoice) -> None:
    """Assumed: create, finalize and send all check it, and the refusal has no code."""
    if (
        invoice.collection_method == "send_invoice"
        and not account.get_active_customer(invoice.customer).email
    ):
        raise build_400_error(
            "Missing email. An invoice can be sent only to a customer who has one."
        )


def _append_lines(account: Account, invoice: Invoice, lines: list[Line]) -> None:
    if invoice.status != "draft":
        raise build_400_error("Only a draft invoice's lines can change.", "invoice_not_editable")
    if len(invoice.lines) + len(lines) > LINES_PER_INVOICE:  # That it has no code is assumed.
        raise build_400_error(f"An invoice holds at most {LINES_PER_INVOICE} lines.")
    if invoice.automatic_tax:
        tax.check_lines(account.tax, lines)
    invoice.lines += lines


def _build_line(account: Account, currency: str, params: Json) -> Line:
    now = int(account.now)
    return Line(
        id=account.generate_id("il"),
        item_id=account.generate_id("ii"),
        created=now,
        amount=params["amount"],
        currency=currency,
        description=params.get("description") or None,
        discountable=params.get("discountable", params["amount"] >= 0),
        period=params.get("period", (now, now)),
        metadata=merge_metadata({}, params),
        coupon=_resolve_coupon(account, params),
    )


def _resolve_coupon(account: Account, params: Json) -> Coupon | None:
    if not params.get("discounts"):
        return None
    if (coupon_id := params["discounts"][0]["coupon"]) not in account.coupons:
        raise build_not_found_error("coupon", coupon_id, "discounts[0][coupon]")
    return account.coupons[coupon_id]


def _resolve_currency(account: Account, customer: Customer, params: Json) -> str:
    currency: str = params.get("currency", customer.currency or "usd").lower()
    if currency not in account.minimums:
        raise build_400_error(f"Invalid currency: {currency}.", param="currency")
    return currency


def _resolve_due_date(account: Account, params: Json) -> int | None:
    if "days_until_due" in params:
        return int(account.now + params["days_until_due"] * _DAY_SECONDS)
    due_date: int | None = params.get("due_date")
    if due_date is not None and due_date <= account.now:  # assumed
        raise build_400_error("The due date must be in the future.", param="due_date")
    return due_date
