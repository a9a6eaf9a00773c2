"""Kills, lost replies and stored errors at each step of an invoice."""

import pytest

from billonce.model.period import Period
from billonce.model.result import Cause
from billonce.model.transitions import mark_confirming
from billonce_sandbox.stripe import Fault
from tests.billing.test_processes import WAIT_SECONDS, block_first_request, run_once_free
from tests.invoicing import (
    add_bill,
    approve_and_run,
    approve_usage,
    get_line_amounts,
    list_differences,
    list_issued_invoices,
)

LINES = {"API": 4900, "Storage": 1200}
STEPS = [
    ("invoice", "invoice.create"),
    ("invoice", "invoice.add_lines"),
    ("invoice", "invoice.finalize"),
    ("invoice", "invoice.pay"),
    ("net30", "invoice.finalize"),
    ("net30", "invoice.send"),
]


def assert_one_correct_invoice(environment, terms):
    [invoice] = environment.stripe.list_invoices("cus_a")
    assert get_line_amounts(invoice) == {"API (2026-11)": 4900, "Storage (2026-11)": 1200}
    assert len(invoice.lines) == 2
    assert environment.read_record("a").invoice_id == invoice.id
    if terms == "invoice":
        assert (environment.read_record("a").state, environment.list_payment_amounts("cus_a")) == (
            "paid",
            [6100],
        )
    else:
        assert (environment.read_record("a").state, invoice.status) == ("invoiced", "open")
        assert invoice.times_sent and not environment.stripe.list_charges()
    assert list_differences(environment) == []


def kill_and_finish(environment, hook, operation):
    """The next run comes after Stripe has dropped its idempotency keys."""
    usual = getattr(environment.stripe, hook)
    reached, go_on = block_first_request(environment, hook, operation)
    process = environment.spawn_run()
    assert reached.wait(WAIT_SECONDS)
    process.kill()
    process.communicate()
    go_on.set()
    setattr(environment.stripe, hook, usual)

    environment.clock.advance(hours=25)
    run_once_free(environment)
    assert environment.run_billing().status == "complete"


@pytest.mark.parametrize("hook", ["before_request", "after_request"])
@pytest.mark.parametrize(("terms", "operation"), STEPS)
def test_a_process_killed_at_any_step_leaves_one_invoice(environment, hook, terms, operation):
    add_bill(environment, "a", LINES, terms)
    approve_usage(environment)
    kill_and_finish(environment, hook, operation)
    assert_one_correct_invoice(environment, terms)


@pytest.mark.parametrize("hook", ["before_request", "after_request"])
def test_a_process_killed_while_it_voids_leaves_the_restated_invoice(environment, hook):
    add_bill(environment, "a", 4900, "net30")
    approve_and_run(environment)
    environment.restate_usage("a", 4000)
    kill_and_finish(environment, hook, "invoice.void")
    shown = [(invoice.status, invoice.total) for invoice in environment.stripe.list_invoices()]
    assert (shown, list_differences(environment)) == ([("void", 4900), ("open", 4000)], [])


@pytest.mark.parametrize("hook", ["before_request", "after_request"])
def test_a_process_killed_while_it_deletes_a_draft_leaves_one_invoice(environment, hook):
    add_bill(environment, "a", LINES)
    environment.stripe.inject_fault(Fault("lost_reply", "invoice.add_lines", times=None))
    approve_and_run(environment)
    environment.stripe.clear_faults()
    kill_and_finish(environment, hook, "invoice.delete")
    assert_one_correct_invoice(environment, "invoice")


def test_a_process_killed_with_some_lines_added_leaves_each_line_once(environment):
    add_bill(environment, "a", {f"Item {number}": 10 for number in range(120)})
    approve_usage(environment)
    kill_and_finish(environment, "after_request", "invoice.add_lines")
    [invoice] = environment.stripe.list_invoices()
    assert len(invoice.lines) == len(get_line_amounts(invoice)) == 120
    assert environment.list_payment_amounts("cus_a") == [1200]


@pytest.mark.parametrize(
    ("kind", "times"),
    [
        ("lost_reply", 1),
        ("lost_reply", None),
        ("stored_500", 1),
        ("stored_500_after_effect", 1),
        ("stored_500_late_effect", 1),
    ],
)
@pytest.mark.parametrize(("terms", "operation"), STEPS)
def test_a_fault_at_any_step_leaves_one_invoice(environment, terms, operation, kind, times):
    add_bill(environment, "a", LINES, terms)
    approve_usage(environment)
    environment.stripe.inject_fault(Fault(kind, operation, times=times))
    environment.run_billing()
    environment.stripe.clear_faults()
    environment.run_billing()
    environment.clock.advance(hours=25)
    assert environment.run_billing().status == "complete"
    assert_one_correct_invoice(environment, terms)


@pytest.mark.parametrize("kind", ["lost_reply", "lost_request", "stored_500_late_effect"])
def test_a_fault_while_voiding_never_leaves_two_invoices(environment, kind):
    add_bill(environment, "a", 4900, "net30")
    approve_usage(environment)
    environment.run_billing()
    environment.restate_usage("a", 4000)
    environment.stripe.inject_fault(Fault(kind, "invoice.void", times=None))
    environment.run_billing()
    environment.stripe.clear_faults()
    environment.clock.advance(hours=25)
    assert environment.run_billing().status == "complete"
    assert [invoice.total for invoice in list_issued_invoices(environment, "a")] == [4000]


def test_a_pause_during_a_finalize_holds_back_the_email_until_billing_resumes(environment):
    def pause_on_finalize(request):
        if request.operation == "invoice.finalize":
            environment.run_command("pause", reason="The prices look wrong.")

    add_bill(environment, "a", LINES, "net30")
    environment.stripe.before_request = pause_on_finalize
    assert approve_and_run(environment).cause is Cause.PAUSED
    assert environment.list_requests("invoice.send") == []
    environment.run_command("resume", reason="They are right.")
    environment.run_billing()
    assert_one_correct_invoice(environment, "net30")


@pytest.mark.parametrize(
    ("terms", "last_step"), [("net30", "invoice.finalize"), ("charge", "intent.confirm")]
)
def test_a_pause_while_the_gate_is_asked_holds_back_an_email_or_a_resend(
    environment, monkeypatch, terms, last_step
):
    def pause_then_respond(*query):
        if environment.list_requests(last_step):
            environment.run_command("pause", reason="The prices look wrong.")
        return answer(*query)

    environment.env["BILLONCE_GATE_SECONDS"] = "0.001"
    add_bill(environment, "a", 10_000, terms)
    environment.stripe.inject_fault(Fault("lost_request", "intent.confirm"))
    answer = environment.montecarlo._execute_query
    monkeypatch.setattr(environment.montecarlo, "_execute_query", pause_then_respond)
    assert approve_and_run(environment).cause is Cause.PAUSED
    assert (
        environment.list_requests("invoice.send"),
        environment.list_payment_amounts("cus_a"),
    ) == ([], [])


def test_a_run_that_outlives_its_months_close_can_begin_no_attempt(environment):
    add_bill(environment, "a", 10_000, "invoice", None)
    approve_and_run(environment)
    environment.run_action("close")
    with environment.open_app() as app:
        record = app.ledger.records.get(Period(2026, 11), "a")
        assert app.ledger.records.save(mark_confirming(record, "pm_new")) is None
    assert environment.read_record("a").state == "failed"
