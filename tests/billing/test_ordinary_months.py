"""Churn, partial months, shared payers and subscriptions require no operator action."""

from datetime import timedelta

from billonce.billing.invocation import Invocation
from billonce.billing.sweep import execute_sweep
from billonce.model.period import Period
from tests.books import Outbox

# `flat` has the same amount as its payer's subscription.
SUBSCRIPTION_CENTS = 4900
PAYER_OVERRIDES = {"north_eu": "cus_north"}
STABLE_USAGE = {f"stable_{index:02d}": 30_000 + 700 * index for index in range(36)} | {
    "flat": SUBSCRIPTION_CENTS,
    "north": 13_000,
    "north_eu": 13_000,
}
CHURNED_USAGE = {f"churned_{index}": 21_000 + index for index in range(3)}
USAGE_BY_PERIOD = {
    "2026-08": STABLE_USAGE | CHURNED_USAGE | {"halved": 80_000},
    # `joined` signs up on September 29, and uses 1,000 cents a day.
    "2026-09": STABLE_USAGE | CHURNED_USAGE | {"halved": 80_000, "joined": 2000},
    # `churned_0` has a partial last month of one day.
    "2026-10": STABLE_USAGE | {"churned_0": 700, "halved": 40_000, "joined": 31_000},
    "2026-11": STABLE_USAGE | {"halved": 40_000, "joined": 30_000},
}


def load_month(environment, period, usage):
    """Insert `usage`, and renew each payer's subscription between the month's end and its run."""
    environment.clock.now = Period.parse(period).end + timedelta(hours=1)
    payer_ids = {
        customer_id: PAYER_OVERRIDES.get(customer_id, f"cus_{customer_id}") for customer_id in usage
    }
    for customer_id, cents in usage.items():
        environment.execute_sql(
            "INSERT INTO usage_events_daily VALUES (%s, %s, %s, %s)",
            *(customer_id, payer_ids[customer_id], period, cents),
        )
    for payer_id in sorted(set(payer_ids.values())):
        environment.stripe.add_subscription_charge(payer_id, SUBSCRIPTION_CENTS)
    environment.clock.advance(hours=1)


def test_ordinary_months_require_no_operator_action_after_the_first_approval(environment):
    environment.cache_app()
    first_period = min(USAGE_BY_PERIOD)
    environment.approve_budget(sum(USAGE_BY_PERIOD[first_period].values()), first_period)

    for period, usage in USAGE_BY_PERIOD.items():
        load_month(environment, period, usage)
        result = environment.run_billing(period)

        assert result.cause is None, f"{period}: {result.reason}"
        assert environment.get_paid_amounts(period) == usage
        if period != first_period:
            assert result.warnings == []
        reconciliation = environment.run_command("reconcile", period=period)
        assert (reconciliation["differences"], reconciliation["warnings"]) == ([], [])
        assert environment.run_command("status")["waiting"] == []

    outbox = Outbox()
    with environment.open_app() as app:
        execute_sweep(app.billing, Invocation(app.billing, outbox, 900), timedelta(days=3))
    assert [notice.kind for notice in outbox.notices] == ["complete"] * len(USAGE_BY_PERIOD)
