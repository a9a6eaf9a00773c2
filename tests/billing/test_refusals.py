"""Requests that Stripe refuses: for one customer, for everyone, and for ever."""

import pytest

from billonce.billing.attempts import MAX_ERRORS
from billonce.model.result import Cause
from billonce_sandbox.stripe import Fault

RESTRICTED = "Your account cannot currently make live charges."


def run_sweeps(environment, days, hours_apart=6):
    for _ in range(days * 24 // hours_apart):
        environment.clock.advance(hours=hours_apart)
        environment.run_sweep()


@pytest.mark.parametrize("name", ["a_first", "c0005x", "z_last"])
@pytest.mark.parametrize("method", ["detached", "refused:payment_method_bank_account_blocked"])
def test_a_refusal_of_one_customer_fails_that_customer_after_one_try(environment, name, method):
    environment.stripe.add_customer(f"cus_{name}", method)
    owed = environment.add_usage(10)
    environment.add_usage({name: 4900})
    environment.approve_budget(11 * 4900)
    result = environment.run_billing()
    assert (result.status, result.totals.counts) == ("complete", {"paid": 10, "failed": 1})
    assert environment.get_paid_amounts() == owed

    run_sweeps(environment, 3, hours_apart=24)
    [named] = environment.run_command("status", period="2026-11")["waiting_records"]
    assert named["customer_id"] == name
    assert named["detail"] and "retries" not in named["detail"]
    assert [request.status for request in environment.list_requests("intent.confirm", name)] == [
        400
    ]
    assert len(environment.list_requests("intent.create", name)) == 1


def test_a_refused_customer_is_tried_again_with_a_new_method_or_on_request(environment):
    method = environment.stripe.add_customer("cus_asked", "detached")
    environment.stripe.add_customer("cus_new", "detached")
    owed = environment.add_approved_usage({"asked": 100, "new": 200, "well": 300})
    assert environment.run_billing().totals.counts == {"paid": 1, "failed": 2}
    environment.stripe.set_behaviour(method, "ok")
    environment.stripe.set_method("cus_new")
    run_sweeps(environment, 1, hours_apart=24)
    assert environment.get_paid_amounts() == {"new": 200, "well": 300}
    environment.run_command("retry", customer_id="asked")
    environment.run_sweep()
    assert environment.get_paid_amounts() == owed


@pytest.mark.parametrize("customers", [2, 60])
def test_the_same_refusal_of_everyone_halts_the_run_and_fails_nobody(environment, customers):
    environment.stripe.set_confirm_error(RESTRICTED)
    owed = environment.add_approved_usage(customers)
    result = environment.run_billing()
    assert (result.status, result.cause) == ("halted", Cause.STRIPE_REFUSED)
    assert RESTRICTED in result.reason
    assert len(environment.list_requests("intent.confirm")) <= 14
    assert set(environment.run_sweep()[0].totals.counts) <= {"planned", "prepared"}

    environment.stripe.set_confirm_error(None)
    assert environment.run_billing().status == "complete"
    assert environment.get_paid_amounts() == owed


def test_the_sweep_stops_sending_what_stripe_refuses_for_everyone(environment):
    environment.stripe.set_confirm_error(RESTRICTED)
    environment.add_approved_usage(3)
    environment.run_billing()
    run_sweeps(environment, 6)
    assert len(environment.list_requests("intent.confirm")) == 3 * 9
    environment.clock.advance(days=30)
    assert environment.run_sweep() == []
    assert environment.run_command("status", period="2026-11")["cause"] == "stripe_refused"


@pytest.mark.parametrize("customers", [12, 50])
def test_a_refusal_that_begins_in_mid_run_halts_it(environment, customers):
    environment.env["BILLONCE_WORKERS"] = "1"
    owed = environment.add_approved_usage(customers)

    def restrict_account(request):
        if request.customer == "cus_c0005":
            environment.stripe.set_confirm_error(RESTRICTED)

    environment.stripe.before_request = restrict_account
    result = environment.run_billing()
    assert result.cause is Cause.STRIPE_REFUSED
    run_sweeps(environment, 1, hours_apart=12)
    assert set(environment.run_command("status", period="2026-11")["counts"]) <= {
        "paid",
        "prepared",
        "planned",
    }

    environment.stripe.before_request = lambda request: None
    environment.stripe.set_confirm_error(None)
    assert environment.run_billing().status == "complete"
    assert environment.get_paid_amounts() == owed


def test_refused_customers_who_come_last_fail_once_the_sweep_has_waited(environment):
    environment.env["BILLONCE_WORKERS"] = "1"
    for number in range(2, 7):
        environment.stripe.add_customer(f"cus_c{number:04d}", "detached")
    environment.add_approved_usage(7)
    environment.run_billing()
    run_sweeps(environment, 8, hours_apart=24)
    status = environment.run_command("status", period="2026-11")
    assert (status["status"], status["counts"]) == ("complete", {"paid": 2, "failed": 5})


def test_refused_customers_who_come_first_do_not_keep_the_others_unbilled(environment):
    environment.env["BILLONCE_WORKERS"] = "1"
    for number in range(7):
        environment.stripe.add_customer(f"cus_c{number:04d}", "detached")
    environment.add_approved_usage(12)
    assert environment.run_billing().cause is Cause.STRIPE_REFUSED
    [result] = environment.run_sweep()
    assert (result.status, result.totals.counts) == ("complete", {"paid": 5, "failed": 7})


@pytest.mark.parametrize("operation", ["customer.retrieve", "intent.create", "intent.confirm"])
def test_a_customer_whose_request_always_gets_a_500_fails_and_is_tried_daily(
    environment, operation
):
    owed = environment.add_approved_usage({"a": 4900, "b": 4900})
    kind = "unavailable" if operation == "customer.retrieve" else "stored_500"
    environment.stripe.inject_fault(Fault(kind, operation, "cus_a", times=None))
    environment.run_billing()
    for _ in range(MAX_ERRORS - 1):
        [result] = environment.run_sweep()
    assert (result.status, environment.read_record("a").reason) == ("complete", "stripe_error")
    assert environment.run_sweep() == []

    environment.stripe.clear_faults()
    run_sweeps(environment, 1, hours_apart=24)
    assert environment.get_paid_amounts() == owed


@pytest.mark.parametrize(
    ("kind", "operation", "method", "state"),
    [
        ("lock_timeout", "intent.confirm", "ok", "failed"),
        ("unavailable", "intent.cancel", "stolen_card", "declined"),
    ],
)
def test_a_request_that_never_works_is_not_sent_by_every_sweep(
    environment, kind, operation, method, state
):
    environment.stripe.add_customer("cus_a", method)
    environment.add_approved_usage({"a": 4900, "b": 4900})
    environment.stripe.inject_fault(Fault(kind, operation, "cus_a", times=None))
    environment.run_billing()
    for _ in range(MAX_ERRORS):
        environment.run_sweep()
    assert (environment.run_sweep(), environment.read_record("a").state) == ([], state)

    environment.stripe.clear_faults()
    run_sweeps(environment, 1, hours_apart=24)
    assert environment.read_record("a").state == ("paid" if method == "ok" else "failed")
