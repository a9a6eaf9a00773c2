"""Authorization of secret, restricted and organization API keys."""

from base64 import b64decode
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from billonce_sandbox.stripe.wire import ApiError, build_400_error

# The permission that covers each kind of object.
PERMISSIONS = {
    "charge": "charges",
    "coupon": "coupons",
    "credit_note": "credit_notes",
    "credit_note_line": "credit_notes",
    "customer": "customers",
    "dispute": "disputes",
    "event": "events",
    "intent": "payment_intents",
    "invoice": "invoices",
    "invoice_item": "invoices",
    "invoice_line": "invoices",
    "invoice_payment": "invoices",
    "mandate": "mandates",
    "payment_method": "payment_methods",
    "payment_record": "payment_records",
    "refund": "charges",
    "setup_intent": "setup_intents",
    "tax_registration": "tax_settings",  # That one permission covers both is assumed.
    "tax_settings": "tax_settings",
}


class Grant(NamedTuple):
    permissions: Mapping[str, str] | None = None  # None allows everything
    context: str | None = None  # the account that an organization's key must name

    def check_context(self, request_context: str | None) -> None:
        if self.context and not request_context:
            raise build_400_error("An organization's API key needs the Stripe-Context header.")
        if self.context and request_context != self.context:
            raise ApiError(403, f"This API key has no access to the account {request_context}.")

    def check_operation(self, operation: str) -> None:
        kind, verb = operation.split(".")
        self._require_permission(
            kind, "read" if verb in ("list", "preview", "retrieve") else "write"
        )

    def check_expansions(self, kinds: Iterable[str]) -> None:
        for kind in kinds:
            self._require_permission(kind, "read")

    def _require_permission(self, kind: str, level: str) -> None:
        if self.permissions is None or kind not in PERMISSIONS:
            return
        name = PERMISSIONS[kind]
        if self.permissions.get(name) not in (level, "write"):
            singular = (
                name if name in ("payment_records", "tax_settings") else name.removesuffix("s")
            )
            message = (
                "The provided key does not have the required permissions for this endpoint. "
                f"Enable {name}: {level} ('{singular}_{level}')."
            )
            raise ApiError(403, message, code="more_permissions_required")


def parse_api_key(authorization: str) -> str | None:
    scheme, _, credentials = authorization.partition(" ")
    if scheme == "Basic":
        try:
            return b64decode(credentials).decode().removesuffix(":")
        except ValueError:
            return None
    return credentials if scheme == "Bearer" else None
