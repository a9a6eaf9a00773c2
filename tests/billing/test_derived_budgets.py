"""Months that nobody approves: when they are billed, and when a person is asked."""

from datetime import timedelta

import pytest

from billonce.model.period import Period
from tests.vault.test_keybrake import use_keybrake  # noqa: F401

FIRST = Period(2026, 11)


@pytest.fixture(params=["built_in", "keybrake"], autouse=True)
def either_vault(request, environment):
    if request.param == "keybrake":
        request.getfixturevalue("use_keybrake")(environment.stripe)


def bill_period(environment, period, amounts):
    environment.clock.now = period.end + timedelta(hours=2)
    environment.add_usage(amounts, str(period))
    return environment.run_billing(str(period)).status


@pytest.mark.parametrize(("percent", "months_billed"), [(None, 8), ("130", 3)])
def test_steady_growth_is_billed_until_it_passes_the_growth_limit(
    environment, percent, months_billed
):
    if percent:
        environment.env["BILLONCE_GROWTH_LIMIT_PERCENT"] = percent
    period, cents = FIRST, 100_000
    environment.approve_budget(cents)
    for _ in range(months_billed):
        assert bill_period(environment, period, {"a": cents}) == "complete"
        assert environment.get_paid_amounts(str(period)) == {"a": cents}
        period, cents = period.next, cents * 109 // 100 + 900
    assert bill_period(environment, period, {"a": cents}) == "needs_approval"
    assert environment.get_paid_amounts(str(period)) == {}

    environment.approve_budget(cents, str(period))
    environment.run_billing(str(period))
    assert bill_period(environment, period.next, {"a": cents + 5000}) == "complete"
    assert environment.get_paid_amounts(str(period.next)) == {"a": cents + 5000}


def test_flat_usage_with_a_tenth_declined_asks_nobody(environment):
    environment.stripe.add_customer("cus_broke", "insufficient_funds")
    period = Period(2026, 12)
    environment.approve_budget(100_000, str(period))
    for _ in range(4):
        assert bill_period(environment, period, {"a": 90_000, "broke": 10_000}) == "complete"
        assert environment.get_paid_amounts(str(period)) == {"a": 90_000}
        # A write-off cancels the intent, and the bill still counts.
        environment.run_action("close", period=str(period), write_off=True)
        period = period.next


def test_a_bill_that_was_attempted_at_two_amounts_counts_once(environment):
    environment.stripe.add_customer("cus_broke", "insufficient_funds")
    environment.approve_budget(100_000, "2026-12")
    bill_period(environment, Period(2026, 12), {"a": 60_000, "broke": 40_000})
    environment.restate_usage("broke", 30_000, "2026-12")
    environment.clock.advance(days=10)
    environment.run_billing("2026-12")
    assert len(environment.list_requests("intent.create", "broke")) == 2
    assert bill_period(environment, Period(2027, 1), {"a": 100_000}) == "needs_approval"
    with environment.open_app() as app:
        assert app.budgets.get_budgets(Period(2027, 1))["usd"].expected_cents == 90_000
