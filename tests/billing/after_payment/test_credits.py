"""Which credit a refund uses up, among debits, other refunds and other months."""

import pytest

from billonce.model.errors import Refused
from tests.billing.after_payment.bills import DECEMBER, bill_december_usage, create_billed_customers
from tests.books import issue_refund, list_follow_ups, list_refunded_amounts, sweep_for_notices
from tests.environment import PERIOD
from tests.invoicing import add_bill, approve_and_run

JANUARY = "2027-01"


@pytest.fixture
def debited(environment):
    create_billed_customers(environment, "charge")
    environment.restate_usage("a", 10_500)
    environment.adjust_from_drift()
    return environment


def create_credit(environment, how="by hand"):
    if how == "by hand":
        environment.run_action("adjust", customer_id="a", amount_cents=-500)
    else:
        environment.restate_usage("a", 10_000)
        environment.adjust_from_drift()


def collect_january_payments(environment, customers="ab"):
    environment.clock.advance(days=31)
    for name in customers:
        add_bill(environment, name, 10_000, "charge", period=JANUARY)
    approve_and_run(environment, JANUARY)
    return environment.get_paid_amounts(JANUARY)


def list_unexplained_kinds(environment):
    found = environment.run_command("reconcile", period=PERIOD)["differences"]
    return [each["kind"] for each in found if not each["explained"]]


@pytest.mark.parametrize("how", ["by hand", "from drift"])
def test_a_refund_uses_up_a_credit_that_follows_a_collected_debit(debited, how):
    assert bill_december_usage(debited) == 10_500
    create_credit(debited, how)
    assert issue_refund(debited, "a", 500)["settles_cents"] == 500
    assert (list_refunded_amounts(debited), collect_january_payments(debited)["a"]) == (
        [500],
        10_000,
    )
    assert list_unexplained_kinds(debited) == []


@pytest.mark.parametrize("how", ["by hand", "from drift"])
def test_a_credit_that_a_bill_took_needs_again_and_is_then_reported(debited, how):
    bill_december_usage(debited)
    create_credit(debited, how)
    assert collect_january_payments(debited)["a"] == 9500
    with pytest.raises(Refused, match="repay it twice"):
        issue_refund(debited, "a", 500)
    assert list_refunded_amounts(debited) == []
    issue_refund(debited, "a", 500, again=True)
    assert list_unexplained_kinds(debited) == ["repaid_twice"]
    debited.run_action("adjust", customer_id="a", amount_cents=500)
    assert list_unexplained_kinds(debited) == []


def test_a_credit_that_a_waiting_debit_offsets_needs_again_and_is_not_used_up(debited):
    create_credit(debited)
    with pytest.raises(Refused, match="a debit offsets it"):
        issue_refund(debited, "a", 500)
    assert issue_refund(debited, "a", 500, again=True)["settles_cents"] == 0
    assert bill_december_usage(debited) == 10_000


def test_a_credit_that_follows_a_collected_debit_is_told_if_the_customer_leaves(debited):
    bill_december_usage(debited)
    create_credit(debited)
    debited.approve_budget(10_000, JANUARY)
    collect_january_payments(debited, "b")
    sweep_for_notices(debited)
    assert list_follow_ups(debited) == [("credit_left", "a", 500)]


def test_a_refund_of_part_of_a_credit_leaves_the_rest_and_is_no_difference(environment):
    create_billed_customers(environment, "charge")
    create_credit(environment)
    issue_refund(environment, "a", 200)
    assert (bill_december_usage(environment), list_unexplained_kinds(environment)) == (9700, [])


def test_a_refund_does_not_use_up_another_months_credit(environment):
    create_billed_customers(environment, "charge")
    create_credit(environment)
    bill_december_usage(environment)
    environment.run_action("adjust", period=DECEMBER, customer_id="a", amount_cents=-500)
    with pytest.raises(Refused, match="already taken"):
        issue_refund(environment, "a", 500)
    issue_refund(environment, "a", 500, again=True)
    assert collect_january_payments(environment)["a"] == 9500


def test_the_drift_of_a_refund_that_failed_is_no_credit(environment):
    create_billed_customers(environment, "charge")
    environment.restate_usage("a", 8000)
    issue_refund(environment, "a", 2000)
    environment.stripe.fail_refund(environment.stripe.list_refunds()[0].id)
    sweep_for_notices(environment)
    assert [each["amount_cents"] for each in environment.adjust_from_drift()["adjustments"]] == [
        -2000
    ]
