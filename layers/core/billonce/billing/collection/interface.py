"""What billing needs from the one object at Stripe by which a bill can be paid."""

from collections.abc import Callable
from typing import Protocol

from billonce.model.payments import Intent
from billonce.model.record import BillingRecord


class Collection(Protocol):
    """Stripe lets each succeed once. So a bill is charged once as long as it gets another only
    after Stripe shows the first canceled, which the ledger's `check_move` trigger enforces.

    Every method raises `StripeFailure`. Only `open` writes to the ledger.
    """

    def open(self, record: BillingRecord, namespace: str) -> BillingRecord | None:
        """Create it, moving no money, and commit its id. `None` if the record changed meanwhile."""

    def pay(self, attempt: BillingRecord, namespace: str, may_resend: Callable[[], bool]) -> Intent:
        """Charge the record's payment method. The attempt must be committed first."""

    def read(self, record: BillingRecord) -> Intent:
        """Fetch the collection's current payment status."""

    def cancel(self, record: BillingRecord) -> Intent:
        """Cancel it and return its status, which may be succeeded or pending instead."""
