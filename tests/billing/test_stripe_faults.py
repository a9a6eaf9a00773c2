"""Every way in which a request can end, and what it means for the money."""

import pytest

from billonce.billing.run import run
from billonce.model.period import Period
from billonce.model.result import Cause
from billonce_sandbox.stripe import FAULT_KINDS, Fault


@pytest.mark.parametrize("kind", FAULT_KINDS)
def test_a_fault_on_any_call_costs_nobody_a_payment(environment, kind):
    operations = ["customer.retrieve", "intent.create", "intent.confirm"]
    owed = environment.add_approved_usage(
        dict.fromkeys(["well", *(name.replace(".", "") for name in operations)], 4900)
    )
    for operation in operations:
        environment.stripe.inject_fault(Fault(kind, operation, f"cus_{operation.replace('.', '')}"))
    environment.run_billing()
    assert "well" in environment.get_paid_amounts()
    assert sum(request.fault == kind for request in environment.stripe.requests) == 3

    assert environment.run_billing().status == "complete"
    environment.clock.advance(days=2)
    environment.run_billing()
    assert environment.get_paid_amounts() == owed


def test_a_confirm_that_is_unanswered_and_then_conflicts_is_unknown_and_then_paid(environment):
    environment.add_approved_usage({"a": 4900})
    environment.stripe.inject_fault(Fault("lost_reply"))
    environment.stripe.inject_fault(Fault("conflict", times=None))
    environment.stripe.inject_fault(Fault("unavailable", "intent.retrieve", times=None))
    assert environment.run_billing().cause is Cause.UNKNOWN_OUTCOMES
    assert [request.status for request in environment.list_requests("intent.confirm")[1:]] == [
        409
    ] * 3
    assert environment.read_record("a").state == "confirming"

    environment.stripe.clear_faults()
    assert environment.run_billing().totals.counts == {"paid": 1}
    assert environment.get_paid_amounts() == {"a": 4900}
    states = environment.execute_sql(
        "SELECT to_state FROM billonce.audit_log WHERE action = 'record' ORDER BY id"
    )
    assert [row.to_state for row in states] == ["prepared", "confirming", "paid"]


def test_a_payment_is_settled_while_the_gate_is_shut(environment):
    environment.add_approved_usage({"a": 4900})
    environment.stripe.inject_fault(Fault("stored_500_late_effect", seconds=3600))
    assert environment.run_billing().cause is Cause.UNKNOWN_OUTCOMES
    environment.montecarlo.open_alert()
    environment.run_billing()
    assert (environment.read_record("a").state, environment.get_paid_amounts()) == ("prepared", {})

    environment.clock.advance(hours=2)
    result = environment.run_billing()
    assert (result.cause, result.totals.counts) == (Cause.INCIDENT, {"paid": 1})


def test_a_failed_ledger_write_and_three_reruns_give_one_recorded_payment(environment):
    environment.add_approved_usage({"a": 4900})
    environment.execute_sql(
        "ALTER TABLE billonce.billing_records ADD CONSTRAINT broken CHECK (state <> 'paid')"
    )
    for _ in range(3):
        with pytest.raises(Exception, match="broken"):
            environment.run_billing()
    environment.execute_sql("ALTER TABLE billonce.billing_records DROP CONSTRAINT broken")
    assert environment.run_billing().status == "complete"
    [payment] = environment.stripe.payments()
    assert environment.read_record("a").charge_id == payment.id


def test_a_rate_far_above_the_limit_loses_nobody(environment):
    owed = environment.add_approved_usage(80)
    environment.stripe.rate_limit = 15
    environment.env["BILLONCE_RATE"] = "100"
    with environment.open_app() as app:
        result = run(app.billing, Period(2026, 11))
    assert result.status == "complete"
    assert environment.get_paid_amounts() == owed


def test_a_customer_who_is_refused_on_every_sending_gets_another_round(environment):
    environment.add_approved_usage({"a": 4900})
    environment.stripe.inject_fault(Fault("rate_limited", times=12))
    assert environment.run_billing().status == "complete"
    assert environment.get_paid_amounts() == {"a": 4900}


def test_an_outage_halts_the_run_before_it_has_tried_everyone(environment):
    owed = environment.add_approved_usage(120)
    environment.stripe.inject_fault(Fault("unavailable", "customer.retrieve", times=None))
    assert environment.run_billing().cause is Cause.STRIPE_UNAVAILABLE
    assert (
        len({request.object_id for request in environment.list_requests("customer.retrieve")}) < 120
    )
    environment.stripe.clear_faults()
    assert environment.run_sweep()[0].status == "complete"
    assert environment.get_paid_amounts() == owed


def test_a_key_that_expires_in_mid_run_is_replaced(environment):
    owed = environment.add_approved_usage(30)

    def expire_key(request):
        if request.customer == "cus_c0010" and request.operation == "intent.create":
            environment.clock.advance(hours=2)

    environment.stripe.after_request = expire_key
    assert environment.run_billing().status == "complete"
    assert environment.get_paid_amounts() == owed
    assert len(environment.execute_sql("SELECT * FROM billonce_vault.keys")) == 2


def test_a_vault_that_is_down_gives_no_payment_and_a_clear_reason(environment):
    environment.add_approved_usage(3)
    environment.execute_sql("ALTER TABLE billonce_vault.keys RENAME TO gone")
    result = environment.run_billing()
    assert (result.status, result.cause) == ("halted", Cause.VAULT_UNAVAILABLE)
    assert "vault" in result.reason
    assert environment.stripe.requests == []


def test_the_spend_cap_halts_the_run_and_declines_nobody(environment):
    environment.add_approved_usage(20)

    def reduce_budget(request):
        environment.stripe.before_request = None
        environment.approve_budget(5 * 4900)

    environment.stripe.before_request = reduce_budget
    result = environment.run_billing()
    assert (result.status, result.cause) == ("halted", Cause.SPEND_CAP)
    assert len(environment.get_paid_amounts()) == 5
    assert set(result.totals.counts) <= {"paid", "planned", "prepared"}

    environment.approve_budget(20 * 4900)
    assert environment.run_billing().totals.counts == {"paid": 20}


def test_a_wrong_stripe_key_halts_the_run(environment):
    environment.add_approved_usage(3)
    environment.env["STRIPE_SECRET_KEY"] = "sk_test_mistyped"
    result = environment.run_billing()
    assert result.cause is Cause.KEY_REJECTED
    assert "mistyped" not in result.reason


def test_an_amount_that_stripe_finds_too_small_is_carried(environment):
    environment.stripe.minimums["usd"] = 80
    environment.add_approved_usage({"a": 60, "b": 4900})
    assert environment.run_billing().totals.counts == {"paid": 1, "carried": 1}
    assert environment.run_billing().totals.counts == {"paid": 1, "carried": 1}
    assert len(environment.list_requests("intent.create", "a")) == 1


def test_a_method_that_stripe_will_not_take_fails_its_customer_alone(environment):
    environment.stripe.add_customer("cus_other")
    method = environment.stripe.add_customer("cus_a")
    environment.stripe._account.methods[method].customer = "cus_other"
    environment.add_approved_usage({"a": 4900, "b": 4900})
    assert environment.run_billing().totals.counts == {"paid": 1, "failed": 1}
    assert environment.run_sweep() == []


def test_a_key_for_another_account_gives_a_warning(environment):
    environment.stripe.accept_any_customer = False
    environment.add_approved_usage(3)
    assert "Check the Stripe key" in environment.run_billing().warnings[0]
