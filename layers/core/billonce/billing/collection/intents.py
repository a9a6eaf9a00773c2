"""Collecting a bill by a bare PaymentIntent."""

from collections.abc import Callable, Iterator
from functools import cache

from billonce.billing.collection.creating import create_and_save
from billonce.ledger.ledger import Ledger
from billonce.model import transitions
from billonce.model.idempotency import derive_confirm_key, derive_create_key
from billonce.model.payments import Intent
from billonce.model.record import BillingRecord
from billonce.model.tags import Tags
from billonce.services.stripe.gateway import Gateway


class IntentCollection:
    def __init__(self, ledger: Ledger, gateway: Gateway) -> None:
        self._ledger = ledger
        self._get_ledger_id = cache(ledger.identity.get_ledger_id)
        self._gateway = gateway

    def open(self, record: BillingRecord, namespace: str) -> BillingRecord | None:
        tags = Tags(record.customer_id, str(record.period), namespace, self._get_ledger_id())

        def create_intent(record: BillingRecord) -> BillingRecord:
            intent = self._gateway.create_intent(record, tags, derive_create_key(record, namespace))
            return transitions.mark_prepared(record, intent.id)

        def list_for_payer(since: int, payer: str) -> Iterator[list[Intent]]:
            return self._gateway.iter_intent_pages(since, customer=payer)

        return create_and_save(self._ledger, record, create_intent, list_for_payer, namespace)

    def pay(self, attempt: BillingRecord, namespace: str, may_resend: Callable[[], bool]) -> Intent:
        return self._gateway.confirm_intent(
            attempt, derive_confirm_key(attempt, namespace), may_resend
        )

    def read(self, record: BillingRecord) -> Intent:
        assert record.intent_id
        return self._gateway.retrieve_intent(record.intent_id)

    def cancel(self, record: BillingRecord) -> Intent:
        assert record.intent_id
        return self._gateway.cancel_intent(record.intent_id)
