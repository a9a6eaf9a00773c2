"""How often billonce asks an operator about correct data, under default settings."""

import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any

from psycopg2.extras import execute_values

from benchmarks.customer_model import CustomerModel, Month
from benchmarks.table import Row
from benchmarks.testbed import Bench, WrongResultError, require_true
from billonce.admin.commands import execute
from billonce.billing.context import Trigger
from billonce.billing.invocation import Invocation, Task
from billonce.billing.notices import Notice
from billonce.billing.sweep import execute_sweep
from billonce.db import connect
from billonce.model.money import CURRENCIES
from billonce.model.period import Period
from billonce.model.record import Hold, State
from billonce.model.result import Cause, RunResult
from billonce.model.tags import CUSTOMER_TAG
from billonce.settings import load_settings
from billonce.wiring.app import App
from billonce_http import serve_wsgi
from billonce_sandbox.clock import SettableClock
from billonce_sandbox.montecarlo import MonteCarloSimulator
from billonce_sandbox.montecarlo.simulator import DEFAULT_TABLE
from billonce_sandbox.postgres import Postgres
from billonce_sandbox.stripe import StripeSimulator

SEED = 1
FIRST_PERIOD = Period.parse("2025-01")
_ACCOUNT_COUNT = 400
_MONTH_COUNT = 24
_BILLS_PER_QUESTION = 200
# The days on which the default retries are due.
_SWEEP_DAYS = (3, 8, 15)
_CLOSE_DAY = 28
_INVOCATION_SECONDS = 3600
_MAX_RUNS_PER_MONTH = 6
_CREATE_USAGE_TABLE = """
    CREATE TABLE usage_events_daily (
        customer_id text, stripe_customer_id text, billing_period text, amount_cents bigint,
        currency text DEFAULT 'usd')
"""

# These two report real events, so they are listed and do not count towards the target.
NEW_SUB_ACCOUNT = "new sub-account"
FAILED_PAYMENT = "payment that failed every retry"
_CATEGORIES = ("hold", "approval", "halt", "difference", "warning", "follow-up", "other")
# `status` summarizes under these kinds what is already counted one by one.
_SUMMARY_KINDS = ("failed", "follow_up", "unexplained")


@dataclass(frozen=True)
class Question:
    """Equal questions count once, however many runs repeat them."""

    period: Period
    category: str
    reason: str = ""
    subject: str = ""
    detail: str = field(default="", compare=False)


class Simulation:
    """Bills each month as the stack does, and answers as an operator who finds the data correct.

    It is also each invocation's `Outbox`.
    """

    def __init__(self, app: App, stripe: StripeSimulator, clock: SettableClock) -> None:
        self._app = app
        self._stripe = stripe
        self._clock = clock
        self._payment_method_ids: dict[str, str] = {}
        # By customer id: usage less write-offs.
        self._expected_cents: Counter[str] = Counter()
        self.questions: set[Question] = set()
        self.bill_count = 0

    def enqueue_continuation(self, task: Task, delay_seconds: int) -> None:
        raise WrongResultError(f"{task.period} did not finish in {_INVOCATION_SECONDS} seconds.")

    def notify(self, notice: Notice) -> None:
        # Run results and `status` itemize these kinds, and a completion asks nothing.
        if notice.kind not in ("complete", "needs_approval", "holds", "failed", "follow_up"):
            self._add_question(notice.period, "other", notice.kind, detail=notice.text)

    def report(self, task: Task, result: RunResult) -> None:
        for warning in result.warnings:
            self._add_question(task.period, "warning", subject=warning, detail=warning)
        if result.cause not in (None, Cause.HOLDS, Cause.NEEDS_APPROVAL):
            self._add_question(task.period, "halt", str(result.cause), detail=result.reason or "")

    def simulate_month(self, month: Month) -> None:
        """Simulate the days after `month.period`, from its first run until it is closed."""
        self._load_usage(month)
        self._set_card_behavior(month.declined_payer_ids, "insufficient_funds")
        for day in range(1, _CLOSE_DAY + 1):
            # The hour increases with `day`, so each sweep is after its retry's due time.
            self._clock.now = month.period.end + timedelta(days=day - 1, minutes=30 * day)
            self._renew_subscriptions(month, day)
            self._clock.advance(hours=2)
            if day == 1:
                self._bill_month(month)
                self._set_card_behavior(month.recovered_payer_ids, "ok")
            elif day in _SWEEP_DAYS:
                grace = timedelta(days=self._app.settings.billonce_overdue_days)
                execute_sweep(self._app.billing, self._create_invocation(), grace)
        self._close_month(month)
        self._set_card_behavior(month.declined_payer_ids, "ok")

    def verify_payments(self) -> None:
        """Compare with the simulator's payments. A carry below Stripe's minimum may be unpaid."""
        unpaid_cents = self._expected_cents.copy()
        for payment in self._stripe.payments():
            if customer_id := payment.metadata.get(CUSTOMER_TAG):
                unpaid_cents[customer_id] -= payment.amount
        for customer_id, cents in unpaid_cents.items():
            require_true(
                0 <= cents < CURRENCIES["usd"].minimum_cents,
                f"{customer_id} paid its usage once: {cents} cents are unpaid",
            )

    def _load_usage(self, month: Month) -> None:
        for row in month.usage_rows:
            self._expected_cents[row.customer_id] += row.amount_cents
            if row.payer_id not in self._payment_method_ids:
                self._payment_method_ids[row.payer_id] = self._stripe.add_customer(row.payer_id)
        self.bill_count += len(month.usage_rows)
        values = [
            (row.customer_id, row.payer_id, str(month.period), row.amount_cents)
            for row in month.usage_rows
        ]
        with closing(connect(self._app.settings.ledger_url)) as connection:
            execute_values(connection.cursor(), "INSERT INTO usage_events_daily VALUES %s", values)

    def _set_card_behavior(self, payer_ids: Iterable[str], behavior: str) -> None:
        for payer_id in payer_ids:
            self._stripe.set_behaviour(self._payment_method_ids[payer_id], behavior)

    def _renew_subscriptions(self, month: Month, day: int) -> None:
        for payer in month.subscribed_payers:
            if payer.renewal_day == day and payer.id not in month.declined_payer_ids:
                self._stripe.add_subscription_charge(payer.id, payer.subscription_cents)

    def _bill_month(self, month: Month) -> None:
        period = month.period
        for run_index in range(_MAX_RUNS_PER_MONTH):
            trigger = Trigger.MANUAL if run_index else Trigger.SCHEDULE
            result = self._create_invocation().bill_period(Task(period, trigger))
            if result.cause is None:
                return
            if result.cause not in (Cause.HOLDS, Cause.NEEDS_APPROVAL):
                break
            self._release_holds(month, run_index)
            if result.cause is Cause.NEEDS_APPROVAL:
                self._add_question(period, "approval", "", str(run_index), result.reason or "")
                totals = self._execute("plan", period)["to_approve"]
                self._execute("approve", period, expected_totals=totals)
            self._clock.advance(minutes=1)
        raise WrongResultError(f"{period} ended with cause {result.cause}: {result.reason}")

    def _release_holds(self, month: Month, run_index: int) -> None:
        for record in self._list_records(month.period, State.HELD):
            customer_id, hold = record["customer_id"], record["reason"]
            if hold == Hold.REKEYED and customer_id in month.new_sub_account_ids:
                self._add_question(month.period, NEW_SUB_ACCOUNT, subject=customer_id)
            else:
                self._add_question(month.period, "hold", hold, customer_id, record["detail"])
            self._execute(
                "release",
                month.period,
                customer_id=customer_id,
                reason=f"Verified after run {run_index}.",
                unrelated_charge=record["charge_id"] if hold == Hold.EARLIER_CHARGE else None,
            )

    def _close_month(self, month: Month) -> None:
        period = month.period
        for difference in self._list_items("reconcile", period, "differences"):
            if not difference["explained"]:
                self._add_question(period, "difference", difference["kind"], difference["id"])
                self._execute("accept", period, difference=difference["id"], reason="Verified.")
        for follow_up in self._list_items("status", period, "follow_ups"):
            self._add_question(period, "follow-up", follow_up["kind"], follow_up["id"])
        for item in execute(self._app, "status", {})["waiting"]:
            if item["kind"] not in _SUMMARY_KINDS:
                self._add_question(period, "other", item["kind"], detail=item["what"])
        unrecovered_ids = month.declined_payer_ids - month.recovered_payer_ids
        for record in self._list_records(period, State.FAILED):
            customer_id = record["customer_id"]
            require_true(
                record["stripe_customer_id"] in unrecovered_ids,
                f"the card of {customer_id}, whose bill for {period} failed, declined every retry",
            )
            self._add_question(period, FAILED_PAYMENT, subject=customer_id)
            self._execute("void", period, customer_id=customer_id, reason="Uncollectible.")
            self._expected_cents[customer_id] -= record["amount_cents"]
        self._execute("close", period, reason="Month end.")

    def _list_records(self, period: Period, state: State) -> list[dict[str, Any]]:
        records = self._list_items("status", period, "waiting_records")
        return [record for record in records if record["state"] == state]

    def _list_items(self, command: str, period: Period, key: str) -> list[dict[str, Any]]:
        items, page = [], 1
        while page:
            result = self._execute(command, period, page=page)
            items += result[key]
            page = result["next_page"]
        return items

    def _execute(self, command: str, period: Period, **arguments: object) -> dict[str, Any]:
        return execute(self._app, command, {"period": str(period)} | arguments)

    def _create_invocation(self) -> Invocation:
        return Invocation(self._app.billing, self, _INVOCATION_SECONDS)

    def _add_question(
        self, period: Period, category: str, reason: str = "", subject: str = "", detail: str = ""
    ) -> None:
        self.questions.add(Question(period, category, reason, subject, detail))


@contextmanager
def open_simulation(postgres: Postgres) -> Iterator[Simulation]:
    """The simulators and the proxy run in this process, because they share the settable clock."""
    clock = SettableClock(FIRST_PERIOD.end)
    stripe, monitor = StripeSimulator(clock), MonteCarloSimulator(clock)
    with ExitStack() as stack:
        database_name = f"bench_{uuid.uuid4().hex}"
        database_url = postgres.create_database(database_name)
        stack.callback(postgres.drop_database, database_name)
        settings = load_settings(
            database_url=database_url,
            stripe_secret_key=stripe.secret_key,
            stripe_api_base=stack.enter_context(serve_wsgi(stripe, threads=8)),
            mcd_api_endpoint=stack.enter_context(serve_wsgi(monitor, threads=2)) + "/graphql",
            mcd_default_api_id=monitor.key_id,
            mcd_default_api_token=monitor.token,
            billonce_watched_tables=DEFAULT_TABLE,
            billonce_rate=1_000_000,
            billonce_workers=4,
        )
        host = partial(serve_wsgi, threads=8)
        app = stack.enter_context(App(settings, actor="benchmark", clock=clock, host=host))
        execute(app, "migrate", {})
        with closing(connect(settings.ledger_url)) as connection:
            connection.cursor().execute(_CREATE_USAGE_TABLE)
        yield Simulation(app, stripe, clock)


def measure_false_alarms(bench: Bench) -> Iterator[Row]:
    month_count = min(_MONTH_COUNT, bench.scale_size(_MONTH_COUNT, least=3))
    model = CustomerModel(SEED, bench.scale_size(_ACCOUNT_COUNT, least=10))
    with open_simulation(bench.postgres) as simulation:
        for month in model.generate_months(FIRST_PERIOD, month_count):
            simulation.simulate_month(month)
        simulation.verify_payments()
    yield from build_rows(simulation.questions, simulation.bill_count, month_count)


def build_rows(questions: set[Question], bill_count: int, month_count: int) -> Iterator[Row]:
    def build_row(label: str, count: int, at_most: float | None = None) -> Row:
        return Row(
            label,
            f"{count:,}, or {count / month_count:.2f} a month",
            f"{bill_count:,} bills in {month_count} months",
            count * _BILLS_PER_QUESTION / bill_count,
            f"{{:.2f}} per {_BILLS_PER_QUESTION} bills",
            at_most=at_most,
        )

    category_counts = Counter(question.category for question in questions)
    yield build_row("False alarms", sum(category_counts[name] for name in _CATEGORIES), at_most=1)
    for category in _CATEGORIES:
        reason_counts = Counter(q.reason for q in questions if q.category == category)
        for reason, count in sorted(reason_counts.items()) or [("", 0)]:
            yield build_row(f"False alarms: {category} {reason}".rstrip(), count)
    for category in (NEW_SUB_ACCOUNT, FAILED_PAYMENT):
        yield build_row(f"Not counted: {category}", category_counts[category])
