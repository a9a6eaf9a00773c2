"""Finds customers who were already repaid at Stripe, so that no credit repays them again."""

from collections.abc import Collection

from billonce.billing.context import Billing
from billonce.billing.poll import record_reversals
from billonce.model.errors import Refused
from billonce.model.payments import Charge
from billonce.model.period import Period
from billonce.model.record import State
from billonce.model.reversals import Reversal
from billonce.services.stripe.failures import Kind, StripeFailure
from billonce.services.stripe.gateway import Gateway
from billonce.services.stripe.lists import read_since

# With more payments than this to check, Stripe's list is read first, a hundred to a request.
_MAX_LOOKUPS = 500


def read_disputes(gateway: Gateway, charge: Charge) -> list[Reversal] | None:
    """A charge stays `disputed` after a dispute is won. `None` if the key may not read them."""
    try:
        return gateway.reversals.list_disputes(charge.id) if charge.disputed else []
    except StripeFailure as failure:
        if failure.kind is not Kind.KEY_REJECTED:
            raise
        return None


def _is_possibly_repaid(gateway: Gateway, charge: Charge) -> bool:
    if charge.has_refund or (disputes := read_disputes(gateway, charge)) is None:
        return True
    if charge.disputed and not disputes:
        # Stripe does not list it yet.
        return True
    return any(each.taken_cents or each.is_undecided for each in disputes)


def find_repaid_customers(
    billing: Billing, period: Period, customer_ids: Collection[str]
) -> set[str]:
    """Return the ids whose payment has a refund, a credit note or a dispute not yet won."""
    records = billing.ledger.records.get_many(period, customer_ids).values()
    unread = {
        record.charge_id or record.intent_id or "": record.customer_id
        for record in records
        # An invoice that was paid outside Stripe has neither.
        if record.state is State.PAID and (record.charge_id or record.intent_id)
    }
    repaid = {record.customer_id for record in records if record.credit_note_cents}
    if not unread:
        return repaid

    def check_payment(payment_id: str, charge: Charge) -> None:
        customer_id = unread.pop(payment_id, None)
        if customer_id is not None and _is_possibly_repaid(gateway, charge):
            repaid.add(customer_id)

    with billing.open_gateway(period, "adjust") as gateway:
        if len(unread) > _MAX_LOOKUPS:
            since = int(period.start.timestamp())
            for listed in read_since(gateway.fetch_charge_page, since, billing.rules.workers):
                check_payment(listed.id, listed)
        for payment_id in list(unread):
            if (charge := gateway.retrieve_if_exists(gateway.retrieve_payment, payment_id)) is None:
                raise Refused(
                    f"Stripe does not show the payment {payment_id}, so it may have been refunded."
                    " Check that the Stripe key is for the right account and mode."
                )
            check_payment(payment_id, charge)
    return repaid


def record_refunds_of_credits(billing: Billing, gateway: Gateway, period: Period) -> None:
    """Before a plan gives a credit: a restore may have lost the refund that repaid it."""
    ledger = billing.ledger
    for bill in (
        ledger.reversals.list_bills_with_pending_credits(period) if billing.can_poll else ()
    ):
        record = ledger.records.get(*bill)
        if record is None or record.state is not State.PAID or record.charge_id is None:
            continue
        gateway.pace.wait()
        try:
            with ledger.try_payment_lock(record) as lock:
                if lock:
                    record_reversals(ledger, gateway, record)
        except StripeFailure as failure:
            # A key that may not read these lists cannot have been used by `refund`.
            if failure.kind not in (Kind.KEY_REJECTED, Kind.REJECTED):
                raise
