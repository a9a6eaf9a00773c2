"""Accepted parameters and cross-field validation of the post-payment operations."""

from typing import Any

from billonce_sandbox.stripe import forms
from billonce_sandbox.stripe.forms import Reader
from billonce_sandbox.stripe.wire import Json, build_400_error

_TEXT = forms.build_text_parser()
_PAGE = {"ending_before", "limit", "starting_after"}
_NOTE = {"amount", "email_type", "invoice", "lines", "memo", "metadata", "reason"}
_NOTE |= {"credit_amount", "out_of_band_amount", "refund_amount"}
_RECORD_REQUIRED = (
    "amount_requested",
    "initiated_at",
    "payment_method_details",
    "processor_details",
)
_RECORD = {"customer_details", "customer_presence", "description", "guaranteed", "metadata"}

ACCEPTED: dict[str, set[str]] = {
    "event.list": _PAGE | {"created", "type", "types"},
    "refund.create": {"amount", "charge", "expand", "metadata", "payment_intent", "reason"},
    "refund.retrieve": {"expand"},
    "refund.list": _PAGE | {"charge", "created", "expand", "payment_intent"},
    "dispute.retrieve": {"expand"},
    "dispute.update": {"evidence"},
    "dispute.close": set(),
    "credit_note.create": _NOTE,
    "credit_note.preview": _NOTE,
    "credit_note.retrieve": set(),
    "credit_note.void": set(),
    "credit_note.list": _PAGE | {"created", "customer", "invoice"},
    "credit_note_line.list": _PAGE,
    "payment_record.report": {*_RECORD_REQUIRED, *_RECORD, "outcome"},
    "invoice.attach_payment": {"expand", "payment_record"},
}
# `(required, optional)` fields by line type. Credit by quantity is not simulated.
_LINE_FIELDS = {
    "invoice_line_item": (("invoice_line_item", "amount"), ()),
    "custom_line_item": (("description", "unit_amount"), ("quantity",)),
}
_LINE = forms.build_object_parser(
    {
        **dict.fromkeys(("amount", "quantity", "unit_amount"), forms.parse_positive_integer),
        **dict.fromkeys(("description", "invoice_line_item"), _TEXT),
        "type": forms.build_enum_parser(*_LINE_FIELDS),
    },
    required="type",
)


def _parse_line(name: str, value: Any) -> Json:
    line: Json = _LINE(name, value)
    required, optional = _LINE_FIELDS[line["type"]]
    for field in required:
        forms.require_param(line, field, f"{name}[{field}]")
    if extra := sorted(line.keys() - {"type", *required, *optional}):
        raise build_400_error(f"A {line['type']} takes no {extra[0]}.", param=f"{name}[{extra[0]}]")
    return line


def _parse_money(name: str, value: Any) -> Json:
    money = forms.parse_fields(
        name, value, {"currency": _TEXT, "value": forms.parse_positive_integer}
    )
    for field in ("currency", "value"):
        forms.require_param(money, field, f"{name}[{field}]")
    return money


def _build_custom_details_parser(field: str) -> Reader:
    custom = forms.build_object_parser({field: _TEXT}, field)
    return forms.build_object_parser(
        {"type": forms.build_enum_parser("custom"), "custom": custom}, "type"
    )


READERS: dict[str, dict[str, Reader]] = {
    "event": {"types": forms.build_array_parser(_TEXT, max_length=20)},
    "refund": {
        "reason": forms.build_enum_parser("duplicate", "fraudulent", "requested_by_customer")
    },
    "dispute": {
        "evidence": forms.build_object_parser({"uncategorized_text": _TEXT}, "uncategorized_text")
    },
    "credit_note": {
        **dict.fromkeys(
            ("credit_amount", "out_of_band_amount", "refund_amount"), forms.parse_positive_integer
        ),
        "email_type": forms.build_enum_parser("credit_note", "none"),
        "lines": forms.build_array_parser(_parse_line, max_length=250),
        "reason": forms.build_enum_parser(
            "duplicate", "fraudulent", "order_change", "product_unsatisfactory"
        ),
    },
    "payment_record": {
        "amount_requested": _parse_money,
        "customer_details": forms.build_object_parser(
            dict.fromkeys(("customer", "email", "name"), _TEXT)
        ),
        "customer_presence": forms.build_enum_parser("off_session", "on_session"),
        "guaranteed": forms.build_object_parser(
            {"guaranteed_at": forms.parse_integer}, "guaranteed_at"
        ),
        "initiated_at": forms.parse_integer,
        "outcome": forms.build_enum_parser("guaranteed"),
        "payment_method_details": _build_custom_details_parser("display_name"),
        "processor_details": _build_custom_details_parser("payment_reference"),
    },
}
LINKS = {"refund": {"charge": "charge", "payment_intent": "intent"}}

_REQUIRED = {
    "dispute.update": ("evidence",),
    "credit_note.create": ("invoice",),
    "credit_note.preview": ("invoice",),
    "payment_record.report": _RECORD_REQUIRED,
    "invoice.attach_payment": ("payment_record",),
}
_EXACTLY_ONE = {
    "refund.create": ("charge", "payment_intent"),
    "credit_note.create": ("amount", "lines"),
    "credit_note.preview": ("amount", "lines"),
}


def validate_params(operation: str, params: Json) -> None:
    for name in _REQUIRED.get(operation, ()):
        forms.require_param(params, name)
    if (pair := _EXACTLY_ONE.get(operation)) and len(params.keys() & set(pair)) != 1:
        raise build_400_error(f"Send exactly one of {' and '.join(pair)}.")
    # Assumed, from the docs' examples.
    if operation == "payment_record.report" and ("outcome" in params) != ("guaranteed" in params):
        raise build_400_error("Send guaranteed with outcome=guaranteed.", param="guaranteed")
