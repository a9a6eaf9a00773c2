"""Which changes of a customer's usage between months hold the bill."""

import pytest

OTHER = {"b": 9_000_000}


def bill_months(environment, amounts, currency="usd"):
    """Bill `a` for consecutive months that end with 2026-11, and return its last record."""
    for month, cents in enumerate(amounts, start=12 - len(amounts)):
        period = f"2026-{month:02d}"
        environment.add_approved_usage(({"a": cents} if cents else {}) | OTHER, period, currency)
        environment.run_billing(period)
    return environment.read_record("a")


@pytest.mark.parametrize(
    ("amounts", "state", "reason"),
    [
        ([82_500, 825], "held", "drop"),
        ([82_500, 41_250], "paid", None),
        ([82_500, 2700], "paid", None),
        # A customer who joined on the last day of October.
        ([None, 1000, 31_000], "paid", None),
        ([None, 1000, 100_000], "held", "jump"),
        ([1000, 1000, 31_000], "held", "jump"),
    ],
)
def test_only_a_ratio_that_no_partial_month_explains_is_held(environment, amounts, state, reason):
    record = bill_months(environment, amounts)
    assert (record.state, record.reason) == (state, reason)
    assert ("a" in environment.get_paid_amounts()) == (state == "paid")


def test_a_released_drop_is_billed(environment):
    bill_months(environment, [82_500, 825])
    environment.run_action("release", hold="drop")
    environment.run_billing()
    assert environment.get_paid_amounts()["a"] == 825


def test_the_jump_floor_is_about_the_same_value_in_rupees(environment):
    assert bill_months(environment, [2000, 15_000], "inr").state == "paid"


def test_a_repeated_release_does_not_release_a_later_hold(environment):
    bill_months(environment, [82_500, 825])
    assert environment.run_action("release", customer_id="a")["released"] == 1
    environment.restate_usage("a", 826)
    environment.run_billing()
    assert environment.run_action("release", customer_id="a")["released"] == 0
    assert environment.run_action("release", hold="drop")["released"] == 0
    environment.run_billing()
    assert "a" not in environment.get_paid_amounts()
    environment.run_action("release", customer_id="a", again=True)
    environment.run_billing()
    assert environment.get_paid_amounts()["a"] == 826
    assert environment.run_action("release", customer_id="a")["released"] == 0
