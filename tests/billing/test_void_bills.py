"""A void settles a fixed amount, and commits with its audit row."""

import psycopg2
import pytest

from billonce.model.errors import BillonceError
from tests.invoicing import list_differences

OTHER = {"b": 900_000}


@pytest.fixture(autouse=True)
def declined(environment):
    environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.add_approved_usage({"a": 13_000} | OTHER)
    environment.run_billing()


@pytest.mark.parametrize("paid_elsewhere", [True, False])
def test_a_rise_after_a_void_is_drift(environment, paid_elsewhere):
    environment.run_action("void", customer_id="a", paid_elsewhere=paid_elsewhere)
    assert list_differences(environment) == []
    environment.restate_usage("a", 20_500)
    assert list_differences(environment) == [("drift", "a")]
    assert environment.adjust_from_drift()["totals"] == {"usd": 7500}
    assert list_differences(environment) == []


@pytest.mark.parametrize(("paid_elsewhere", "totals"), [(True, {"usd": -3000}), (False, {})])
def test_a_fall_is_credited_only_if_the_bill_was_paid(environment, paid_elsewhere, totals):
    environment.run_action("void", customer_id="a", paid_elsewhere=paid_elsewhere)
    environment.restate_usage("a", 10_000)
    assert list_differences(environment) == [("drift", "a")]
    assert environment.adjust_from_drift()["totals"] == totals


def test_a_new_payer_after_a_void_is_a_difference(environment):
    environment.run_action("void", customer_id="a", paid_elsewhere=True)
    environment.execute_sql(
        "UPDATE usage_events_daily SET stripe_customer_id = 'cus_z' WHERE customer_id = 'a'"
    )
    assert list_differences(environment) == [("payer_changed", "a")]


def test_a_bill_voided_with_no_amount_is_reported_once_it_has_one_and_not_billed(environment):
    environment.add_usage({"c": 19.5})
    environment.run_billing()
    environment.run_action("void", customer_id="c", paid_elsewhere=True)
    assert list_differences(environment) == []
    environment.restate_usage("c", 1950)
    assert list_differences(environment) == [("drift", "c")]
    assert environment.adjust_from_drift()["count"] == 0


def test_a_repeated_void_succeeds_and_is_audited_once(environment):
    results = [environment.run_action("void", customer_id="a") for _ in range(2)]
    assert [result["amount_cents"] for result in results] == [13_000, 13_000]
    assert (
        len(environment.execute_sql("SELECT 1 FROM billonce.audit_log WHERE action = 'void'")) == 1
    )


def test_a_void_is_rolled_back_if_its_audit_row_fails(environment):
    environment.execute_sql("ALTER TABLE billonce.audit_log ADD CHECK (action <> 'void')")
    with pytest.raises((BillonceError, psycopg2.Error)):
        environment.run_action("void", customer_id="a")
    assert environment.read_record("a").state == "declined"
