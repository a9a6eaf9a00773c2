"""Helpers that run a sweep as the stack does, and read the reporting views."""

from dataclasses import dataclass, field
from datetime import timedelta

from billonce.billing.invocation import Invocation
from billonce.billing.sweep import execute_sweep
from tests.environment import PERIOD


@dataclass
class Outbox:
    notices: list = field(default_factory=list)

    def enqueue_continuation(self, task, delay_seconds):
        pass

    def notify(self, notice):
        self.notices.append(notice)

    def report(self, task, result):
        pass


def sweep_for_notices(environment, *kinds, **elapsed):
    """Advance the clock (default: one hour) and sweep. Returns the notices of the given kinds."""
    environment.clock.advance(**elapsed or {"hours": 1})
    outbox = Outbox()
    with environment.open_app() as app:
        billing = app.billing
        execute_sweep(billing, Invocation(billing, outbox, 900), timedelta(days=3650))
    return [each for each in outbox.notices if each.kind in (kinds or ["follow_up"])]


def read_bill_figures(environment, name, period=PERIOD):
    """Return the bill's nonzero amounts, keyed by column name without the `_cents` suffix."""
    [row] = environment.execute_sql(
        "SELECT * FROM billonce_reporting.bills WHERE period = %s AND customer_id = %s",
        *(period, name),
    )
    assert row.owed_cents == row.collected_cents + row.open_cents + row.written_off_cents
    names = ("paid", "refunded", "disputed", "written_off", "open")
    return {name: cents for name in names if (cents := getattr(row, f"{name}_cents"))}


def list_follow_ups(environment, period=PERIOD):
    found = environment.run_command("status", period=period)["follow_ups"]
    return [(each["kind"], each["customer_id"], each["amount_cents"]) for each in found]


def issue_refund(environment, name, cents, **more):
    return environment.run_action("refund", customer_id=name, amount_cents=cents, **more)


def list_refunded_amounts(environment):
    """Return the amount of each refund in the Stripe simulator."""
    return [each.amount for each in environment.stripe.list_refunds() if each.status != "failed"]


def record_receipt(environment, name, cents, reference="WIRE 1", period=PERIOD, date=None):
    receipt = {"date": date or str(environment.clock().date()), "reference": reference}
    return environment.run_command(
        "receive", period=period, customer_id=name, amount_cents=cents, **receipt
    )
