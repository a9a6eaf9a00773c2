"""Routes a request to an operation, and executes it."""

from collections.abc import Callable
from typing import Any

from billonce_sandbox.stripe import customers, payments
from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.after_payment import endpoints as after_payment
from billonce_sandbox.stripe.invoices import endpoints as invoices
from billonce_sandbox.stripe.invoices.rendering import render_invoice, render_payments
from billonce_sandbox.stripe.listing import Collection
from billonce_sandbox.stripe.objects import Resource
from billonce_sandbox.stripe.wire import (
    ApiError,
    Json,
    Reply,
    build_400_error,
    build_json_reply,
    build_not_found_error,
    render_list,
)

_ROUTES = {
    "GET /v1/customers/{id}": "customer.retrieve",
    "POST /v1/customers": "customer.create",
    "POST /v1/customers/{id}": "customer.update",
    "DELETE /v1/customers/{id}": "customer.delete",
    "GET /v1/payment_methods/{id}": "payment_method.retrieve",
    "POST /v1/payment_methods/{id}/attach": "payment_method.attach",
    "POST /v1/setup_intents": "setup_intent.create",
    "GET /v1/setup_intents": "setup_intent.list",
    "GET /v1/setup_intents/{id}": "setup_intent.retrieve",
    "GET /v1/mandates/{id}": "mandate.retrieve",
    "POST /v1/payment_intents": "intent.create",
    "GET /v1/payment_intents": "intent.list",
    "GET /v1/payment_intents/{id}": "intent.retrieve",
    "POST /v1/payment_intents/{id}": "intent.update",
    "POST /v1/payment_intents/{id}/confirm": "intent.confirm",
    "POST /v1/payment_intents/{id}/cancel": "intent.cancel",
    "POST /v1/charges": "charge.create",
    "GET /v1/charges": "charge.list",
    "GET /v1/charges/{id}": "charge.retrieve",
    "GET /v1/disputes": "dispute.list",
    **invoices.ROUTES,
    **after_payment.ROUTES,
}
UNKNOWN = "unknown"

INTENT_WRITES = {
    "intent.confirm": payments.confirm_intent,
    "intent.cancel": payments.cancel_intent,
    "intent.update": payments.update_intent,
}
# These operations lock their object while they execute.
LOCKING = frozenset({*INTENT_WRITES, *invoices.WRITES, "invoice.attach_payment"})
_CREATE_HANDLERS: dict[str, Callable[[Account, Json], Resource]] = {
    "intent.create": payments.create_intent,
    "charge.create": payments.create_charge,
    "customer.create": customers.create_customer,
    "setup_intent.create": customers.create_setup_intent,
}
_UPDATE_HANDLERS: dict[str, Callable[[Account, str, Json], Resource]] = {
    "customer.update": customers.update_customer,
    "customer.delete": customers.delete_customer,
    "payment_method.attach": customers.attach_method,
}


def match_route(method: str, path: str) -> tuple[str, str | None]:
    """Return the operation, and the id in the path."""
    if "{" not in path and (operation := _ROUTES.get(f"{method.upper()} {path}")):
        return operation, None
    parts = path.split("/")
    object_id = None
    if len(parts) > 3 and parts[3]:
        object_id, parts[3] = parts[3], "{id}"
    return _ROUTES.get(f"{method.upper()} {'/'.join(parts)}", UNKNOWN), object_id


def execute_operation(
    account: Account, operation: str, object_id: str | None, params: Json
) -> Reply:
    try:
        document = _dispatch_operation(account, operation, object_id or "", params)
        for path in params.get("expand", ()):
            _expand_path(account, document, path)
    except ApiError as refusal:
        return refusal.reply
    return build_json_reply(200, document)


def _dispatch_operation(account: Account, operation: str, object_id: str, params: Json) -> Json:
    if operation in invoices.OPERATIONS:
        return invoices.dispatch_operation(account, operation, object_id, params)
    if operation in after_payment.HANDLERS:
        return after_payment.HANDLERS[operation](account, object_id, params)
    if operation == "customer.retrieve":
        return account.render(account.get_customer(object_id))
    if operation in _CREATE_HANDLERS:
        return account.render(_CREATE_HANDLERS[operation](account, params))
    if operation in INTENT_WRITES:
        intent = account.intents.get(object_id)
        if intent.invoice and operation != "intent.confirm":  # That it has no code is assumed.
            raise build_400_error(
                "An invoice's PaymentIntent cannot be changed or canceled directly."
            )
        return account.render(INTENT_WRITES[operation](account, intent, params))
    if operation in _UPDATE_HANDLERS:
        return account.render(_UPDATE_HANDLERS[operation](account, object_id, params))
    noun, verb = operation.split(".")
    if verb == "retrieve":
        kind = "payment_intent" if noun == "intent" else noun
        if (found := account.find_resource(object_id)) is None or found.kind != kind:
            raise build_not_found_error(kind, object_id)
        return account.render(found)
    collection: Collection[Any] = getattr(account, f"{noun}s")
    if "customer" in params:
        account.get_customer(params["customer"], "customer")
    items, has_more = collection.get_page(params)
    data = [account.render(item) for item in items]
    return render_list(f"/v1/{collection.kind}s", data, has_more)


def _expand_path(account: Account, document: Json, path: str) -> None:
    name, _, rest = path.partition(".")
    value = document.get(name)
    if isinstance(value, str) and (resource := account.find_resource(value)):
        value = document[name] = account.render(resource)
    elif isinstance(value, str) and (invoice := account.invoices.find(value)):
        value = document[name] = render_invoice(account, invoice)
    elif name == "payments" and value is None:
        value = document[name] = render_payments(account, account.invoices.get(document["id"]))
    if rest:
        for inner in value if isinstance(value, list) else [value]:
            if isinstance(inner, dict):
                _expand_path(account, inner, rest)
