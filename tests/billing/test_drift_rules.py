"""`adjust --from-drift` is as careful as a run, and repays an overcharge once."""

import shlex

import pytest

from billonce.model.errors import Refused
from tests.explain.seed_data import summarize_differences

OCTOBER = "2026-10"
USAGE = {"a": 49_000, "b": 9_000_000}


@pytest.fixture
def paid(environment):
    environment.add_approved_usage(USAGE, OCTOBER)
    environment.run_billing(OCTOBER)


def reconcile_october(environment):
    return environment.run_command("reconcile", period=OCTOBER)


def refund_october_charge(environment, cents):
    environment.stripe.refund(environment.read_record("a", OCTOBER).charge_id, cents)


def collect_next_payment(environment):
    environment.add_approved_usage(USAGE)
    environment.run_billing()
    return environment.get_paid_amounts()["a"]


@pytest.mark.parametrize("lookups", [0, 500])
def test_an_overcharge_that_was_refunded_is_not_credited(environment, paid, monkeypatch, lookups):
    monkeypatch.setattr("billonce.billing.repayments._MAX_LOOKUPS", lookups)
    refund_october_charge(environment, 20_000)
    environment.restate_usage("a", 29_000, OCTOBER)
    environment.restate_usage("b", 8_999_000, OCTOBER)
    advised = {
        (d["customer_id"], d["commands"][0].split()[1])
        for d in reconcile_october(environment)["differences"]
    }
    assert advised == {("a", "accept"), ("b", "adjust")}
    result = environment.adjust_from_drift(OCTOBER)
    assert (result["totals"], result["skipped_count"]) == ({"usd": -1000}, 1)
    assert collect_next_payment(environment) == 49_000


def test_a_refund_between_the_question_and_the_answer_stops_the_credit(environment, paid):
    environment.restate_usage("a", 29_000, OCTOBER)
    fingerprint = environment.run_action("adjust_from_drift", period=OCTOBER)["fingerprint"]
    refund_october_charge(environment, 20_000)
    with pytest.raises(Refused, match="changed"):
        environment.run_action("adjust_from_drift", period=OCTOBER, fingerprint=fingerprint)
    assert collect_next_payment(environment) == 49_000


@pytest.mark.parametrize("month_is_dropped", [False, True])
def test_a_refund_after_a_credit_is_reported_until_it_is_taken_back(
    environment, paid, month_is_dropped
):
    environment.restate_usage("a", 29_000, OCTOBER)
    environment.adjust_from_drift(OCTOBER)
    refund_october_charge(environment, 20_000)
    if month_is_dropped:
        environment.execute_sql("DELETE FROM usage_events_daily")
    reconcile_october(environment)
    environment.run_action("accept", period=OCTOBER, kind="refund")
    result = reconcile_october(environment)
    assert summarize_differences(result) == [("repaid_twice", "a", 20_000)]
    words = shlex.split(result["differences"][0]["commands"][0])
    cents = int(words[words.index("--amount") + 1])
    environment.run_action("adjust", period=OCTOBER, customer_id="a", amount_cents=cents)
    assert reconcile_october(environment)["is_clean"]
    assert collect_next_payment(environment) == 49_000


def test_a_refund_and_a_credit_that_share_an_overcharge_repay_it_once(environment, paid):
    environment.restate_usage("a", 29_000, OCTOBER)
    refund_october_charge(environment, 5_000)
    environment.run_action("adjust", period=OCTOBER, customer_id="a", amount_cents=-15_000)
    assert [kind for kind, _, _ in summarize_differences(reconcile_october(environment))] == [
        "drift",
        "refund",
    ]


def test_a_disputed_payment_is_not_credited(environment, paid):
    environment.stripe.dispute(environment.read_record("a", OCTOBER).charge_id)
    environment.restate_usage("a", 29_000, OCTOBER)
    assert environment.adjust_from_drift(OCTOBER)["count"] == 0
    assert collect_next_payment(environment) == 49_000


def test_a_refund_does_not_stop_a_debit(environment, paid):
    refund_october_charge(environment, 100)
    environment.restate_usage("a", 50_000, OCTOBER)
    environment.adjust_from_drift(OCTOBER)
    assert collect_next_payment(environment) == 50_000


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE usage_events_daily SET amount_cents = 4900000",
        "UPDATE usage_events_daily SET amount_cents = 50000, stripe_customer_id = 'cus_new'",
        "UPDATE usage_events_daily SET currency = 'jpy'",
        "DELETE FROM usage_events_daily",
    ],
)
def test_what_would_hold_a_bill_is_not_adjusted(environment, paid, change):
    environment.execute_sql(f"{change} WHERE customer_id = 'a'")
    result = environment.adjust_from_drift(OCTOBER)
    assert (result["count"], result["skipped_count"]) == (0, 1)
    assert not reconcile_october(environment)["is_clean"]
    assert collect_next_payment(environment) == 49_000


def test_two_paid_customers_who_are_merged_are_not_charged_again(environment):
    environment.add_approved_usage({"a": 2000, "merged": 3000, "b": 9_000_000}, OCTOBER)
    environment.run_billing(OCTOBER)
    environment.restate_usage("a", 5000, OCTOBER)
    environment.execute_sql("DELETE FROM usage_events_daily WHERE customer_id = 'merged'")
    result = environment.adjust_from_drift(OCTOBER)
    assert [each["customer_id"] for each in result["skipped"]] == ["a", "merged"]
    environment.add_approved_usage({"a": 5000, "b": 9_000_000})
    environment.run_billing()
    assert (
        environment.list_payment_amounts("cus_a"),
        environment.list_payment_amounts("cus_merged"),
    ) == (
        [2000, 5000],
        [3000],
    )


def test_nothing_is_adjusted_during_an_incident(environment, paid):
    environment.restate_usage("a", 98_000, OCTOBER)
    fingerprint = environment.run_action("adjust_from_drift", period=OCTOBER)["fingerprint"]
    alert = environment.montecarlo.open_alert(title="Volume anomaly")
    with pytest.raises(Refused, match="open incident"):
        environment.run_action("adjust_from_drift", period=OCTOBER, fingerprint=fingerprint)
    environment.restate_usage("a", 49_000, OCTOBER)
    environment.montecarlo.resolve_alert(alert)
    assert environment.adjust_from_drift(OCTOBER)["count"] == 0
    assert collect_next_payment(environment) == 49_000


def test_nothing_is_adjusted_while_the_usage_is_not_ready(environment, paid):
    environment.restate_usage("a", 98_000, OCTOBER)
    environment.env["BILLONCE_READINESS_QUERY"] = "SELECT false"
    with pytest.raises(Refused, match="Nothing was adjusted"):
        environment.adjust_from_drift(OCTOBER)


def test_an_adjustment_whose_drift_has_gone_is_reported_and_reversed(environment, paid):
    environment.restate_usage("a", 98_000, OCTOBER)
    environment.adjust_from_drift(OCTOBER)
    environment.restate_usage("a", 49_000, OCTOBER)
    result = reconcile_october(environment)
    assert summarize_differences(result) == [("drift", "a", 49_000)]
    assert "its adjustment is wrong" in result["differences"][0]["advice"]
    assert "unexplained" in [item["kind"] for item in environment.run_command("status")["waiting"]]
    environment.adjust_from_drift(OCTOBER)
    assert reconcile_october(environment)["is_clean"]
    assert collect_next_payment(environment) == 49_000


def test_drift_that_was_accepted_is_not_adjusted(environment, paid):
    environment.restate_usage("a", 29_000, OCTOBER)
    reconcile_october(environment)
    environment.run_action("accept", period=OCTOBER, kind="drift")
    assert environment.adjust_from_drift(OCTOBER)["count"] == 0
    assert collect_next_payment(environment) == 49_000


@pytest.mark.parametrize("cents", [-20_000, 20_000])
def test_a_change_that_was_adjusted_by_hand_is_not_adjusted_again(environment, paid, cents):
    environment.run_action("adjust", period=OCTOBER, customer_id="a", amount_cents=cents)
    environment.restate_usage("a", 49_000 + cents, OCTOBER)
    [difference] = reconcile_october(environment)["differences"]
    assert difference["commands"][0].startswith("billonce accept")
    assert environment.adjust_from_drift(OCTOBER)["skipped_count"] == 1
    assert collect_next_payment(environment) == 49_000 + cents


def test_a_credit_by_hand_does_not_stop_a_debit(environment, paid):
    environment.run_action("adjust", period=OCTOBER, customer_id="a", amount_cents=-500)
    environment.restate_usage("a", 50_000, OCTOBER)
    environment.adjust_from_drift(OCTOBER)
    assert collect_next_payment(environment) == 49_500


@pytest.mark.parametrize(("way_out", "net"), [("zero", 1), ("accept", 3001)])
def test_a_debit_that_may_be_for_missing_paid_usage_waits_for_a_person(environment, way_out, net):
    environment.add_approved_usage({"a": 2000, "merged": 3000, "b": 9_000_000}, OCTOBER)
    environment.run_billing(OCTOBER)
    environment.restate_usage("a", 5001, OCTOBER)
    environment.execute_sql("DELETE FROM usage_events_daily WHERE customer_id = 'merged'")
    assert environment.adjust_from_drift(OCTOBER)["count"] == 0
    if way_out == "zero":
        environment.add_usage({"merged": 0}, OCTOBER)
    else:
        [gone] = (
            d["id"]
            for d in reconcile_october(environment)["differences"]
            if d["customer_id"] == "merged"
        )
        environment.run_action("accept", period=OCTOBER, difference=gone)
    assert environment.adjust_from_drift(OCTOBER)["totals"] == {"usd": net}
