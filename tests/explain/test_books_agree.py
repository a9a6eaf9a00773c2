"""Months of random events, after which the views, the report and the simulator agree."""

import csv
import re
from collections import Counter
from contextlib import suppress
from random import Random

import pytest

from billonce.model.errors import Refused
from billonce_cli.report import write_movements, write_report
from tests.books import issue_refund, record_receipt, sweep_for_notices
from tests.environment import PERIOD
from tests.explain.seed_data import build_executor
from tests.invoicing import (
    add_bill,
    list_issued_invoices,
    use_lines_and_terms,
    watch_duplicate_collections,
)

MONTHS = (PERIOD, "2026-12", "2027-01")
CUSTOMERS = {
    "card": ("charge", "ok"),
    "debit": ("charge", "bank_debit"),
    "declines": ("charge", "insufficient_funds"),
    "invoice": ("invoice", "ok"),
    "taxed": ("invoice", "ok"),
    "net": ("net30", None),
    "outside": ("external", None),
}
FIGURES = ("owed", "collected", "open", "written_off")


class RandomPaymentHistory:
    """It keeps its own count of wires, which Stripe's balance does not have."""

    def __init__(self, environment, seed):
        self.environment, self.stripe, self.random = environment, environment.stripe, Random(seed)
        self.months, self.disputes, self.disputed = [], [], set()
        self.wired, self.done = 0, Counter()

    def bill(self, period):
        for name, (terms, method) in CUSTOMERS.items():
            lines = {"API": self.random.randint(3000, 6000), "Seats": self.random.randint(1, 900)}
            add_bill(self.environment, name, lines, terms, method, period)
            self.stripe.set_address(f"cus_{name}", "DE" if name == "taxed" else "FR")
        totals = self.environment.run_command("plan", period=period)["totals"]
        self.environment.approve_budget(totals["usd"]["planned"], period)
        assert self.environment.run_billing(period).status == "complete"
        self.months.append(period)

    def apply_random_event(self):
        paid = [self.refund, self.refund_in_stripe, self.dispute, self.restate_usage]
        unpaid = [self.receive_wire, self.receive_wire, self.write_off, self.pay_hosted]
        name, period = self.random.choice(list(CUSTOMERS)), self.random.choice(self.months)
        record = self.environment.read_record(name, period)
        events = [*(paid if record.state == "paid" and record.charge_id else unpaid)]
        if record.charge_id in self.disputed:
            events = [self.receive_wire, self.write_off]
        event = self.random.choice(events + [self.close_dispute] * len(self.disputes))
        with suppress(Refused):
            event(record)
            self.done[event.__name__] += 1
        if self.random.random() < 0.3:
            sweep_for_notices(self.environment, hours=self.random.randint(1, 40))

    def refund(self, record):
        if record.customer_id == "debit":
            raise Refused("Stripe refunds a bank debit only in full.")
        issue_refund(
            self.environment, record.customer_id, self.random.randint(1, 400), period=record.period
        )

    def refund_in_stripe(self, record):
        if record.customer_id == "debit":
            self.disputed.add(record.charge_id)
            self.stripe.return_debit(record.charge_id)
            return
        made = self.stripe.refund(record.charge_id, self.random.randint(1, 400))
        if self.random.random() < 0.3:
            sweep_for_notices(self.environment)
            self.stripe.fail_refund(made)

    def dispute(self, record):
        self.disputed.add(record.charge_id)
        amount = self.random.choice([None, 700])
        self.disputes.append(self.stripe.dispute(record.charge_id, amount=amount))

    def close_dispute(self, _):
        self.stripe.close_dispute(self.disputes.pop(0), won=self.random.random() < 0.5)

    def restate_usage(self, record):
        self.environment.execute_sql(
            "UPDATE usage_events_daily SET amount_cents = amount_cents + %s"
            " WHERE (customer_id, billing_period, product) = (%s, %s, 'API')",
            *(self.random.choice([-350, -120, 260]), record.customer_id, record.period),
        )
        self.environment.adjust_from_drift(record.period)

    def receive_wire(self, record):
        [(open_cents,)] = self.environment.execute_sql(
            "SELECT open_cents FROM billonce_reporting.bills"
            " WHERE (period, customer_id) = (%s, %s)",
            *(record.period, record.customer_id),
        )
        cents = self.random.choice([max(open_cents, 1), 500])
        record_receipt(
            self.environment, record.customer_id, cents, f"W{self.done.total()}", record.period
        )
        self.wired += cents

    def write_off(self, record):
        self.environment.run_action("void", period=record.period, customer_id=record.customer_id)

    def pay_hosted(self, record):
        payable = [
            i
            for i in list_issued_invoices(self.environment, record.customer_id, record.period)
            if i.status == "open"
        ]
        if not payable:
            raise Refused("It has no open invoice.")
        self.stripe.pay_hosted(payable[0].id)


@pytest.mark.parametrize("seed", range(4))
def test_the_views_the_report_and_stripes_balance_agree_to_the_cent(environment, tmp_path, seed):
    doubled = watch_duplicate_collections(use_lines_and_terms(environment))
    environment.env["BILLONCE_AUTOMATIC_TAX"] = "true"
    environment.stripe.set_tax({"DE": 19})
    environment.cache_app()
    history = RandomPaymentHistory(environment, seed)
    for period in MONTHS:
        history.bill(period)
        sweep_for_notices(environment, days=5)
        for _ in range(14):
            history.apply_random_event()
        sweep_for_notices(environment, days=27)
    assert len(history.done) >= 5 and not doubled

    collected = 0
    for period in MONTHS:
        sums = ", ".join(f"sum({name}_cents) AS {name}" for name in FIGURES)
        [row] = environment.execute_sql(
            f"SELECT {sums} FROM billonce_reporting.bills WHERE period = %s", period
        )
        in_views = dict(zip(FIGURES, row, strict=True))
        assert row[0] == sum(row[1:])
        in_status = environment.run_command("status", period=period)["books"]["usd"]
        assert {name: in_status[f"{name}_cents"] for name in FIGURES} == in_views

        environment.run_command("reconcile", period=period)
        write_report(build_executor(environment), period, tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        assert {n: int(re.search(rf'data-{n}="(-?\d+)"', page)[1]) for n in FIGURES} == in_views
        assert parse_bridge_totals(page)[1:] == [
            in_views["collected"],
            sum_stripe_cash(environment, period),
        ]
        collected += in_views["collected"]

    assert collected == environment.stripe.get_account_balance() + history.wired
    write_movements(build_executor(environment), tmp_path / "moved.csv")
    with (tmp_path / "moved.csv").open(encoding="utf-8-sig", newline="") as file:
        assert sum(int(row["collected_cents"]) for row in csv.DictReader(file)) == collected


def parse_bridge_totals(page):
    """Usage, collected and cash. Each must be the sum of the rows before it."""
    rows = re.findall(r'<tr class="(total|up|down)">.*?data-cents="(-?\d+)"', page, re.DOTALL)
    totals, level = [], 0
    for kind, cents in rows:
        if kind == "total":
            assert not totals or level == int(cents)
            totals.append(level := int(cents))
        else:
            level += int(cents)
    return totals


def sum_stripe_cash(environment, period):
    [(cents,)] = environment.execute_sql(
        "SELECT sum(collected_cents) FROM billonce_reporting.movements"
        " WHERE period = %s AND kind NOT IN ('outside_payment', 'stripe_balance')",
        period,
    )
    return cents
