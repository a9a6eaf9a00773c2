"""Processes records concurrently, under a rate limit."""

import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from billonce.billing.cancellation import StopSignal
from billonce.model.record import BillingRecord
from billonce.model.result import Cause, RunStoppedError
from billonce.services.stripe.failures import (
    Kind,
    StripeFailure,
    build_stop_if_fatal,
    build_unavailable_stop,
)
from billonce.services.stripe.pacer import Pace

logger = logging.getLogger(__name__)

# This many consecutive customers without a response indicate an outage.
_OUTAGE_THRESHOLD = 50


class WorkerPool:
    def __init__(self, count: int, pace: Pace, stop_signal: StopSignal) -> None:
        self._count = count
        self._pace = pace
        self._stop_signal = stop_signal
        self._counter_lock = threading.Lock()
        self._slots = threading.Semaphore(count)
        self._consecutive_outage_count = 0
        self._errors: list[BaseException] = []
        self.last_failure: str | None = None
        self.turned_away = 0

    def process_records(
        self,
        records: Iterable[BillingRecord],
        work: Callable[[BillingRecord], object],
        on_done: Callable[[], object] = lambda: None,
    ) -> None:
        """A Stripe failure for one record stops no other. Waits for in-flight work to finish."""

        def run_task(record: BillingRecord) -> None:
            try:
                self._process_record(record, work)
                on_done()
            except BaseException as error:
                self._errors.append(error)
                self._stop_signal.stop(RunStoppedError(Cause.ERROR, "A worker failed."))
            finally:
                self._slots.release()

        with ThreadPoolExecutor(self._count, thread_name_prefix="billonce") as pool:
            try:
                for record in records:
                    self._slots.acquire()
                    self._pace.wait()
                    if not self._stop_signal.can_continue():
                        self._slots.release()
                        break
                    pool.submit(run_task, record)
            except BaseException:
                self._stop_signal.stop(
                    RunStoppedError(Cause.ERROR, "The records could not be read.")
                )
                raise
        if self._errors:
            raise self._errors[0]
        self._stop_signal.raise_if_stopped()

    def drain(self) -> None:
        """Wait for in-flight work. Called by the iterator that feeds `process_records`."""
        for _ in range(self._count):
            self._slots.acquire()
        self._slots.release(self._count)

    def _process_record(
        self, record: BillingRecord, work: Callable[[BillingRecord], object]
    ) -> None:
        try:
            work(record)
        except RunStoppedError as stop:
            self._stop_signal.stop(stop)
        except StripeFailure as failure:
            self._record_failure(record, failure)
        else:
            self._consecutive_outage_count = 0

    def _record_failure(self, record: BillingRecord, failure: StripeFailure) -> None:
        logger.info("%r is unfinished in %s: %r", record.customer_id, record.period, str(failure))
        with self._counter_lock:
            self.last_failure = str(failure)
            self.turned_away += failure.kind in (Kind.RATE_LIMITED, Kind.OBJECT_BUSY)
            self._consecutive_outage_count += failure.is_outage
            stop = build_stop_if_fatal(failure)
            if stop is None and self._consecutive_outage_count >= _OUTAGE_THRESHOLD:
                stop = build_unavailable_stop(failure)
        if stop:
            self._stop_signal.stop(stop)
