"""Classifies Stripe's refusals as customer-specific or account-wide.

The response does not distinguish them: a detached card and a restricted account are both a 400 with
no code. So a refusal stays pending until other customers' attempts classify it.
"""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from billonce.ledger.records import Records
from billonce.model.record import BillingRecord, State
from billonce.model.result import Cause, RunStoppedError
from billonce.model.totals import Totals
from billonce.services.stripe.failures import StripeFailure

# This many consecutive identical refusals halt a run. The threshold is higher after an accepted
# attempt, since adjacent ids often belong to one company and share its invalid payment method.
HALT_AFTER = 5
_HALT_AFTER_ACCEPTED = 25
# With no other bill to attempt, a refusal is customer-specific after this many runs: three days.
_MAX_UNCLASSIFIED_ERRORS = 8
_IDS_AND_NUMBERS = re.compile(r"\b[a-z]+_\w+|\d[\d.,]*")


@dataclass(eq=False)
class Refusal(Exception):
    """Stripe would not make the attempt, so no money moved."""

    record: BillingRecord
    payment_method: str | None
    failure: StripeFailure
    # True if the refused call was the email of a finalized invoice.
    is_email: bool = False

    @property
    def wording(self) -> str:
        """The same for two customers who were refused for the same reason."""
        return f"{self.failure.code} {_IDS_AND_NUMBERS.sub('', self.failure.message)}"

    def as_stop(self) -> RunStoppedError:
        if self.is_email:
            return RunStoppedError(
                Cause.STRIPE_REFUSED,
                f"Stripe is refusing to email every invoice: {self.failure} Activate the Stripe"
                " account and complete its business profile in the Dashboard, then run again."
                " The finalized invoices stay payable, and that run emails them.",
            )
        return RunStoppedError(
            Cause.STRIPE_REFUSED, f"Stripe is refusing every payment: {self.failure}"
        )


def count_refusal(
    records: Records,
    record: BillingRecord,
    method: str | None,
    failure: StripeFailure,
    *,
    is_email: bool = False,
) -> Refusal:
    counted = replace(record, errors=record.errors + 1, detail=f"Stripe refused: {failure}")
    return Refusal(records.save(counted) or counted, method, failure, is_email)


def has_accepted_attempts(totals: Totals) -> bool:
    return totals.count(State.PAID, State.PROCESSING, State.DECLINED, State.INVOICED) > 0


class RefusalClassifier:
    """Shared by a run's workers. Methods return the refusals classified as customer-specific."""

    def __init__(self, *, accepted_before: bool) -> None:
        self._accepted_before = accepted_before
        self._accepted = False
        self._lock = threading.Lock()
        self._waiting: list[Refusal] = []

    def list_pending(self) -> list[Refusal]:
        with self._lock:
            return list(self._waiting)

    def record_refusal(self, refusal: Refusal) -> list[Refusal]:
        """A refusal in a second run, while other bills are accepted, is customer-specific."""
        errors = refusal.record.errors
        # An earlier run's acceptance proves less: the account may have been restricted since.
        is_likely_customer_specific = (
            refusal.failure.blames_customer or errors >= _MAX_UNCLASSIFIED_ERRORS
        )
        with self._lock:
            if errors > 1 and (
                self._accepted or (self._accepted_before and is_likely_customer_specific)
            ):
                return [refusal]
            self._waiting.append(refusal)
            return []

    def record_acceptance(self, pending_at_start: list[Refusal]) -> list[Refusal]:
        """Classifies only `pending_at_start`: the account may have been restricted since."""
        with self._lock:
            self._accepted = True
            customer_specific = [
                refusal for refusal in pending_at_start if refusal in self._waiting
            ]
            self._waiting = [
                refusal for refusal in self._waiting if refusal not in customer_specific
            ]
            return customer_specific

    def iter_until_account_refusal(
        self, records: Iterable[BillingRecord], await_attempts: Callable[[], object]
    ) -> Iterator[BillingRecord]:
        """Yield `records`, stopping early if the refusals are account-wide."""
        for record in records:
            if self._find_account_refusal():
                # A refusal comes back sooner than a payment, so one in flight may yet succeed.
                await_attempts()
                if self._find_account_refusal():
                    return
            yield record

    def resolve_pending(self) -> list[Refusal]:
        """Raises `RunStoppedError` if refusals are account-wide, even with only two bills."""
        unexplained = [each for each in self._waiting if not each.failure.blames_customer]
        min_count = HALT_AFTER if self._accepted or self._accepted_before else 2
        if account_refusal := self._find_account_refusal() or _find_repeated_refusal(
            unexplained, min_count
        ):
            raise account_refusal.as_stop()
        return self._waiting

    def _find_account_refusal(self) -> Refusal | None:
        return _find_repeated_refusal(
            self.list_pending(), _HALT_AFTER_ACCEPTED if self._accepted else HALT_AFTER
        )


def _find_repeated_refusal(refusals: list[Refusal], min_count: int) -> Refusal | None:
    counts = Counter(refusal.wording for refusal in refusals)
    return next((refusal for refusal in refusals if counts[refusal.wording] >= min_count), None)
