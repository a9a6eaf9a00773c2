"""Customer, payment method and SetupIntent write operations."""

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.methods import DEBIT_TYPES, Method, SetupIntent
from billonce_sandbox.stripe.objects import ADDRESS_FIELDS, Customer, merge_metadata
from billonce_sandbox.stripe.rules import build_decline_error
from billonce_sandbox.stripe.tokens import TOKENS
from billonce_sandbox.stripe.wire import ApiError, Json, build_400_error, build_not_found_error


def create_customer(account: Account, params: Json) -> Customer:
    customer = Customer(account.generate_id("cus"), int(account.now))
    if requested_id := params.get("payment_method"):
        method = _resolve_attachable_method(account, customer.id, requested_id)
        method.customer = customer.id
        # A test token that appears twice in one request resolves to one method.
        if params.get("invoice_settings", {}).get("default_payment_method") == requested_id:
            params = {**params, "invoice_settings": {"default_payment_method": method.id}}
    _apply_customer_params(account, customer, params)
    account.customers[customer.id] = customer
    return customer


def update_customer(account: Account, customer_id: str, params: Json) -> Customer:
    with account.track_customer_update(_get_existing_customer(account, customer_id).id) as customer:
        _apply_customer_params(account, customer, params)
    return customer


def delete_customer(account: Account, customer_id: str, params: Json) -> Customer:
    customer = _get_existing_customer(account, customer_id)
    customer.deleted = True
    return customer


def attach_method(account: Account, method_id: str, params: Json) -> Method:
    if "customer" not in params:
        raise build_400_error("Missing required param: customer.", "parameter_missing", "customer")
    customer = account.get_active_customer(params["customer"])
    method = _resolve_attachable_method(account, customer.id, method_id, "id")
    method.customer = customer.id
    return method


def create_setup_intent(account: Account, params: Json) -> SetupIntent:
    customer_id = (
        account.get_active_customer(params["customer"]).id if "customer" in params else None
    )
    setup = SetupIntent(account.generate_id("seti"), int(account.now), customer_id, None)
    setup.description, setup.metadata = params.get("description"), merge_metadata({}, params)
    setup.status = "requires_payment_method"
    if "payment_method" in params:
        method = _resolve_attachable_method(account, customer_id, params["payment_method"])
        setup.status, setup.payment_method = "requires_confirmation", method.id
        if params.get("confirm"):
            _confirm_setup(account, setup, method, params)
    elif params.get("confirm"):
        raise build_400_error(
            "There is no payment method to confirm.", "setup_intent_unexpected_state"
        )
    return account.setup_intents.add(setup)


def _confirm_setup(account: Account, setup: SetupIntent, method: Method, params: Json) -> None:
    allowed_types = params.get("allowed_payment_method_types")
    redirects = params.get("automatic_payment_methods", {}).get("allow_redirects", "always")
    if allowed_types is None and redirects == "always" and "return_url" not in params:
        raise build_400_error("An intent with automatic payment methods needs a return_url.")
    if method.type in account.switched_off or method.type not in (allowed_types or [method.type]):
        message = f"This SetupIntent does not allow the type {method.type}."
        raise build_400_error(message, param="payment_method")
    if method.behaviour == "authentication_required":
        setup.status = "requires_action"
        return
    if method.type in DEBIT_TYPES:
        if "mandate_data" not in params:
            raise build_400_error(
                f"{method.type} needs mandate_data.", "parameter_missing", "mandate_data"
            )
        setup.mandate = account.add_mandate(method).id
    setup.status, method.customer = "succeeded", setup.customer


def _resolve_attachable_method(
    account: Account, customer_id: str | None, requested_id: str, param: str = "payment_method"
) -> Method:
    method = account.resolve_payment_method(customer_id, requested_id, param)
    if requested_id in TOKENS and not TOKENS[requested_id].can_be_saved:
        raise ApiError(402, **build_decline_error(method.behaviour))
    return method


def _get_existing_customer(account: Account, customer_id: str) -> Customer:
    if (customer := account.get_customer(customer_id)).deleted:
        raise build_not_found_error("customer", customer_id)
    return customer


def _apply_customer_params(account: Account, customer: Customer, params: Json) -> None:
    default = params.get("invoice_settings", {}).get("default_payment_method")
    param = "invoice_settings[default_payment_method]"
    if (
        default
        and account.resolve_payment_method(customer.id, default, param).customer != customer.id
    ):
        raise build_400_error("The default method must be attached to the customer.", param=param)
    if "coupon" in params:
        if params["coupon"] not in account.coupons:
            raise build_not_found_error("coupon", params["coupon"], "coupon")
        customer.coupon = account.coupons[params["coupon"]]
    if default is not None:
        customer.invoice_default = default or None
    customer.name = params.get("name", customer.name)
    customer.email = params.get("email", customer.email)
    if "address" in params:
        customer.address = params["address"] and dict.fromkeys(ADDRESS_FIELDS) | params["address"]
    customer.description = params.get("description", customer.description) or None
    customer.metadata = merge_metadata(customer.metadata, params)
