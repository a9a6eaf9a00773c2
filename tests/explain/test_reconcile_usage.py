"""Differences between the source and the ledger."""

from tests.environment import PERIOD
from tests.explain.seed_data import summarize_differences


def adjust_from_drift(environment):
    fingerprint = environment.run_command("adjust_from_drift", period=PERIOD)["fingerprint"]
    environment.run_command(
        "adjust_from_drift", period=PERIOD, fingerprint=fingerprint, reason="Restated"
    )


def test_drift_counts_both_ways_until_it_is_adjusted(billed, reconcile):
    billed.restate_usage("ann", 5900)
    billed.restate_usage("bob", 6000)
    billed.execute_sql("DELETE FROM usage_events_daily WHERE customer_id = 'cy'")
    result = reconcile()
    assert summarize_differences(result) == [
        ("drift", "ann", 1000),
        ("drift", "bob", 1000),
        ("drift", "cy", 12000),
    ]
    assert result["unexplained"] == {"usd": 14000}

    adjust_from_drift(billed)
    # A missing row may be a fault. A row that says zero is a restatement.
    assert summarize_differences(reconcile()) == [("drift", "cy", 12000)]
    billed.add_usage({"cy": 0})
    adjust_from_drift(billed)
    assert reconcile()["is_clean"]

    billed.restate_usage("ann", 4900)
    assert summarize_differences(reconcile()) == [("drift", "ann", 1000)]


def test_a_late_row_is_cleared_by_a_run(billed, reconcile):
    billed.add_usage({"late": 600, "idle": 0})
    result = reconcile()
    assert summarize_differences(result) == [("late_usage", "late", 600)]
    assert result["differences"][0]["commands"] == [f"billonce run --period {PERIOD}"]
    billed.run_billing()
    assert reconcile()["is_clean"]


def test_a_late_row_in_a_closed_period_is_cleared_by_an_adjustment(billed, reconcile):
    billed.run_command("close", period=PERIOD, reason="Month end")
    billed.add_usage({"late": 600})
    result = reconcile()
    assert summarize_differences(result) == [("late_usage", "late", 600)]
    assert "--from-drift" in result["differences"][0]["commands"][0]
    adjust_from_drift(billed)
    assert reconcile()["is_clean"]


def test_a_late_row_with_no_readable_amount_is_not_clean(billed, reconcile):
    billed.add_usage({"late": 19.99})
    result = reconcile()
    assert summarize_differences(result) == [("late_usage", "late", None)]
    assert not result["is_clean"]
    assert "an unknown amount unexplained" in result["summary"]


def test_a_change_of_currency_counts_in_each(billed, reconcile):
    billed.execute_sql("UPDATE usage_events_daily SET currency = 'jpy' WHERE customer_id = 'ann'")
    assert reconcile()["unexplained"] == {"jpy": 4900, "usd": 4900}


def test_an_unpaid_record_that_the_source_has_left_behind(environment, reconcile):
    environment.stripe.add_customer("cus_ann", "insufficient_funds")
    environment.add_approved_usage({"ann": 4900})
    environment.run_billing()
    environment.restate_usage("ann", 4000)
    assert summarize_differences(reconcile()) == [("drift", "ann", 900)]
    environment.run_billing()
    assert reconcile()["is_clean"]


def test_a_source_that_has_dropped_the_month_is_a_warning(billed, reconcile):
    billed.execute_sql("TRUNCATE usage_events_daily")
    result = reconcile()
    assert (result["is_clean"], result["usage_compared"]) == (True, False)
    assert "usage was not compared" in result["warnings"][0]
