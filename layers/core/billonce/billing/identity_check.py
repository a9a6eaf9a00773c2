"""Detecting a restore, a second ledger or another account from Stripe's objects.

A confirmation covers every object that was created before it, in any period. So one event needs
one `resume`, and a ledger that goes on creating objects causes a new halt.
"""

from datetime import UTC, datetime
from functools import cache, cached_property

from billonce.billing.cancellation import require_no_halt
from billonce.ledger.ledger import Ledger
from billonce.model.halts import HaltKind
from billonce.model.invoices import Invoice
from billonce.model.payments import Charge, Intent
from billonce.model.record import BillingRecord
from billonce.services.stripe.gateway import Gateway

type StripeObject = Charge | Intent | Invoice


class IdentityCheck:
    """For one catch-up or command, since it caches the confirmations."""

    def __init__(self, ledger: Ledger) -> None:
        self._identity = ledger.identity
        self._get_confirmation = cache(ledger.identity.get_last_confirmation)
        self._has_recorded_restore = False

    @cached_property
    def _ledger_id(self) -> str | None:
        return self._identity.get_ledger_id()

    def require_same_account(self, gateway: Gateway) -> None:
        """Raises `RunStoppedError` if Stripe lacks the newest object that the ledger stores."""
        if (stored := self._identity.get_newest_stored_object()) is None:
            return
        object_id, stored_at = stored
        kind = HaltKind.OTHER_ACCOUNT
        if self._is_confirmed(kind, stored_at):
            return
        if gateway.retrieve_if_exists(gateway.retrieve_payment, object_id) is not None:
            return
        self._identity.record_halt(kind, object_id, stored_at)
        require_no_halt(self._identity)

    def check_ownership(self, item: StripeObject) -> bool:
        """Whether this ledger may adopt or cancel `item`, which is in its namespace.

        Raises `RunStoppedError` if another ledger created it and no `resume` covers it.
        """
        tags, kind = item.tags, HaltKind.SECOND_LEDGER
        if tags is None or tags.ledger_id in (None, self._ledger_id):
            return True
        confirmation = self._get_confirmation(kind, tags.ledger_id)
        if confirmation and confirmation.is_separate_ledger:
            return False
        created_at = datetime.fromtimestamp(item.created, UTC)
        if confirmation and created_at <= confirmation.confirmed_at:
            return True
        self._identity.record_halt(kind, item.id, created_at, tags.ledger_id, tags.namespace)
        require_no_halt(self._identity)
        # A concurrent `resume` confirmed the halt.
        self._get_confirmation.cache_clear()
        return self.check_ownership(item)

    def detect_restore(self, item: StripeObject, record: BillingRecord | None) -> None:
        """Record a halt if `item` proves a lost attempt. `record` must be read after `item`."""
        if self._has_recorded_restore or not item.tags or item.tags.ledger_id is None:
            return
        if item.tags.ledger_id != self._ledger_id or not _is_attempt_unrecorded(item, record):
            return
        created_at = datetime.fromtimestamp(item.created, UTC)
        if not self._is_confirmed(HaltKind.RESTORE, created_at):
            self._identity.record_halt(HaltKind.RESTORE, item.id, created_at)
            self._has_recorded_restore = True

    def _is_confirmed(self, kind: HaltKind, created_at: datetime) -> bool:
        confirmation = self._get_confirmation(kind)
        return confirmation is not None and created_at <= confirmation.confirmed_at


def _is_attempt_unrecorded(item: StripeObject, record: BillingRecord | None) -> bool:
    """An attempt is committed before it is sent, so a killed run never makes this true."""
    if isinstance(item, Invoice):
        collection_id = None if item.status in ("draft", "void") else item.id
    else:
        charge = item.as_charge() if isinstance(item, Intent) else item
        collection_id = charge.intent_id if charge and charge.is_payment else None
    if collection_id is None:
        return False
    if record is None or record.confirms == 0:
        return True
    return collection_id not in (
        record.intent_id,
        record.canceled_intent_id,
        record.invoice_id,
        record.canceled_invoice_id,
    )
