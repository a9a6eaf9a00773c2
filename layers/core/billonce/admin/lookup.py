"""Record and customer lookup for commands."""

from billonce.admin.context import AdminContext
from billonce.billing.poll import record_reversals
from billonce.billing.settle import Settler
from billonce.model.errors import Refused
from billonce.model.period import Period
from billonce.model.record import BillingRecord, State
from billonce.services.stripe.gateway import Gateway

_MAX_LISTED_IDS = 20


def find_record(context: AdminContext, period: Period, customer_id: str) -> BillingRecord | None:
    """The id's own record if it has an amount, and otherwise the bill of the renamed customer."""
    ledger = context.ledger
    own_record = ledger.records.get(period, customer_id)
    if own_record and own_record.state is not State.ZERO:
        return own_record
    return (
        ledger.records.get(period, ledger.customers.get_bill_id(period, customer_id)) or own_record
    )


def require_record(context: AdminContext, period: Period | None, customer_id: str) -> BillingRecord:
    """With no period, the customer's latest record. After a rename it may have another id."""
    records = context.ledger.records
    record_period = period or records.get_latest_period(customer_id)
    record = find_record(context, record_period, customer_id) if record_period else None
    if record is None:
        where = f"in {period}" if period else "in any month"
        raise Refused(
            f"Customer {customer_id!r} has no record {where}. Use the usage's customer_id."
        )
    return record


def resolve_customer_id(context: AdminContext, any_id: str) -> str:
    """Resolve `any_id` as a `customer_id`, or else as the Stripe id of exactly one customer."""
    if context.ledger.records.get_latest_period(any_id):
        return any_id
    customer_ids = context.ledger.receivables.find_customers_by_stripe_id(
        any_id, _MAX_LISTED_IDS + 1
    )
    if len(customer_ids) > 1:
        listed_ids = ", ".join(map(repr, customer_ids[:_MAX_LISTED_IDS]))
        suffix = " and others" if len(customer_ids) > _MAX_LISTED_IDS else ""
        raise Refused(f"{any_id!r} belongs to {listed_ids}{suffix}. Give one of these.")
    return customer_ids[0] if customer_ids else any_id


def refresh_record_from_stripe(
    context: AdminContext, gateway: Gateway, record: BillingRecord
) -> BillingRecord:
    """Refresh the payment state and reversals of `record` from Stripe, and return it reloaded."""
    ledger = context.ledger
    current: BillingRecord | None = record
    if record.state is not State.PAID:
        current = Settler(ledger, gateway, context.rules.retry_waits).refresh_record(record)
    with ledger.try_payment_lock(record) as lock:
        if current is None or lock is None:
            raise build_conflict_error(record)
        if current.state is State.PAID and context.billing.can_poll:
            record_reversals(ledger, gateway, current)
    return require_record(context, record.period, record.customer_id)


def build_conflict_error(record: BillingRecord) -> Refused:
    return Refused(f"The bill of {record.customer_id!r} has just changed. Check it and try again.")
