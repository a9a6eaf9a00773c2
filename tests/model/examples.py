"""Builders for model objects, with defaults for every field that a test does not set."""

from dataclasses import replace
from datetime import UTC, datetime

from billonce.model.payments import Decline, Intent
from billonce.model.period import Period
from billonce.model.record import BillingRecord, State

NOVEMBER = Period(2026, 11)
NOW = datetime(2026, 12, 1, 2, tzinfo=UTC)

_CONFIRMING = BillingRecord(
    period=NOVEMBER,
    customer_id="acme",
    version=1,
    state=State.CONFIRMING,
    reason=None,
    detail=None,
    stripe_customer_id="cus_acme",
    currency="usd",
    amount_cents=4900,
    needs_plan=False,
    intent_id="pi_1",
    canceled_intent_id=None,
    charge_id=None,
    creates=0,
    confirms=1,
    payment_method="pm_1",
    declines={},
    declined_charge_id=None,
    refused_methods=[],
    dead_methods=[],
    retry_at=None,
    due_at=None,
)


def build_record(**changes):
    return replace(_CONFIRMING, **changes)


def build_intent(status="requires_payment_method", charge_id=None, decline=None):
    return Intent("pi_1", status, 4900, "usd", "cus_acme", None, 0, charge_id, decline)


def build_decline(code="insufficient_funds", **changes):
    return replace(Decline(code, None, "pm_1"), **changes)
