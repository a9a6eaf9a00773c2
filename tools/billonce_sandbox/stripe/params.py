"""Accepted parameters of each operation, and request validation."""

from collections.abc import Iterator
from typing import Any

from billonce_sandbox.stripe import forms
from billonce_sandbox.stripe.after_payment import params as after_payment
from billonce_sandbox.stripe.forms import Reader
from billonce_sandbox.stripe.invoices import params as invoices
from billonce_sandbox.stripe.objects import ADDRESS_FIELDS
from billonce_sandbox.stripe.wire import Json, build_400_error

_REASONS = ("abandoned", "duplicate", "fraudulent", "requested_by_customer")
_plain_text = forms.build_text_parser()


def _parse_address(name: str, value: Any) -> Json | None:
    """An empty string parses as None, which removes the address."""
    readers = dict.fromkeys(ADDRESS_FIELDS, forms.build_text_parser(may_be_empty=True))
    return None if value == "" else forms.parse_fields(name, value, readers)


_acceptance = forms.build_object_parser(
    {
        "type": forms.build_enum_parser("online", "offline"),
        "accepted_at": forms.parse_integer,
        "online": forms.build_object_parser({"ip_address": _plain_text, "user_agent": _plain_text}),
    },
    required="type",
)

# A parameter that is not named here is plain text.
_READERS: dict[str, Reader] = {
    "address": _parse_address,
    "allowed_payment_method_types": forms.parse_string_array,
    "amount": forms.parse_positive_integer,
    "amount_to_confirm": forms.parse_positive_integer,
    "automatic_payment_methods": forms.build_object_parser(
        {"enabled": forms.boolean, "allow_redirects": forms.build_enum_parser("always", "never")},
        required="enabled",
    ),
    "cancellation_reason": forms.build_enum_parser(*_REASONS),
    "capture_method": forms.build_enum_parser("automatic", "automatic_async", "manual"),
    "confirm": forms.boolean,
    "created": forms.parse_created_range,
    "description": forms.build_text_parser(1000, may_be_empty=True),
    "error_on_requires_action": forms.boolean,
    "expand": forms.parse_string_array,
    "invoice_settings": forms.build_object_parser(
        {"default_payment_method": forms.build_text_parser(may_be_empty=True)}
    ),
    "limit": forms.parse_page_limit,
    "mandate_data": forms.build_object_parser(
        {"customer_acceptance": _acceptance}, "customer_acceptance"
    ),
    "metadata": forms.parse_metadata,
    "off_session": forms.build_choice_parser(
        {**forms.BOOLEANS, "one_off": True, "recurring": True}
    ),
    "statement_descriptor": forms.build_text_parser(22),
    "statement_descriptor_suffix": forms.build_text_parser(22),
    "usage": forms.build_enum_parser("off_session", "on_session"),
}

_PAGE = {"created", "ending_before", "expand", "limit", "starting_after"}
_PAYMENT = {"amount", "currency", "customer", "description", "expand", "metadata", "receipt_email"}
_PAYMENT |= {"statement_descriptor", "statement_descriptor_suffix"}
_METHOD = {"allowed_payment_method_types", "payment_method"}
_CONFIRMING = {"error_on_requires_action", "mandate", "off_session", "return_url"}
_CREATING = {"automatic_payment_methods", "confirm"}
_CUSTOMER = {"address", "description", "email", "expand", "invoice_settings", "metadata", "name"}
_SETUP = {"customer", "description", "expand", "mandate_data", "metadata", "return_url", "usage"}

# Only what is simulated. Stripe's other parameters are refused as unknown, not ignored.
ACCEPTED: dict[str, set[str]] = {
    "customer.retrieve": {"expand"},
    "customer.create": _CUSTOMER | {"payment_method"},
    "customer.update": _CUSTOMER,
    "customer.delete": set(),
    "payment_method.retrieve": {"expand"},
    "payment_method.attach": {"customer", "expand"},
    "setup_intent.create": _SETUP | _METHOD | _CREATING,
    "setup_intent.retrieve": {"expand"},
    "setup_intent.list": _PAGE | {"customer", "payment_method"},
    "mandate.retrieve": {"expand"},
    "intent.create": _PAYMENT | _METHOD | _CONFIRMING | _CREATING | {"capture_method"},
    "intent.confirm": _METHOD | _CONFIRMING | {"amount_to_confirm", "expand", "receipt_email"},
    "intent.retrieve": {"expand"},
    "intent.cancel": {"cancellation_reason", "expand"},
    "intent.update": _PAYMENT | _METHOD,
    "intent.list": _PAGE | {"customer"},
    "charge.create": _PAYMENT | {"source"},
    "charge.retrieve": {"expand"},
    "charge.list": _PAGE | {"customer", "payment_intent"},
    "dispute.list": _PAGE | {"charge", "payment_intent"},
}
OPERATIONS = ACCEPTED | invoices.ACCEPTED | after_payment.ACCEPTED
# Only an older API version takes it, so the SDK does not know it.
OPERATIONS["customer.update"] = _CUSTOMER | {"coupon"}
_READERS_BY_KIND = invoices.READERS | after_payment.READERS
# The fields that `expand` can follow, and the kind of object that each leads to.
_LINKS: dict[str, dict[str, str]] = {
    "customer": {"default_source": "payment_method", "invoice_settings": "settings"},
    "settings": {"default_payment_method": "payment_method"},
    "payment_method": {"customer": "customer"},
    "intent": {
        "customer": "customer",
        "latest_charge": "charge",
        "payment_method": "payment_method",
    },
    "charge": {"customer": "customer", "payment_intent": "intent"},
    "setup_intent": {
        "customer": "customer",
        "mandate": "mandate",
        "payment_method": "payment_method",
    },
    "mandate": {"payment_method": "payment_method"},
    "dispute": {"charge": "charge", "payment_intent": "intent"},
    **invoices.LINKS,
    **after_payment.LINKS,
}
_EXCLUSIVE = (
    ("allowed_payment_method_types", "automatic_payment_methods"),
    ("starting_after", "ending_before"),
    ("type", "types"),
)


def parse_params(operation: str, fields: Json) -> Json:
    if "payment_method_types" in fields and "intent." in operation:
        message = "Use allowed_payment_method_types in place of payment_method_types."
        raise build_400_error(
            message, "payment_method_types_no_longer_supported", "payment_method_types"
        )
    for name in fields:
        if name not in OPERATIONS[operation]:
            raise build_400_error(f"Received unknown parameter: {name}", "parameter_unknown", name)
    readers = _READERS | _READERS_BY_KIND.get(operation.partition(".")[0], {})
    params = {name: readers.get(name, _plain_text)(name, value) for name, value in fields.items()}
    for one, other in _EXCLUSIVE:
        if one in params and other in params:
            raise build_400_error(f"Send {one} or {other}, not both.", "parameters_exclusive", one)
    list(iter_expanded_kinds(operation, params))
    if operation in ("intent.create", "charge.create"):
        _check_create(params)
    invoices.validate_params(operation, params)
    after_payment.validate_params(operation, params)
    return params


def iter_expanded_kinds(operation: str, params: Json) -> Iterator[str]:
    kind, verb = operation.split(".")
    for path in params.get("expand", ()):
        links = {"data": kind} if verb == "list" else _LINKS[kind]
        for depth, name in enumerate(path.split("."), start=1):
            if name not in links or depth > 4:
                raise build_400_error(f"This property cannot be expanded ({name}).", param="expand")
            yield links[name]
            links = _LINKS[links[name]]


def _check_create(params: Json) -> None:
    for name in ("amount", "currency"):
        forms.require_param(params, name)
    confirm_params = sorted(name for name in _CONFIRMING if params.get(name))
    if confirm_params and not params.get("confirm"):
        raise build_400_error(f"{confirm_params[0]} needs confirm=true.", param=confirm_params[0])
