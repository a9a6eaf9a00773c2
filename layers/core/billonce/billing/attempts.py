"""A run's collection attempts, and the handling of bills whose requests fail repeatedly."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from billonce.billing.collect import Collector
from billonce.billing.refusals import Refusal, RefusalClassifier
from billonce.billing.settle import Settler
from billonce.ledger.records import Records
from billonce.model import transitions
from billonce.model.clock import Clock
from billonce.model.record import UNPAID, BillingRecord, State
from billonce.services.stripe.failures import Kind, StripeFailure

# A bill fails after this many attempts without a usable response: up to two hours of sweeps.
MAX_ERRORS = 8
# The other kinds affect every customer, so they do not count against a bill.
_COUNTED_FAILURE_KINDS = (Kind.NO_ANSWER, Kind.KEY_USED_UP, Kind.OBJECT_BUSY, Kind.REJECTED)


class AttemptRunner:
    def __init__(
        self,
        records: Records,
        collector: Collector,
        settler: Settler,
        refusals: RefusalClassifier,
        clock: Clock,
    ) -> None:
        self._clock = clock
        self._records = records
        self._collector = collector
        self._settler = settler
        self.refusals = refusals

    def collect_bill(self, record: BillingRecord) -> None:
        waiting = self.refusals.list_pending()
        try:
            accepted = self._collector.collect_bill(record)
        except Refusal as refusal:
            self.fail_refused_bills(self.refusals.record_refusal(refusal))
        except StripeFailure as failure:
            if failure.kind in _COUNTED_FAILURE_KINDS:
                self._count_error(record, failure)
            raise
        else:
            if accepted:
                self.fail_refused_bills(self.refusals.record_acceptance(waiting))

    def fail_refused_bills(self, refusals: Iterable[Refusal]) -> None:
        for refusal in refusals:
            failure = refusal.failure
            # If its intent cannot be canceled now, the bill is left to the next run.
            with suppress(StripeFailure):
                self._settler.fail_bill(
                    refusal.record,
                    failure.code or "refused",
                    failure.message,
                    refused_with=refusal.payment_method,
                )

    def _count_error(self, stale_record: BillingRecord, failure: StripeFailure) -> None:
        record = self._records.get(stale_record.period, stale_record.customer_id)
        if record is None or record.state not in UNPAID | {State.CONFIRMING}:
            return
        record = replace(record, errors=record.errors + 1)
        if record.errors >= MAX_ERRORS and record.state is State.DECLINED:
            # It cannot fail until its intent is canceled, and that may be the request that fails.
            record = transitions.schedule_next_check(record, self._clock())
        counted = self._records.save(record)
        if counted and counted.errors >= MAX_ERRORS:
            # Unlike a refusal, this may be transient, so the daily check of failed bills retries
            # it.
            detail = f"Stripe gave no usable answer in {counted.errors} tries. The last: {failure}"
            self._settler.end_collection(counted, State.FAILED, "stripe_error", detail)


def sort_errored_bills_last(records: Iterable[BillingRecord]) -> Iterator[BillingRecord]:
    """Yield records with `errors` last, so that their timeouts do not delay the others."""
    errored: dict[str, BillingRecord] = {}
    for record in records:
        if record.errors:
            errored[record.customer_id] = record
        else:
            yield record
    yield from errored.values()
