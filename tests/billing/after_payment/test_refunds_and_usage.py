"""`refund` does not read the usage, and a decrease in usage is still repaid only once."""

import pytest

from tests.billing.after_payment.bills import bill_december_usage, create_billed_customers
from tests.books import issue_refund, list_refunded_amounts
from tests.environment import PERIOD


def is_reconciled(environment):
    return environment.run_command("reconcile", period=PERIOD)["is_clean"]


@pytest.mark.parametrize("bad_usage_cents", [7500, 4000])
def test_a_refund_during_a_bad_load_leaves_no_drift_after_the_fix(environment, bad_usage_cents):
    create_billed_customers(environment, "charge")
    environment.restate_usage("a", bad_usage_cents)
    issue_refund(environment, "a", 2500)
    environment.restate_usage("a", 10_000)
    assert is_reconciled(environment)
    assert environment.adjust_from_drift()["adjustments"] == []
    assert (list_refunded_amounts(environment), bill_december_usage(environment)) == (
        [2500],
        10_000,
    )


def test_a_refund_settles_the_decrease_when_the_payer_has_changed_too(environment):
    create_billed_customers(environment, "charge")
    environment.restate_usage("a", 7500)
    issue_refund(environment, "a", 2500)
    environment.execute_sql(
        "UPDATE usage_events_daily SET stripe_customer_id = 'cus_new' WHERE customer_id = 'a'"
    )
    differences = environment.run_command("reconcile", period=PERIOD)["differences"]
    assert [each["kind"] for each in differences if not each["explained"]] == ["payer_changed"]
    assert environment.adjust_from_drift()["adjustments"] == []


def test_a_refund_succeeds_when_the_usage_file_is_missing(environment, tmp_path):
    create_billed_customers(environment, "charge")
    environment.env["BILLONCE_USAGE"] = str(tmp_path / "archived.csv")
    issue_refund(environment, "a", 2500)
    assert list_refunded_amounts(environment) == [2500]


@pytest.mark.parametrize("usage_cents", [7000, 7500, 8000])
def test_a_refunded_decrease_is_never_credited_and_is_reported_unless_equal(
    environment, usage_cents
):
    create_billed_customers(environment, "charge")
    issue_refund(environment, "a", 2500)
    environment.restate_usage("a", usage_cents)
    environment.run_billing()
    result = environment.run_command("reconcile", period=PERIOD)
    assert result["is_clean"] is (usage_cents == 7500)
    assert "--from-drift" not in str(result["differences"])
    assert ("drift" in str(environment.run_command("status")["waiting"])) is (usage_cents != 7500)
    assert (environment.adjust_from_drift()["adjustments"], bill_december_usage(environment)) == (
        [],
        10_000,
    )


def test_a_stored_refund_with_drift_cents_is_counted_once(environment):
    create_billed_customers(environment, "charge")
    environment.execute_sql(
        "INSERT INTO billonce.refunds VALUES"
        " ('old', %s, 'a', 'made', 2500, 2500, 0, 2500, NULL, 'Restated', now(), 'ann', now())",
        PERIOD,
    )
    environment.restate_usage("a", 7500)
    assert is_reconciled(environment)
    environment.restate_usage("a", 5000)
    assert not is_reconciled(environment)
