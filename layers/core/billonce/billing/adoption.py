"""Records the Stripe payments and intents of a period that are missing from the ledger."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from billonce.billing.identity_check import IdentityCheck
from billonce.billing.settle import Settler
from billonce.ledger.ledger import Ledger
from billonce.model import transitions
from billonce.model.payments import Charge, Intent
from billonce.model.period import Period
from billonce.model.record import BillingRecord, State
from billonce.model.result import Cause, RunStoppedError
from billonce.model.terms import CHARGE
from billonce.services.stripe.gateway import Gateway

_MAX_WRITE_ATTEMPTS = 5


def is_recorded(record: BillingRecord | None, charge: Charge) -> bool:
    if record is None or not (
        record.charge_id == charge.id or _is_charge_of_record(record, charge)
    ):
        return False
    return record.state is State.PAID or (record.state, charge.status) == (
        State.PROCESSING,
        "pending",
    )


class Adopter:
    """For payments and intents that belong to this month. It never charges."""

    def __init__(
        self, ledger: Ledger, gateway: Gateway, period: Period, retry_waits: Sequence[timedelta]
    ) -> None:
        self._records = ledger.records
        self._gateway = gateway
        self._period = period
        self._identity_check = IdentityCheck(ledger)
        self._settler = Settler(ledger, gateway, retry_waits)

    def adopt_charge(self, charge: Charge, customer_id: str | None = None) -> bool:
        """Record a succeeded or pending `charge` in any record state. True if the ledger changed.

        A second payment for a record, or an uncaptured authorization, is stored as an outside
        charge. An earlier script's charge has no tags, so it requires `customer_id`.
        """
        if not self._identity_check.check_ownership(charge):
            return False
        if charge.tags:
            customer_id = charge.tags.customer_id
        else:
            # Its intent is not billonce's, and must never be confirmed again.
            charge = replace(charge, intent_id=None)
        assert customer_id
        for _ in range(_MAX_WRITE_ATTEMPTS):
            record = self._records.get(self._period, customer_id)
            self._identity_check.detect_restore(charge, record)
            if is_recorded(record, charge):
                return False
            if record and _is_charge_of_record(record, charge):
                return self._settler.refresh_record(record) != record
            has_payment = record and (
                record.state in (State.PAID, State.PROCESSING) or record.received_cents
            )
            if has_payment or not charge.is_payment:
                return self._records.record_outside_charge(self._period, charge)
            if record and record.collection_id:
                self._settler.end_collection(record, State.PLANNED, "paid_by_another_intent")
            elif self._records.adopt_charge(self._period, customer_id, record, charge):
                return True
        raise RunStoppedError(
            Cause.UNFINISHED, f"{charge.id} was not recorded, as its record kept changing."
        )

    def adopt_or_cancel_intent(self, intent: Intent, record: BillingRecord | None) -> bool:
        """Attach `intent` to `record`, or cancel it, since a confirm request may be in flight."""
        can_adopt = record is not None and _can_adopt_intent(record, intent)
        if (
            record
            and can_adopt
            and (adopted := self._records.save(transitions.mark_prepared(record, intent.id)))
        ):
            # The refresh imports the intent's last decline, so a declined card is not retried.
            self._settler.refresh_record(adopted)
            return False
        charge = self._gateway.cancel_intent(intent.id).as_charge()
        return charge is not None and self.adopt_charge(charge)


def _is_charge_of_record(record: BillingRecord, charge: Charge) -> bool:
    if charge.intent_id is None:
        return record.charge_id == charge.id
    return charge.intent_id in (record.intent_id, record.invoice_id)


def _can_adopt_intent(record: BillingRecord, intent: Intent) -> bool:
    billed = (record.amount_cents, record.currency, record.stripe_customer_id)
    is_same = billed == (intent.amount_cents, intent.currency, intent.stripe_customer_id)
    is_unstarted = record.state is State.PLANNED and not record.needs_plan
    return is_unstarted and is_same and record.terms == CHARGE
