"""Checks that a period is billable, and settles payments of periods that no longer are."""

from collections.abc import Callable
from itertools import chain, takewhile

from billonce.billing.context import Billing
from billonce.billing.settle import Settler
from billonce.db.clock import require_clocks_agree
from billonce.ledger.ledger import Ledger
from billonce.model.period import Period
from billonce.model.record import State
from billonce.model.rules import Rules


def require_billable(ledger: Ledger, rules: Rules, period: Period) -> None:
    require_clocks_agree(period, ledger.database, ledger.clock)
    rules.require_billable(period, ledger.clock())


def settle_without_billing(billing: Billing, period: Period, has_time: Callable[[], bool]) -> None:
    """Record the outcomes of in-flight payments for a `period` that precedes `first_period`."""
    ledger = billing.ledger
    with ledger.try_lock(period) as lock:
        in_flight = chain(
            ledger.records.iter_records(period, State.CONFIRMING),
            ledger.records.iter_records(period, State.PROCESSING, due_by=ledger.clock()),
        )
        if lock is None or (first := next(in_flight, None)) is None:
            return
        with billing.open_gateway(period, "settling") as gateway:
            settler = Settler(ledger, gateway, billing.rules.retry_waits)
            for record in takewhile(lambda _: has_time(), chain([first], in_flight)):
                gateway.pace.wait()
                settler.refresh_record(record)
        ledger.records.compact_totals(period)
