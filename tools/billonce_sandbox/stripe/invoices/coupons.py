"""Coupon creation and deletion. Only `percent_off` with `duration=forever` is simulated."""

from decimal import Decimal

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.invoices.objects import Coupon
from billonce_sandbox.stripe.wire import Json, build_400_error, build_not_found_error

# [changelog/basil/2025-03-31/deprecate-singular-coupon-promotion-code]
_CUSTOMERS_COUPON_REMOVED = "2025-03-31"


def create_coupon(account: Account, params: Json) -> Json:
    coupon = Coupon(account.generate_id("coupon"), Decimal(params["percent_off"]), None)
    account.coupons[coupon.id] = coupon
    return {"id": coupon.id, "object": "coupon", "livemode": account.livemode, **params}


def delete_coupon(account: Account, coupon_id: str) -> Json:
    """Deletion does not remove the coupon from customers that already have it."""
    if account.coupons.pop(coupon_id, None) is None:
        raise build_not_found_error("coupon", coupon_id)
    return {"id": coupon_id, "object": "coupon", "deleted": True}


def check_version(fields: Json, api_version: str | None) -> None:
    if "coupon" in fields and not (api_version and api_version < _CUSTOMERS_COUPON_REMOVED):
        raise build_400_error("Received unknown parameter: coupon", "parameter_unknown", "coupon")
