"""The routes and parameters that the proxy allows. Whatever is not listed here is refused."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import parse_qsl, urlencode

from billonce.model.reversals import REFUND_TAG
from billonce.model.tags import CUSTOMER_TAG, LEDGER_TAG, NAMESPACE_TAG, PERIOD_TAG, Tags
from billonce.vault.messages import Request, sanitize_text

# Fits Stripe's 50 metadata values of 500 characters, percent-encoded.
MAX_BODY_BYTES = 128 * 1024
_MAX_PARAMETERS = 64
# Fits 50 descriptions of 500 characters, each of which can take 12 bytes when encoded.
MAX_LINES_BYTES = 384 * 1024
_MAX_LINES = 50
_MAX_CREDIT_LINES = 250
_MAX_EVENT_TYPES = 20
FORM = "application/x-www-form-urlencoded"

Action = Literal[
    "read",
    "list",
    "create",
    "confirm",
    "cancel",
    "charge",
    "add_lines",
    "finalize",
    "collect",
    "end_invoice",
    "operate",
    "refuse",
]


class Forbidden(Exception):
    def __init__(self, message: str, status: int = 403) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Call:
    """A request that passed the policy."""

    action: Action
    method: str
    path: str
    parameters: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    intent_id: str | None = None
    tags: Tags | None = None
    invoice_id: str | None = None

    @property
    def fingerprint(self) -> str:
        """The hash that an operator key is bound to. Independent of parameter order."""
        identity = [self.method, self.path, self.headers.get("Idempotency-Key"), self.parameters]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()

    def as_request(self) -> Request:
        """Re-encode the parameters, so that Stripe cannot parse them differently from us."""
        encoded = urlencode(self.parameters)
        if self.method != "POST":
            return Request(self.method, self.path, encoded, self.headers, b"")
        headers = {**self.headers, "Content-Type": FORM}
        return Request("POST", self.path, "", headers, encoded.encode())

    def as_lookup(self) -> Request:
        """A fetch of the intent or invoice that the call names."""
        kind = "invoices" if self.invoice_id else "payment_intents"
        # An organization's key works only with a version.
        version = {name: value for name, value in self.headers.items() if name == "Stripe-Version"}
        return Request("GET", f"/v1/{kind}/{self.invoice_id or self.intent_id}", "", version, b"")


@dataclass(frozen=True)
class _Route:
    action: Action
    pattern: re.Pattern[str]
    parameters: Mapping[str, re.Pattern[str]] = field(default_factory=dict)
    required: tuple[str, ...] = ()
    max_bytes: int = MAX_BODY_BYTES


_ID = re.compile(r"[A-Za-z0-9_-]{1,255}")
_TEXT = re.compile(r"[^\x00]*")
_NUMBER = re.compile(r"[0-9]{1,12}")
_TRUE = re.compile(r"[Tt]rue")
_FALSE = re.compile(r"[Ff]alse")
_BOOLEAN = re.compile(r"[Tt]rue|[Ff]alse")
_HEADER_VALUE = re.compile(r"[ -~]{1,255}")
_METADATA = re.compile(r"metadata\[[^\[\]\x00]{1,40}\]")
_INTENT = r"/v1/payment_intents/(?P<intent>pi_[A-Za-z0-9_]{1,250})"
_INVOICE = r"/v1/invoices/(?P<invoice>in_[A-Za-z0-9_]{1,250})"

_TAGS = tuple(f"metadata[{name}]" for name in (CUSTOMER_TAG, PERIOD_TAG, NAMESPACE_TAG))
_PAGE = {"limit": _NUMBER, "starting_after": _ID}
_CREATED = {f"created[{bound}]": _NUMBER for bound in ("gt", "gte", "lt", "lte")}
_LISTING = {**_PAGE, **_CREATED, "customer": _ID}
_PAYMENT = {
    # Wider than Stripe's range: its rejection fails one payment, but the proxy's stops the run.
    "amount": re.compile(r"[1-9][0-9]{0,14}"),
    "currency": re.compile(r"[A-Za-z]{3}"),
    "customer": _ID,
    "description": _TEXT,
}
_CREATE = {
    **_PAYMENT,
    **dict.fromkeys(_TAGS, _TEXT),
    f"metadata[{LEDGER_TAG}]": _ID,
    "automatic_payment_methods[enabled]": _TRUE,
    "automatic_payment_methods[allow_redirects]": re.compile("never"),
}
_CONFIRM = {
    "payment_method": _ID,
    "mandate": _ID,
    "off_session": _BOOLEAN,
    "error_on_requires_action": _BOOLEAN,
}
_SETUPS = {"customer": _ID, "payment_method": _ID, "limit": _NUMBER, "starting_after": _ID}
_CHARGE = {
    **_PAYMENT,
    "source": _ID,
    "capture": _TRUE,
    "receipt_email": _TEXT,
    "statement_descriptor": _TEXT,
    "statement_descriptor_suffix": _TEXT,
}


def _build_expand_patterns(fields: str) -> dict[str, re.Pattern[str]]:
    """Accept both `expand[]` and `expand[N]`, since SDKs differ in how they encode lists."""
    return dict.fromkeys(("expand[]", "expand[0]", "expand[1]"), re.compile(fields))


_PAYMENTS = _build_expand_patterns(r"payments(\.data\.payment\.payment_intent)?")
_DRAFT_REQUIRED = {
    "customer": _ID,
    "currency": _PAYMENT["currency"],
    # Stripe's defaults for these two have differed between API versions.
    "auto_advance": _FALSE,
    "pending_invoice_items_behavior": re.compile("exclude"),
    **dict.fromkeys(_TAGS, _TEXT),
}
_DRAFT = {
    **_DRAFT_REQUIRED,
    "collection_method": re.compile("charge_automatically|send_invoice"),
    "days_until_due": _NUMBER,
    "discounts": re.compile(""),
    "automatic_tax[enabled]": _BOOLEAN,
    "description": _TEXT,
    f"metadata[{LEDGER_TAG}]": _ID,
    "metadata[billonce_terms]": _TEXT,
    "metadata[billonce_lines]": _TEXT,
}
_LINE = {
    "[amount]": re.compile(r"-?[0-9]{1,15}"),
    "[description]": _TEXT,
    "[discountable]": _FALSE,
    "[period][start]": _NUMBER,
    "[period][end]": _NUMBER,
}
_LINES = {f"lines[{n}]{name}": value for n in range(_MAX_LINES) for name, value in _LINE.items()}
# A key can read any customer anyway.
_FINALIZE = {
    **_build_expand_patterns(r"customer|payments(\.data\.payment\.payment_intent)?"),
    "auto_advance": _FALSE,
}
_PAY = {**_PAYMENTS, "payment_method": _ID, "source": _ID, "mandate": _ID, "off_session": _BOOLEAN}
_INVOICES = {**_LISTING, **_build_expand_patterns(r"data\.payments"), "status": _ID}
_INVOICE_PAYMENTS = {
    **_PAGE,
    **_CREATED,
    **_build_expand_patterns(r"data\.payment\.payment_intent"),
    **dict.fromkeys(("invoice", "status", "payment[type]", "payment[payment_intent]"), _ID),
}
_REFUNDS = {**_PAGE, **_CREATED, "charge": _ID}
# An event holds its whole object, so only those are allowed whose objects a key can read anyway.
_EVENT_TYPE = re.compile(
    r"(charge|credit_note|invoice|invoice_payment|refund)\.[a-z_.]{1,60}|customer\.updated"
)
_EVENTS = _PAGE | _CREATED | {f"types[{n}]": _EVENT_TYPE for n in range(_MAX_EVENT_TYPES)}
_CREDIT_LINE = {
    "[type]": re.compile("invoice_line_item"),
    "[invoice_line_item]": _ID,
    "[amount]": _PAYMENT["amount"],
}
_NOTE = {
    "invoice": _ID,
    "amount": _PAYMENT["amount"],
    **{
        f"lines[{n}]{name}": value
        for n in range(_MAX_CREDIT_LINES)
        for name, value in _CREDIT_LINE.items()
    },
}
_REFUND_TAG = {f"metadata[{REFUND_TAG}]": _TEXT}
_REFUND = {"charge": _ID, "amount": _PAYMENT["amount"], **_REFUND_TAG}
_REFUNDING_NOTE = {**_NOTE, "refund_amount": _PAYMENT["amount"], **_REFUND_TAG}
_PAYMENT_RECORD = {
    "amount_requested[currency]": _PAYMENT["currency"],
    "amount_requested[value]": _PAYMENT["amount"],
    "customer_details[customer]": _ID,
    "initiated_at": _NUMBER,
    "outcome": re.compile("guaranteed"),
    "guaranteed[guaranteed_at]": _NUMBER,
    "payment_method_details[type]": re.compile("custom"),
    "payment_method_details[custom][display_name]": _TEXT,
    "processor_details[type]": re.compile("custom"),
    "processor_details[custom][payment_reference]": _TEXT,
}
_ROUTES = (
    _Route("read", re.compile(rf"GET /v1/customers/(?!search$){_ID.pattern}")),
    _Route(
        "create", re.compile("POST /v1/payment_intents"), _CREATE, ("amount", "currency", *_TAGS)
    ),
    _Route("confirm", re.compile(f"POST {_INTENT}/confirm"), _CONFIRM),
    _Route("cancel", re.compile(f"POST {_INTENT}/cancel"), {"cancellation_reason": _ID}),
    _Route("read", re.compile(f"GET {_INTENT}")),
    _Route("list", re.compile("GET /v1/(payment_intents|charges)"), _LISTING),
    _Route("read", re.compile("GET /v1/setup_intents"), _SETUPS),
    _Route("read", re.compile(r"GET /v1/charges/(ch|py)_[A-Za-z0-9_]{1,250}")),
    _Route("charge", re.compile("POST /v1/charges"), _CHARGE, ("amount", "currency")),
    _Route("create", re.compile("POST /v1/invoices"), _DRAFT, tuple(_DRAFT_REQUIRED)),
    _Route("add_lines", re.compile(f"POST {_INVOICE}/add_lines"), _LINES, (), MAX_LINES_BYTES),
    _Route("finalize", re.compile(f"POST {_INVOICE}/finalize"), _FINALIZE),
    _Route("collect", re.compile(f"POST {_INVOICE}/pay"), _PAY),
    _Route("collect", re.compile(f"POST {_INVOICE}/send"), _PAYMENTS),
    _Route("end_invoice", re.compile(f"POST {_INVOICE}/void"), _PAYMENTS),
    _Route("end_invoice", re.compile(f"DELETE {_INVOICE}")),
    _Route("read", re.compile(f"GET {_INVOICE}"), _PAYMENTS),
    # No invoice id is captured: a 404 here may refer to the cursor, not to the invoice.
    _Route("read", re.compile(r"GET /v1/invoices/in_[A-Za-z0-9_]{1,250}/lines"), _PAGE),
    _Route("list", re.compile("GET /v1/invoices"), _INVOICES),
    _Route("read", re.compile("GET /v1/invoice_payments"), _INVOICE_PAYMENTS),
    _Route("read", re.compile("GET /v1/tax/settings")),
    _Route("read", re.compile("GET /v1/tax/registrations"), _PAGE | {"status": _ID}),
    _Route("read", re.compile("GET /v1/disputes"), _LISTING | {"charge": _ID}),
    _Route("read", re.compile("GET /v1/refunds"), _REFUNDS, ("charge",)),
    _Route("read", re.compile("GET /v1/refunds"), _REFUNDS, ("created[gte]",)),
    _Route("read", re.compile("GET /v1/events"), _EVENTS, ("types[0]",)),
    _Route("read", re.compile("GET /v1/credit_notes"), _LISTING | {"invoice": _ID}),
    _Route("read", re.compile("GET /v1/credit_notes/preview"), _NOTE, ("invoice",)),
    _Route("read", re.compile(r"GET /v1/credit_notes/cn_[A-Za-z0-9_]{1,250}/lines"), _PAGE),
    # With no amount, Stripe would refund all that is left.
    _Route("operate", re.compile("POST /v1/refunds"), _REFUND, ("charge", "amount")),
    _Route("operate", re.compile("POST /v1/credit_notes"), _REFUNDING_NOTE, ("invoice",)),
    _Route("operate", re.compile("POST /v1/payment_records/report_payment"), _PAYMENT_RECORD),
    _Route("operate", re.compile(f"POST {_INVOICE}/attach_payment"), {"payment_record": _ID}),
    _Route(
        "operate",
        re.compile(f"POST {_INVOICE}/pay"),
        {"paid_out_of_band": _TRUE},
        ("paid_out_of_band",),
    ),
)


def validate_request(request: Request, headers: Mapping[str, str]) -> Call:
    """`headers` are the request's, named in lower case. Raises `Forbidden`."""
    line = f"{request.method} {request.path}"
    refusal = None
    # Two routes may share a path, and differ in their parameters.
    for route in _ROUTES:
        if match := route.pattern.fullmatch(line):
            try:
                parameters = _validate_parameters(_parse_form(request, headers, route), route)
            except Forbidden as error:
                refusal = refusal or error
                continue
            return Call(
                route.action,
                request.method,
                request.path,
                parameters,
                _select_forwarded_headers(headers),
                match.groupdict().get("intent"),
                _parse_tags(parameters),
                match.groupdict().get("invoice"),
            )
    raise refusal or Forbidden(f"The vault does not allow {sanitize_text(line)}.")


def _parse_form(
    request: Request, headers: Mapping[str, str], route: _Route
) -> list[tuple[str, str]]:
    if len(request.body) + len(request.query) > route.max_bytes:
        raise Forbidden(f"The vault takes at most {route.max_bytes} bytes in a request.", 413)
    if request.method != "POST" and request.body:
        raise Forbidden(f"The vault does not allow a body on a {request.method}.")
    if request.method == "POST" and request.query:
        raise Forbidden("The vault does not allow a query string on a POST.")
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if request.body and media_type != FORM:
        raise Forbidden(f"The vault takes only {FORM} bodies.")
    max_fields = max(_MAX_PARAMETERS, len(route.parameters))
    try:
        return parse_qsl(
            (request.body or request.query.encode("ascii")).decode(),
            keep_blank_values=True,
            strict_parsing=True,
            errors="strict",
            max_num_fields=max_fields,
        )
    except ValueError:
        raise Forbidden(
            f"The parameters are not a UTF-8 form of at most {max_fields} fields."
        ) from None


def _validate_parameters(form: list[tuple[str, str]], route: _Route) -> dict[str, str]:
    parameters: dict[str, str] = {}
    for name, value in form:
        is_own_metadata = route.action == "charge" and _METADATA.fullmatch(name)
        allowed = _TEXT if is_own_metadata else route.parameters.get(name)
        if allowed is None:
            raise Forbidden(f"The vault does not allow the parameter {sanitize_text(name)} here.")
        if name in parameters:
            raise Forbidden(f"The parameter {sanitize_text(name)} is given twice.")
        if not allowed.fullmatch(value):
            raise Forbidden(f"The vault does not allow this value of {sanitize_text(name)}.")
        parameters[name] = value
    for name in route.required:
        if name not in parameters:
            raise Forbidden(f"The vault requires the parameter {name} here.")
    return parameters


def _parse_tags(parameters: Mapping[str, str]) -> Tags | None:
    if not any(name in parameters for name in _TAGS):
        return None
    values = [parameters.get(name, "") for name in _TAGS]
    if not all(values):
        raise Forbidden(f"A tagged payment needs all of {', '.join(_TAGS)}.")
    return Tags(*values)


def _select_forwarded_headers(headers: Mapping[str, str]) -> dict[str, str]:
    for name in ("Stripe-Account", "Stripe-Context"):
        if name.lower() in headers:
            raise Forbidden(f"The vault does not allow the {name} header.")
    forwarded = {}
    for name in ("Idempotency-Key", "Stripe-Version"):
        if value := headers.get(name.lower(), "").strip():
            if not _HEADER_VALUE.fullmatch(value):
                raise Forbidden(f"The {name} header is at most 255 printable ASCII characters.")
            forwarded[name] = value
    return forwarded
