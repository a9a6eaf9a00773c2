"""Invoice states parsed from Stripe's replies, and the proxy's errors for invoice writes."""

from typing import Any, Literal

from billonce.model.vault import LINES_CLOSED_CODE, LINES_IN_FLIGHT_CODE, LINES_UNKNOWN_CODE
from billonce.vault.policy import Call

Outcome = Literal["deleted", "lines_added", "lines_refused", "lines_unknown"]

WRITES = ("add_lines", "finalize", "collect", "end_invoice")
REFUSALS = {
    "draft": (
        403,
        "vault_forbidden",
        "The vault does not allow a draft to be paid or sent. Finalize it first.",
    ),
    "credit": (
        403,
        "vault_forbidden",
        "The vault does not finalize an invoice whose lines add up to a credit.",
    ),
    "lines_closed": (
        400,
        LINES_CLOSED_CODE,
        "This invoice takes no more lines, since the vault was asked to finalize it.",
    ),
    "lines_in_flight": (
        409,
        LINES_IN_FLIGHT_CODE,
        "Lines are being added to this draft, so it was not finalized. Try again.",
    ),
    "lines_unknown": (
        400,
        LINES_UNKNOWN_CODE,
        "Stripe may yet add lines to this draft, so it was not finalized."
        " Delete it and make another.",
    ),
}
_STATES = {
    "draft": "open",
    "open": "pending",
    # It can still be paid.
    "uncollectible": "pending",
    "void": "canceled",
    "paid": "paid",
}


def as_payment(invoice: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the payment state of `invoice`, and the fields that the vault stores for it."""
    state = _STATES[invoice["status"]]
    # A draft's amount comes only from the fetch before its finalize. Any other may be stale.
    # A negative subtotal counts as 0, so that it frees no budget for other payments.
    amount = 0 if state == "open" else max(0, int(invoice["subtotal"]))
    fields = {name: invoice[name] for name in ("id", "currency", "metadata")}
    return state, fields | {"amount": amount}


def classify_outcome(call: Call, status: int, document: dict[str, Any]) -> Outcome | None:
    """Classify the effect of `call`, apart from any invoice object in `document`."""
    if call.action == "add_lines":
        if status == 200:
            return "lines_added"
        return "lines_refused" if 400 <= status < 500 else "lines_unknown"
    # These calls reference only the invoice, so `resource_missing` must refer to it.
    if call.invoice_id and call.method in ("GET", "DELETE"):
        is_missing = status == 404 and document.get("error", {}).get("code") == "resource_missing"
        if is_missing or (status == 200 and document.get("deleted") is True):
            return "deleted"
    return None
