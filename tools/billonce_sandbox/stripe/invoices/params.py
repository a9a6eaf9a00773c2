"""The parameters of the invoice and tax operations, and what `expand` can follow from them."""

from typing import Any

from billonce_sandbox.stripe import forms
from billonce_sandbox.stripe.forms import Reader
from billonce_sandbox.stripe.wire import Json, build_400_error

# Stripe's limit for a bulk update. That add_lines shares it is assumed.
LINES_PER_CALL = 50
_QUANTITIES = ("quantity", "quantity_decimal")
_TEXT = forms.build_text_parser()


def _parse_period(name: str, value: Any) -> tuple[int, int]:
    bounds = forms.parse_fields(
        name, value, {"start": forms.parse_integer, "end": forms.parse_integer}
    )
    for end in ("start", "end"):
        forms.require_param(bounds, end, f"{name}[{end}]")
    if bounds["end"] < bounds["start"]:
        raise build_400_error("A period cannot end before it starts.", param=f"{name}[end]")
    return bounds["start"], bounds["end"]


def _parse_discounts(name: str, value: Any) -> list[Json]:
    """An empty string means no discounts. At most one coupon is simulated."""
    if value == "":
        return []
    return list(
        forms.build_array_parser(
            forms.build_object_parser({"coupon": _TEXT}, "coupon"), max_length=1
        )(name, value)
    )


def _parse_days(name: str, value: Any) -> int:
    if (days := forms.parse_integer(name, value)) < 0:
        raise build_400_error(f"{name} cannot be negative.", "parameter_invalid_integer", name)
    return days


_LINE: dict[str, Reader] = {
    "amount": forms.parse_integer,
    "description": forms.build_text_parser(may_be_empty=True),
    "discountable": forms.boolean,
    "discounts": _parse_discounts,
    "metadata": forms.parse_metadata,
    "period": _parse_period,
    "quantity": forms.parse_integer,
    "quantity_decimal": _TEXT,
}


def _parse_line(name: str, value: Any) -> Json:
    line = forms.parse_fields(name, value, _LINE)
    _check_price(line, f"{name}[amount]")
    return line


def _check_price(line: Json, param: str) -> None:
    """Prices are not simulated, so a line needs an amount, and then it can have no quantity."""
    forms.require_param(line, "amount", param)
    for quantity in _QUANTITIES:
        if quantity in line:
            raise build_400_error(f"Send amount or {quantity}, not both.", param=param)


_PAGE = {"ending_before", "expand", "limit", "starting_after"}
_EDITABLE = {"auto_advance", "description", "expand", "metadata"}
_TERMS = {"collection_method", "currency", "customer", "days_until_due", "due_date"}
_AMOUNTS = {"automatic_tax", "discounts", "pending_invoice_items_behavior"}
_PAYING = {"expand", "mandate", "off_session", "paid_out_of_band", "payment_method", "source"}

ACCEPTED: dict[str, set[str]] = {
    "invoice.create": _EDITABLE | _TERMS | _AMOUNTS,
    "invoice.update": _EDITABLE,
    "invoice.add_lines": {"expand", "lines"},
    "invoice.finalize": {"auto_advance", "expand"},
    "invoice.pay": _PAYING,
    "invoice.send": {"expand"},
    "invoice.void": {"expand"},
    "invoice.mark_uncollectible": {"expand"},
    "invoice.delete": set(),
    "invoice.retrieve": {"expand"},
    "invoice.list": _PAGE | {"collection_method", "created", "customer", "status"},
    "invoice_line.list": _PAGE,
    "invoice_item.create": {*_LINE, "currency", "customer", "invoice"},
    "invoice_payment.list": _PAGE | {"created", "invoice", "payment", "status"},
    "coupon.create": {"duration", "percent_off"},
    "coupon.delete": set(),
    "tax_settings.retrieve": set(),
    "tax_registration.list": _PAGE | {"status"},
}
_INVOICE: dict[str, Reader] = {
    "auto_advance": forms.boolean,
    "automatic_tax": forms.build_object_parser({"enabled": forms.boolean}, "enabled"),
    "collection_method": forms.build_enum_parser("charge_automatically", "send_invoice"),
    "days_until_due": _parse_days,
    "description": forms.build_text_parser(1500, may_be_empty=True),
    "discounts": _parse_discounts,
    "due_date": forms.parse_integer,
    "lines": forms.build_array_parser(_parse_line, max_length=LINES_PER_CALL),
    "mandate": forms.build_text_parser(may_be_empty=True),
    "off_session": forms.boolean,
    "paid_out_of_band": forms.boolean,
    "pending_invoice_items_behavior": forms.build_enum_parser("exclude", "include"),
    "status": forms.build_enum_parser("draft", "open", "paid", "uncollectible", "void"),
}
# By kind of object. These come before the readers that all operations share.
READERS: dict[str, dict[str, Reader]] = {
    "coupon": {"duration": forms.build_enum_parser("forever"), "percent_off": forms.parse_integer},
    "invoice": _INVOICE,
    "invoice_item": _LINE,
    "invoice_payment": {
        "payment": forms.build_object_parser(
            {"type": forms.build_enum_parser("payment_intent"), "payment_intent": _TEXT}, "type"
        ),
        "status": forms.build_enum_parser("canceled", "open", "paid"),
    },
    "tax_registration": {
        "status": forms.build_enum_parser("active", "all", "expired", "scheduled")
    },
}
LINKS: dict[str, dict[str, str]] = {
    "invoice": {"customer": "customer", "payments": "invoice_payments"},
    "invoice_payments": {"data": "invoice_payment"},
    "invoice_payment": {"invoice": "invoice", "payment": "payment"},
    "payment": {"payment_intent": "intent"},
    "invoice_line": {},
    "tax_registration": {},
}


def validate_params(operation: str, params: Json) -> None:
    if operation in ("invoice.create", "invoice_item.create"):
        forms.require_param(params, "customer")
    if operation == "invoice.create":
        _check_due_date(params)
    elif operation == "invoice_item.create":
        _check_price(params, "amount")
    elif operation == "coupon.create":
        forms.require_param(params, "percent_off")
    elif operation == "invoice.add_lines":
        forms.require_param(params, "lines")
    elif operation == "invoice.pay":
        # Assumed: each of these selects the payment source, so they are mutually exclusive.
        sources = [
            name for name in ("paid_out_of_band", "payment_method", "source") if params.get(name)
        ]
        if len(sources) > 1:
            raise build_400_error(f"Send {sources[0]} or {sources[1]}, not both.", param=sources[0])


def _check_due_date(params: Json) -> None:
    due_params = params.keys() & {"days_until_due", "due_date"}
    if params.get("collection_method") != "send_invoice":
        if due_params:
            raise build_400_error(
                "Only an invoice with send_invoice takes due_date or days_until_due."
            )
    elif len(due_params) != 1:  # That both together are refused is assumed.
        raise build_400_error(
            "An invoice with send_invoice needs one of due_date and days_until_due."
        )
