"""What was done in Stripe's Dashboard, or lost in a restore, is neither repeated nor forgotten."""

import pytest

from billonce.model.errors import BillonceError, Refused
from billonce.services.stripe.reversal_calls import ReversalCalls
from billonce_sandbox.stripe import Fault
from billonce_sandbox.stripe.after_payment import credit_notes
from billonce_sandbox.stripe.after_payment.objects import CreditLine
from tests.billing.after_payment.bills import (
    DECEMBER,
    bill_december_usage,
    create_billed_customers,
    credit_note,
)
from tests.books import (
    issue_refund,
    list_follow_ups,
    list_refunded_amounts,
    read_bill_figures,
    record_receipt,
    sweep_for_notices,
)
from tests.environment import PERIOD
from tests.invoicing import add_bill, approve_and_run, list_issued_invoices


def test_a_further_refund_that_is_repeated_after_a_sweep_found_it_is_made_once(environment):
    create_billed_customers(environment, "charge")
    issue_refund(environment, "a", 2500)
    environment.stripe.inject_fault(Fault("lost_reply", "refund.create", times=None))

    def fail_refund_listing(request):
        if request.operation == "refund.create":
            environment.stripe.inject_fault(Fault("lost_request", "refund.list", times=None))

    environment.stripe.after_request = fail_refund_listing
    with pytest.raises(BillonceError):
        issue_refund(environment, "a", 2500, again=True, reason="A second outage")
    environment.stripe.clear_faults()
    sweep_for_notices(environment)
    assert (
        issue_refund(environment, "a", 2500, again=True, reason="A second outage")["outcome"]
        == "exists"
    )
    assert list_refunded_amounts(environment) == [2500, 2500]


def test_a_stored_call_for_another_payment_is_not_sent(environment):
    create_billed_customers(environment, "charge")
    environment.stripe.inject_fault(Fault("lost_request", "refund.create", times=None))
    with pytest.raises(BillonceError):
        issue_refund(environment, "a", 100)
    environment.stripe.clear_faults()
    environment.execute_sql(
        "UPDATE billonce.refunds"
        " SET call = jsonb_set(call, '{parameters,charge}', to_jsonb(%s::text))",
        environment.read_record("b").charge_id,
    )
    with pytest.raises(Refused, match="another payment or amount"):
        issue_refund(environment, "a", 100)
    assert list_refunded_amounts(environment) == []


def test_a_receipt_that_is_repeated_after_a_restore_counts_once(environment, lost_in_a_restore):
    create_billed_customers(environment, "net30")
    with lost_in_a_restore():
        record_receipt(environment, "a", 5000)
    assert "already showed $50.00" in record_receipt(environment, "a", 5000)["message"]
    assert not record_receipt(environment, "a", 5000)["recorded"]
    assert read_bill_figures(environment, "a") == {"paid": 5000, "open": 5000}
    assert list_issued_invoices(environment, "a")[0].amount_remaining == 5000

    record_receipt(environment, "a", 5000, "WIRE 2")
    assert (
        read_bill_figures(environment, "a"),
        list_issued_invoices(environment, "a")[0].status,
    ) == (
        {"paid": 10_000},
        "paid",
    )


def test_a_wire_that_was_marked_paid_in_stripe_can_be_recorded(environment):
    create_billed_customers(environment, "net30")
    environment.stripe.mark_paid_out_of_band(list_issued_invoices(environment, "a")[0].id)
    assert record_receipt(environment, "a", 10_000)["recorded"]
    assert read_bill_figures(environment, "a") == {"paid": 10_000}


def test_a_held_bill_takes_no_receipt_until_it_has_the_right_amount(environment):
    create_billed_customers(environment, "charge")
    bill_december_usage(environment, 1_000_000)
    with pytest.raises(Refused, match="is held"):
        record_receipt(environment, "a", 10_000, period=DECEMBER)
    environment.run_action("release", period=DECEMBER, customer_id="a", amount_cents=10_000)
    record_receipt(environment, "a", 10_000, period=DECEMBER)
    environment.run_billing(DECEMBER)
    assert (
        read_bill_figures(environment, "a", DECEMBER),
        environment.get_paid_amounts(DECEMBER).get("a"),
    ) == (
        {"paid": 10_000},
        None,
    )


def test_a_part_waits_for_the_invoice_that_asks_for_the_rest(environment):
    add_bill(environment, "a", 10_000, "net30")
    assert environment.run_billing().status == "needs_approval"
    with pytest.raises(Refused, match="no invoice yet"):
        record_receipt(environment, "a", 4000)


def test_a_restatement_that_a_credit_note_settled_is_not_repaid_again(environment):
    create_billed_customers(environment, "net30")
    credit_note(environment)
    environment.stripe.pay_hosted(list_issued_invoices(environment, "a")[0].id)
    sweep_for_notices(environment)
    environment.restate_usage("a", 7500)
    assert environment.run_action("adjust_from_drift")["adjustments"] == []
    asked = environment.run_command(
        "refund_question", period=PERIOD, customer_id="a", amount_cents=2500
    )
    assert asked["settles_cents"] == 0


def test_the_drift_of_an_invoice_that_was_paid_by_wire_is_adjusted(environment):
    create_billed_customers(environment, "net30")
    record_receipt(environment, "a", 10_000)
    environment.restate_usage("a", 7500)
    environment.adjust_from_drift()
    assert bill_december_usage(environment) == 7500


def test_the_fallback_keeps_an_invoice_that_has_a_credit_note(environment):
    environment.env["BILLONCE_FALLBACK"] = "net7"
    create_billed_customers(environment, "invoice", "insufficient_funds")
    credit_note(environment)
    for _ in range(6):
        sweep_for_notices(environment, days=4)
    assert environment.read_record("a").state == "failed"
    assert [each.amount_remaining for each in list_issued_invoices(environment, "a")] == [7500]


def test_a_credit_note_that_a_restatement_dropped_is_told(environment):
    create_billed_customers(environment, "net30")
    credit_note(environment)
    environment.restate_usage("a", 10_100)
    approve_and_run(environment)
    assert list_follow_ups(environment) == [("credit_note_dropped", "a", 2500)]


@pytest.mark.parametrize(
    ("decision", "cents"), [(None, 10_000), ("adjust", 10_000), ("accept", 7500)]
)
def test_a_credit_waits_for_a_person_if_stripe_also_has_a_refund(environment, decision, cents):
    create_billed_customers(environment, "charge")
    environment.run_action("adjust", customer_id="a", amount_cents=-2500)
    environment.stripe.refund(environment.read_record("a").charge_id, 2500)
    if decision:
        assert len(sweep_for_notices(environment)) == 1
        [waiting] = environment.run_command("status", period=PERIOD)["follow_ups"]
        taken_back = {"customer_id": "a", "amount_cents": 2500}
        environment.run_action(
            decision, **taken_back if decision == "adjust" else {"difference": waiting["id"]}
        )
    assert bill_december_usage(environment) == cents
    assert list_follow_ups(environment) == ([] if decision else [("credit_in_doubt", "a", 2500)])


@pytest.mark.parametrize("was_reconciled", [False, True])
def test_a_refund_just_before_the_close_is_told_unless_it_was_shown(environment, was_reconciled):
    create_billed_customers(environment, "charge")
    sweep_for_notices(environment)
    environment.stripe.refund(environment.read_record("a").charge_id, 2500)
    environment.clock.advance(minutes=5)
    if was_reconciled:
        environment.run_command("reconcile", period=PERIOD)
    environment.run_action("close")
    sweep_for_notices(environment)
    assert list_follow_ups(environment) == (
        [] if was_reconciled else [("refunded_in_stripe", "a", 2500)]
    )


def test_an_external_bill_is_overdue_after_two_months(environment):
    create_billed_customers(environment, "external")
    assert (
        len(sweep_for_notices(environment, days=55)),
        len(sweep_for_notices(environment, days=10)),
    ) == (
        0,
        1,
    )
    assert list_follow_ups(environment) == [("overdue", "a", 10_000)]


@pytest.mark.parametrize("fault", ["lost_request", "stored_500_late_effect"])
def test_drift_is_not_credited_while_a_refund_is_in_doubt(environment, fault):
    create_billed_customers(environment, "charge")
    environment.stripe.inject_fault(Fault(fault, "refund.create", times=None))
    with pytest.raises(BillonceError, match="not known"):
        issue_refund(environment, "a", 2500)
    environment.stripe.clear_faults()
    environment.restate_usage("a", 7500)
    assert environment.adjust_from_drift()["adjustments"] == []
    environment.clock.advance(hours=2)
    issue_refund(environment, "a", 2500)
    assert (list_refunded_amounts(environment), bill_december_usage(environment)) == (
        [2500],
        10_000,
    )


@pytest.mark.parametrize("way", ["credit_amount", "out_of_band_amount"])
def test_drift_is_not_credited_after_a_credit_note_that_made_no_refund(environment, way):
    create_billed_customers(environment, "invoice")
    with environment.stripe._lock_invoice(list_issued_invoices(environment, "a")[0].id) as (
        account,
        invoice,
    ):
        lines, repaid = [CreditLine(account.generate_id("cnli"), 2500)], {way: 2500}
        credit_notes.issue_credit_note(
            account, credit_notes.build_credit_note(account, invoice, lines, repaid), repaid
        )
    environment.restate_usage("a", 7500)
    sweep_for_notices(environment)
    assert environment.adjust_from_drift()["adjustments"] == []


def test_a_second_refund_settles_its_drift_too(environment):
    create_billed_customers(environment, "charge")
    for usage, cents in (9000, 1000), (7000, 2000):
        environment.restate_usage("a", usage)
        issue_refund(environment, "a", cents)
        assert environment.run_command("reconcile", period=PERIOD)["is_clean"]
    assert (environment.adjust_from_drift()["adjustments"], bill_december_usage(environment)) == (
        [],
        10_000,
    )


@pytest.mark.parametrize("was_collected", [True, False])
def test_after_a_refund_a_debit_is_undone_only_if_no_bill_took_it(environment, was_collected):
    create_billed_customers(environment, "charge")
    environment.restate_usage("a", 10_500)
    environment.adjust_from_drift()
    if was_collected:
        assert bill_december_usage(environment) == 10_500
    issue_refund(environment, "a", 500)
    environment.restate_usage("a", 10_000)
    commands = str(environment.run_command("reconcile", period=PERIOD)["differences"])
    assert ("--from-drift" in commands) is not was_collected
    made = [each["amount_cents"] for each in environment.adjust_from_drift()["adjustments"]]
    assert made == ([] if was_collected else [-500])


def test_drift_is_not_credited_for_a_dispute_that_stripe_does_not_list_yet(
    environment, monkeypatch
):
    create_billed_customers(environment, "charge")
    environment.stripe.dispute(environment.read_record("a").charge_id)
    monkeypatch.setattr(ReversalCalls, "list_disputes", lambda *_: [])
    environment.restate_usage("a", 7500)
    assert [each["customer_id"] for each in environment.adjust_from_drift()["skipped"]] == ["a"]
