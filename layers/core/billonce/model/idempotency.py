"""Idempotency keys. Stored records depend on these derivations: never change them."""

import hashlib

from billonce.model.record import BillingRecord

DEFAULT_NAMESPACE = "monte-carlo-billing"


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _derive_base_key(record: BillingRecord, namespace: str) -> str:
    return _compute_digest(f"{record.customer_id}:{record.period}:{namespace}")


def derive_create_key(record: BillingRecord, namespace: str) -> str:
    first = _derive_base_key(record, namespace)
    return _compute_digest(f"{first}:create:{record.creates}") if record.creates else first


def derive_confirm_key(record: BillingRecord, namespace: str) -> str:
    # Including `intent_id` prevents a collision with an older key after a restore resets
    # `confirms`.
    return _compute_digest(
        f"{_derive_base_key(record, namespace)}:confirm:{record.intent_id}:{record.confirms}"
    )


def derive_invoice_key(record: BillingRecord, namespace: str, step: str, count: int) -> str:
    """Every step but the first includes `invoice_id`, to prevent collisions after a restore."""
    first = _derive_base_key(record, namespace)
    return _compute_digest(f"{first}:invoice:{record.invoice_id or ''}:{step}:{count}")


def derive_refund_key(charge_id: str, amount_cents: int, reversals: int, unmade: int) -> str:
    """`reversals` counts earlier refunds and disputes; `unmade` counts attempts that made none."""
    return "rf_" + _compute_digest(f"{charge_id}:refund:{amount_cents}:{reversals}:{unmade}")
