"""Parses Stripe's invoice JSON into model objects."""

from dataclasses import replace
from datetime import UTC, datetime

from billonce.model.invoices import Invoice
from billonce.model.money import get_currency
from billonce.model.payments import Intent
from billonce.model.tags import TERMS_TAG, Tags
from billonce.model.terms import INVOICE
from billonce.services.stripe.objects import Json, read_intent

_TAX_DROPPED = {"finalization_requires_location_inputs": "requires_location_inputs"}


def read_invoice(data: Json) -> Invoice:
    metadata, is_paid = data.get("metadata") or {}, data["status"] == "paid"
    intent, customer = _select_primary_intent(data), data.get("customer")
    paid_with = {} if data["status"] in ("draft", "void") else _compute_payment_breakdown(data)
    before_tax = data.get("total_excluding_tax")
    return Invoice(
        id=data["id"],
        status=data["status"],
        currency=data["currency"],
        stripe_customer_id=customer["id"] if isinstance(customer, dict) else customer,
        tags=Tags.from_metadata(metadata),
        terms=metadata.get(TERMS_TAG, INVOICE),
        created=data["created"],
        subtotal_cents=data["subtotal"],
        before_tax_cents=data["total"] if before_tax is None else before_tax,
        total_cents=data["total"],
        tax_failure=_read_tax_failure(data.get("automatic_tax") or {}),
        number=None if data["status"] == "draft" else data.get("number") or data["id"],
        due_at=_parse_timestamp(data.get("due_date")),
        intent_id=intent["id"] if isinstance(intent, dict) else intent,
        paid_at=_parse_timestamp((data.get("status_transitions") or {}).get("paid_at")),
        paid_with=paid_with,
        paid_reason=_infer_paid_reason(data, paid_with) if is_paid else None,
        link=data.get("hosted_invoice_url"),
    )


def read_invoice_payment(data: Json) -> Intent:
    """Return the invoice's payment state. It is complete only if `data` has the intent expanded."""
    invoice, expanded = read_invoice(data), _select_primary_intent(data)
    intent = read_intent(expanded) if isinstance(expanded, dict) else None
    payment = Intent(
        id=invoice.id,
        status={"paid": "succeeded", "void": "canceled"}.get(invoice.status, "requires_payment"),
        amount_cents=invoice.subtotal_cents,
        currency=invoice.currency,
        stripe_customer_id=invoice.stripe_customer_id,
        tags=invoice.tags,
        created=invoice.created,
        charge_id=None,
        decline=None,
        invoice=invoice,
    )
    if payment.status == "requires_payment" and (pending := _find_pending_intent(data)):
        return replace(payment, status="processing", charge_id=pending.charge_id)
    if intent is None or payment.status == "canceled":
        return payment
    if payment.status == "succeeded":
        return replace(payment, charge_id=intent.charge_id)
    if intent.status in ("processing", "succeeded"):
        # An invoice can show as open for a moment after its intent has succeeded.
        return replace(payment, status="processing", charge_id=intent.charge_id)
    return replace(
        payment,
        charge_id=intent.charge_id,
        decline=intent.decline,
        is_spent=intent.status == "canceled",
    )


def _parse_timestamp(seconds: int | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def _read_tax_failure(tax: Json) -> str | None:
    if dropped := tax.get("disabled_reason"):
        return _TAX_DROPPED.get(dropped, "failed")
    status = tax.get("status") if tax.get("enabled") else "complete"
    return None if status == "complete" else status or "failed"


def _list_intent_payments(data: Json) -> list[Json]:
    listed = (data.get("payments") or {}).get("data") or []
    return [each for each in listed if each["payment"].get("payment_intent")]


def _find_pending_intent(data: Json) -> Intent | None:
    """Return a non-default intent that is in flight, such as a bank debit from the Dashboard."""
    for each in _list_intent_payments(data):
        expanded = each["payment"]["payment_intent"]
        if each["status"] == "open" and not each.get("is_default") and isinstance(expanded, dict):
            intent = read_intent(expanded)
            if intent.status in ("processing", "succeeded"):
                return intent
    return None


def _select_primary_intent(data: Json) -> Json | str | None:
    """The intent that paid the most or, while the invoice is unpaid, its default one."""
    payments = _list_intent_payments(data)
    if data["status"] == "paid":
        paid = [each for each in payments if each["status"] == "paid"]
        chosen = max(paid, key=lambda each: each["amount_paid"], default=None)
    else:
        chosen = next((each for each in payments if each.get("is_default")), None)
    intent: Json | str | None = chosen["payment"]["payment_intent"] if chosen else None
    return intent


def _compute_payment_breakdown(data: Json) -> dict[str, int]:
    """Return cents by payment source. `stripe_balance` is the reduction in the amount due, which
    may be negative.
    """
    credited = data.get("pre_payment_credit_notes_amount") or 0
    from_balance = (data.get("ending_balance") or 0) - (data.get("starting_balance") or 0)
    due = data["total"] - credited - from_balance
    if not data["amount_due"]:
        from_balance, due = from_balance + due, 0
    if data["status"] != "paid":
        due = data.get("amount_paid") or 0
    collected_cents = sum(
        each["amount_paid"] for each in _list_intent_payments(data) if each["status"] == "paid"
    )
    parts = {
        "payment": min(collected_cents, due),
        "outside_payment": due - min(collected_cents, due),
        "credit_note": credited,
        "stripe_balance": from_balance,
    }
    return {kind: cents for kind, cents in parts.items() if cents}


def _infer_paid_reason(data: Json, paid_with: dict[str, int]) -> str | None:
    if "payment" in paid_with:
        return None
    if "outside_payment" in paid_with:
        return "out_of_band"
    if "credit_note" in paid_with:
        return "credit_note"
    covered = -(data.get("starting_balance") or 0) >= data["total"]
    # Stripe also moves a sum over its maximum to the balance.
    is_large = data["total"] > get_currency(data["currency"]).maximum_cents
    return "customer_balance" if covered else "over_maximum" if is_large else "under_minimum"
