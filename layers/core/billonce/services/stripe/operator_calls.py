"""Operator-only Stripe requests. The vault mints a separate key for each one."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from billonce.model.reversals import REFUND_TAG
from billonce.services.stripe.objects import Json

_OUTSIDE_STRIPE = "Paid outside Stripe"


@dataclass(frozen=True)
class OperatorCall:
    """A POST. Its key allows no other route, parameters or idempotency key."""

    route: list[str]
    parameters: Json
    idempotency_key: str

    def is_exact_refund(self, charge_or_invoice_id: str | None, cents: int) -> bool:
        """`cents` is before tax."""
        parameters = self.parameters
        if self.route == ["credit_notes"]:
            credited = sum(line["amount"] for line in parameters.get("lines", ()))
            return (parameters.get("invoice"), credited) == (charge_or_invoice_id, cents)
        refunded = parameters.get("charge"), parameters.get("amount")
        return self.route == ["refunds"] and refunded == (charge_or_invoice_id, cents)


def build_charge_refund_call(refund_id: str, charge_id: str, amount_cents: int) -> OperatorCall:
    parameters = {"charge": charge_id, "amount": amount_cents, "metadata": {REFUND_TAG: refund_id}}
    return OperatorCall(["refunds"], parameters, refund_id)


def build_credit_note(invoice_id: str, amount_cents: int, lines: Mapping[str, int]) -> Json:
    """Credit the largest `lines` first. Automatic tax requires lines, even if the tax is zero."""
    credited, remaining_cents = [], amount_cents
    for line_id in sorted(lines, key=lambda name: (-lines[name], name)):
        if cents := min(remaining_cents, lines[line_id]):
            line = {"type": "invoice_line_item", "invoice_line_item": line_id, "amount": cents}
            credited.append(line)
            remaining_cents -= cents
    return {"invoice": invoice_id, "lines": credited}


def build_credit_note_call(refund_id: str, note: Json, total_cents: int) -> OperatorCall:
    parameters = note | {"refund_amount": total_cents, "metadata": {REFUND_TAG: refund_id}}
    return OperatorCall(["credit_notes"], parameters, refund_id)


def build_paid_out_of_band_call(invoice_id: str, key: str) -> OperatorCall:
    return OperatorCall(["invoices", invoice_id, "pay"], {"paid_out_of_band": True}, key)


def build_payment_record_call(
    stripe_customer_id: str,
    currency: str,
    amount_cents: int,
    paid_at: datetime,
    key: str,
    *,
    reference: str,
) -> OperatorCall:
    """It changes no invoice until it is attached to one."""
    parameters = {
        "amount_requested": {"currency": currency, "value": amount_cents},
        "customer_details": {"customer": stripe_customer_id},
        "initiated_at": int(paid_at.timestamp()),
        "outcome": "guaranteed",
        "guaranteed": {"guaranteed_at": int(paid_at.timestamp())},
        "payment_method_details": {"type": "custom", "custom": {"display_name": _OUTSIDE_STRIPE}},
        "processor_details": {"type": "custom", "custom": {"payment_reference": reference}},
    }
    return OperatorCall(["payment_records", "report_payment"], parameters, key)


def build_attach_payment_call(invoice_id: str, payment_record_id: str) -> OperatorCall:
    route = ["invoices", invoice_id, "attach_payment"]
    return OperatorCall(route, {"payment_record": payment_record_id}, f"{payment_record_id}-attach")
