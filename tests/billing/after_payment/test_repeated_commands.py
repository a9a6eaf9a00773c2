"""A repeated operator command succeeds, and has no second effect."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

from billonce.ledger.controls import Controls
from tests.billing.after_payment.bills import DECEMBER, bill_december_usage, create_billed_customers
from tests.books import read_bill_figures, record_receipt
from tests.environment import PERIOD

CREDIT = {"customer_id": "a", "amount_cents": -500, "reason": "Outage"}


def count_audit_rows(environment, action):
    return len(
        environment.execute_sql("SELECT id FROM billonce.audit_log WHERE action = %s", action)
    )


def test_concurrent_adjust_commands_add_one_adjustment(environment):
    create_billed_customers(environment, "charge")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: environment.run_command("adjust", **CREDIT), range(4)))
    assert sorted(each["repeated"] for each in results) == [False, True, True, True]
    environment.run_command("adjust", **CREDIT, again=True)
    assert (bill_december_usage(environment), count_audit_rows(environment, "adjust")) == (9000, 2)


def test_adjust_without_a_period_is_a_repeat_after_a_new_period_has_opened(environment):
    create_billed_customers(environment, "charge")
    environment.clock.advance(days=30)
    environment.run_command("adjust", **CREDIT)
    environment.clock.advance(days=-30)
    assert bill_december_usage(environment) == 9500
    result = environment.run_command("adjust", **CREDIT)
    assert (result["repeated"], result["to_period"]) == (True, DECEMBER)
    assert count_audit_rows(environment, "adjust") == 1
    environment.clock.advance(days=7)
    assert not environment.run_command("adjust", **CREDIT)["repeated"]


def test_a_repeated_retry_makes_no_further_attempt(environment):
    method = environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    for _ in range(3):
        environment.run_command("retry", customer_id="a")
        environment.run_billing()
    assert len(environment.list_requests("intent.confirm")) == 2
    environment.stripe.set_behaviour(method, "ok")
    environment.run_command("retry", customer_id="a", again=True)
    environment.run_billing()
    environment.clock.advance(days=2)
    assert "already paid" in environment.run_command("retry", customer_id="a")["message"]
    assert (environment.get_paid_amounts(), count_audit_rows(environment, "retry")) == (
        {"a": 4900},
        2,
    )


def test_approve_is_audited_once_and_sets_no_budget_without_its_audit_row(environment):
    arguments = {"period": "2027-03", "expected_totals": {"usd": 700}}
    with patch.object(Controls, "audit", side_effect=OSError), pytest.raises(OSError):
        environment.run_command("approve", **arguments)
    assert (
        environment.execute_sql("SELECT 1 FROM billonce_vault.budgets WHERE period = '2027-03'")
        == []
    )
    initial_count = count_audit_rows(environment, "approve")
    assert environment.run_command("approve", **arguments) == environment.run_command(
        "approve", **arguments
    )
    assert count_audit_rows(environment, "approve") == initial_count + 1


def test_a_repeated_accept_does_not_accept_a_newer_difference(environment):
    create_billed_customers(environment, "charge")
    environment.restate_usage("a", 9000)
    [difference] = environment.run_command("reconcile", period=PERIOD)["differences"]
    assert environment.run_action("accept", kind="drift")["accepted"] == 1
    assert environment.run_action("accept", difference=difference["id"])["accepted"] == 0
    environment.restate_usage("b", 9000)
    environment.run_command("reconcile", period=PERIOD)
    assert not environment.run_action("accept", kind="drift")["is_clean"]
    assert environment.run_action("accept", kind="drift", again=True)["is_clean"]


def test_the_undo_of_a_receipt_can_be_repeated(environment):
    create_billed_customers(environment, "external")
    record_receipt(environment, "a", 4000)
    assert [record_receipt(environment, "a", -4000)["recorded"] for _ in range(2)] == [True, False]
    assert read_bill_figures(environment, "a") == {"open": 10_000}
