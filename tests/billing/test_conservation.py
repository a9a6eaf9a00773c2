"""Over months of random trouble, no cent appears or goes missing.

What was owed is kept here, and what was paid is read from the simulator. Only what is carried,
written off or still open comes from the ledger.
"""

import random
from collections import Counter
from contextlib import nullcontext, suppress
from datetime import UTC, datetime

import pytest

from billonce.model.errors import Refused

MONTHS = ["2026-07", "2026-08", "2026-09", "2026-10"]
CURRENCY_OF = {"a": "usd", "b": "usd", "c": "usd", "d": "usd", "e": "jpy", "f": "jpy"}
METHODS = ["ok", "ok", "insufficient_funds", "stolen_card", "bank_debit", "bank_debit_fails", None]
AMOUNTS = [0, 7, 30, 49, 50, 120, 2_000, 40_000]


class RandomBillingScenario:
    def __init__(self, environment, seed):
        self.environment = environment
        self.random = random.Random(seed)
        self.usage = {}
        self.adjusted = Counter()
        self.billed = []
        self.closed = set()
        for customer in CURRENCY_OF:
            environment.stripe.add_customer(f"cus_{customer}", self.random.choice(METHODS))

    def bill(self, period):
        self.billed.append(period)
        for customer in self.random.sample(sorted(CURRENCY_OF), 5):
            self.set_usage(period, customer)
        self.run(period)

    def set_usage(self, period, customer):
        cents = self.random.choice(AMOUNTS)
        if (period, customer) in self.usage:
            self.environment.restate_usage(customer, cents, period)
        else:
            self.environment.add_usage({customer: cents}, period, CURRENCY_OF[customer])
        self.usage[period, customer] = cents

    def run(self, period):
        if period not in self.closed and (
            result := self.environment.run_billing(period)
        ).status in (
            "needs_approval",
            "halted",
        ):
            totals = {
                name: sums["planned"]
                for name, sums in result.totals.summarize_by_currency().items()
            }
            self.environment.run_command(
                "approve", period=period, expected_totals={"usd": 0, "jpy": 0} | totals
            )
            assert self.environment.run_billing(period).status in ("complete", "incomplete")

    def run_command(self, command, **arguments):
        return self.environment.run_command(command, reason="At random.", **arguments)

    def restate_usage(self, period, customer):
        record = self.environment.read_record(customer, period)
        # What was given up stays given up, at the amount that it had.
        given_up = ("void", "failed") if period in self.closed else ("void",)
        if record is None or record.state not in given_up:
            self.set_usage(period, customer)
            self.run(period)

    def adjust(self, period, customer):
        cents = self.random.choice([-5_000, -40, 15, 900])
        self.run_command("adjust", customer_id=customer, amount_cents=cents)
        self.adjusted[customer] += cents

    def adjust_from_drift(self, period, customer=None):
        shown = self.run_command("adjust_from_drift", period=period)
        self.run_command("adjust_from_drift", period=period, fingerprint=shown["fingerprint"])

    def release(self, period, customer):
        self.run_command("release", period=period, hold="jump")
        self.run(period)

    def void(self, period, customer):
        self.run(period)
        self.run_command("void", period=period, customer_id=customer)

    def close(self, period, customer):
        self.run(period)
        self.run_command("close", period=period, write_off=self.random.random() < 0.5)
        self.closed.add(period)

    def change_method(self, period, customer):
        self.environment.stripe.set_method(f"cus_{customer}", self.random.choice(METHODS))

    def wait(self, period, customer):
        self.environment.clock.advance(days=3)
        self.environment.run_sweep()

    def run_random_action(self):
        actions = [self.restate_usage] * 3 + [self.wait, self.change_method] * 2
        actions += [self.adjust, self.adjust_from_drift, self.release, self.void, self.close]
        with suppress(Refused):
            self.random.choice(actions)(
                self.random.choice(self.billed), self.random.choice(sorted(CURRENCY_OF))
            )


@pytest.fixture(autouse=True)
def one_app_for_speed(environment):
    with environment.open_app() as app:
        environment.open_app = lambda: nullcontext(app)
        yield


@pytest.mark.parametrize("seed", range(6))
def test_what_was_owed_is_paid_carried_written_off_or_open(environment, seed):
    months = RandomBillingScenario(environment, seed)
    for number, period in enumerate(MONTHS):
        environment.clock.now = datetime(2026, 8 + number, 1, 2, tzinfo=UTC)
        months.bill(period)
        for _ in range(7):
            months.run_random_action()
    # Pending debits settle, and no new one can begin.
    for customer in CURRENCY_OF:
        environment.stripe.set_method(f"cus_{customer}", None)
    environment.clock.advance(days=8)
    for period in MONTHS:
        months.run(period)
    for period in MONTHS:
        months.adjust_from_drift(period)

    owed = Counter()
    for (_, customer), cents in months.usage.items():
        owed[customer, CURRENCY_OF[customer]] += cents
    for customer, cents in months.adjusted.items():
        owed[customer, CURRENCY_OF[customer]] += cents

    accounted = Counter()
    for period in MONTHS:
        environment.get_paid_amounts(period)
    for payment in environment.stripe.payments():
        accounted[payment.metadata["billonce_customer_id"], payment.currency] += payment.amount
    for customer, currency, cents in environment.execute_sql("""
        SELECT customer_id, currency, amount_cents FROM billonce.billing_records
        WHERE state IN ('void', 'held', 'declined', 'failed')
        UNION ALL
        SELECT customer_id, currency, amount_cents FROM billonce.adjustments WHERE to_period IS NULL
    """):
        accounted[customer, currency] += cents
    assert accounted == owed
