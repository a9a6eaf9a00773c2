"""Creating a collection at Stripe and committing its id."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain

from billonce.billing.identity_check import IdentityCheck
from billonce.ledger.ledger import Ledger
from billonce.model.invoices import Invoice
from billonce.model.payments import Intent
from billonce.model.record import BillingRecord
from billonce.services.stripe.failures import Kind, StripeFailure

# Maximum number of idempotency keys that one call may consume.
_MAX_KEYS = 3


def create_and_save(
    ledger: Ledger,
    record: BillingRecord,
    create: Callable[[BillingRecord], BillingRecord],
    list_for_payer: Callable[[int, str], Iterable[Sequence[Intent | Invoice]]],
    namespace: str,
) -> BillingRecord | None:
    """`create` returns the record with its new id. `None` if the record changed meanwhile.

    `list_for_payer` takes a Unix time and a Stripe customer, and returns pages of this kind.
    """
    records = ledger.records
    for keys_left in reversed(range(_MAX_KEYS)):
        try:
            created = create(record)
        except StripeFailure as failure:
            if failure.kind not in (Kind.KEY_USED_UP, Kind.REJECTED):
                raise
            if failure.error.get("type") == "idempotency_error":
                # Another ledger derives the same key, and may have used it since the catch-up.
                assert record.stripe_customer_id
                pages = list_for_payer(
                    int(record.period.start.timestamp()), record.stripe_customer_id
                )
                identity_check = IdentityCheck(ledger)
                for item in chain.from_iterable(pages):
                    if item.tags and item.tags.is_for_period(record.period, namespace):
                        identity_check.check_ownership(item)
            # Stripe may have stored this answer. What was created cannot be paid until its id is
            # committed, so the next key is safe.
            saved = records.save(replace(record, creates=record.creates + 1))
            if saved is None:
                return None
            if failure.kind is Kind.REJECTED or not keys_left:
                raise
            record = saved
        else:
            return records.save(created)
    return None
