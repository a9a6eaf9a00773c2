"""What an invoice shows, and how the ledger records its payment."""

import pytest
import stripe

from billonce.model.result import Cause
from tests.invoicing import (
    add_bill,
    approve_and_run,
    get_line_amounts,
    list_differences,
    list_issued_invoices,
    read_bill_balance,
)

OCTOBER = "2026-10"


def test_an_invoice_has_the_lines_and_is_paid_from_the_saved_method(environment):
    add_bill(environment, "a", {"API": 4900, "Storage": 1200, "Goodwill": -100})
    environment.execute_sql(
        "UPDATE usage_events_daily SET quantity = '1.50' WHERE product = 'Storage'"
    )
    assert approve_and_run(environment).status == "complete"
    [invoice] = list_issued_invoices(environment, "a")
    assert get_line_amounts(invoice) == {
        "API (2026-11)": 4900,
        "Storage, quantity 1.5 (2026-11)": 1200,
        "Goodwill (2026-11)": -100,
    }
    assert (invoice.status, invoice.auto_advance, invoice.times_sent) == ("paid", False, 0)
    assert invoice.metadata["billonce_customer_id"] == "a"
    assert environment.list_payment_amounts("cus_a") == [6000]
    assert read_bill_balance(environment, "a") == (6000, 6000, 0, 0)
    assert environment.read_record("a").invoice_number == invoice.number
    assert list_differences(environment) == []

    environment.clock.advance(days=30)
    assert environment.run_billing().status == "complete"
    assert (len(environment.stripe.list_invoices()), environment.list_payment_amounts("cus_a")) == (
        1,
        [6000],
    )


def test_past_stripes_limit_the_smallest_lines_are_merged(environment):
    products = {f"P{number:03d}": 100 + number for number in range(260)}
    add_bill(environment, "a", products)
    approve_and_run(environment)
    [invoice] = list_issued_invoices(environment, "a")
    assert len(invoice.lines) == 250
    assert get_line_amounts(invoice)["11 other items (2026-11)"] == sum(range(100, 111))
    assert environment.list_payment_amounts("cus_a") == [sum(products.values())]


def test_a_carry_and_an_adjustment_name_their_own_month(environment):
    add_bill(environment, "a", 4900)
    add_bill(environment, "a", 30, period=OCTOBER)
    add_bill(environment, "b", 5000, "charge", period=OCTOBER)
    approve_and_run(environment, OCTOBER)
    environment.run_action("adjust", period=OCTOBER, customer_id="a", amount_cents=-400)
    approve_and_run(environment)
    [invoice] = list_issued_invoices(environment, "a")
    assert get_line_amounts(invoice) == {
        "API (2026-11)": 4900,
        "Carried over from 2026-10": 30,
        "Adjustment for 2026-10": -400,
    }


def test_a_coupon_never_changes_the_amount(environment):
    add_bill(environment, "a", 4900)
    environment.stripe.add_coupon("cus_a", percent_off=50)
    approve_and_run(environment)
    assert environment.list_payment_amounts("cus_a") == [4900]


@pytest.mark.parametrize(
    ("at_stripe", "taken", "reason", "movements"),
    [
        (-900, [4000], None, {"payment": 4000, "stripe_balance": 900}),
        (-9000, [], "customer_balance", {"stripe_balance": 4900}),
        (-4880, [], "under_minimum", {"stripe_balance": 4900}),
        (700, [5600], None, {"payment": 5600, "stripe_balance": -700}),
    ],
)
def test_the_customers_stripe_balance_is_recorded(environment, at_stripe, taken, reason, movements):
    add_bill(environment, "a", 4900)
    environment.stripe.set_balance("cus_a", at_stripe)
    assert approve_and_run(environment).status == "complete"
    assert (environment.list_payment_amounts("cus_a"), environment.read_record("a").reason) == (
        taken,
        reason,
    )
    assert (
        dict(environment.execute_sql("SELECT kind, amount_cents FROM billonce.movements"))
        == movements
    )
    assert read_bill_balance(environment, "a") == (4900, 4900, 0, 0)
    assert environment.execute_sql("SELECT id FROM billonce.adjustments") == []
    assert list_differences(environment) == []


def test_a_bank_debit_pays_an_invoice_days_later(environment):
    add_bill(environment, "a", 4900, method="bank_debit")
    approve_and_run(environment)
    assert environment.read_record("a").state == "processing"
    environment.run_billing()
    environment.clock.advance(days=10)
    environment.run_sweep()
    assert (environment.read_record("a").state, environment.list_payment_amounts("cus_a")) == (
        "paid",
        [4900],
    )
    assert len(environment.list_requests("invoice.pay")) == 1
    assert list_differences(environment) == []


def test_no_invoice_is_finalized_during_an_incident(environment):
    add_bill(environment, "a", 4900)
    environment.env["BILLONCE_GATE_SECONDS"] = "0.000001"
    alerts = []

    def open_incident(request):
        if request.operation == "invoice.add_lines" and not alerts:
            alerts.append(environment.montecarlo.open_alert())

    environment.stripe.before_request = open_incident
    assert approve_and_run(environment).cause is Cause.INCIDENT
    assert [invoice.status for invoice in environment.stripe.list_invoices()] == ["draft"]
    environment.montecarlo.resolve_alert(alerts[0])
    assert environment.run_billing().status == "complete"
    assert [invoice.status for invoice in environment.stripe.list_invoices()] == ["paid"]


def test_invoices_wait_for_approval(environment):
    add_bill(environment, "a", 4900, "net30")
    environment.approve_budget(100)
    assert environment.run_billing().status == "needs_approval"
    assert environment.stripe.list_invoices() == []


@pytest.mark.parametrize(("terms", "method"), [("net30", "ok"), ("invoice", "insufficient_funds")])
def test_a_restated_bill_is_voided_and_reissued(environment, terms, method):
    add_bill(environment, "a", 4900, terms, method)
    approve_and_run(environment)
    environment.restate_usage("a", 4000)
    environment.run_billing()
    shown = [(invoice.status, invoice.total) for invoice in environment.stripe.list_invoices()]
    assert shown == [("void", 4900), ("open", 4000)]
    assert list_differences(environment) == []


def test_an_invoice_paid_just_before_its_restatement_stands(environment):
    add_bill(environment, "a", 4900, "net30")
    approve_and_run(environment)

    def pay_first(request):
        if request.operation == "invoice.void":
            environment.stripe.pay_hosted(list_issued_invoices(environment, "a")[0].id)

    environment.stripe.before_request = pay_first
    environment.restate_usage("a", 4000)
    environment.run_billing()
    assert [invoice.status for invoice in environment.stripe.list_invoices()] == ["paid"]
    assert (environment.read_record("a").state, environment.read_record("a").drift_cents) == (
        "paid",
        -900,
    )


@pytest.mark.parametrize(("terms", "method"), [("net30", "ok"), ("invoice", None)])
def test_void_ends_the_invoice(environment, terms, method):
    add_bill(environment, "a", 4900, terms, method)
    approve_and_run(environment)
    environment.run_action("void", customer_id="a")
    environment.run_billing()
    assert [invoice.status for invoice in environment.stripe.list_invoices()] == ["void"]
    assert read_bill_balance(environment, "a") == (4900, 0, 4900, 0)
    assert list_differences(environment) == []


def test_a_month_closes_while_sent_and_external_bills_stay_open(environment):
    add_bill(environment, "a", 4900, "net30")
    add_bill(environment, "b", 1000, "external")
    add_bill(environment, "c", 2000, method=None)
    approve_and_run(environment)
    assert "Still open" in environment.run_action("close", write_off=True)["message"]
    assert [each.status for each in environment.stripe.list_invoices("cus_a")] == ["open"]
    assert [each.status for each in environment.stripe.list_invoices("cus_c")] == ["void"]
    assert [read_bill_balance(environment, name)[3] for name in "abc"] == [4900, 1000, 0]


@pytest.mark.parametrize(
    ("change", "state", "reason", "open_cents"),
    [
        ("void_invoice", "failed", "invoice_voided", 4900),
        ("mark_uncollectible", "failed", "uncollectible", 4900),
        ("mark_paid_out_of_band", "paid", "out_of_band", 0),
        ("credit_invoice", "paid", "credit_note", 0),
        ("pay_hosted", "paid", None, 0),
    ],
)
def test_a_change_in_stripes_dashboard_is_recorded_and_not_undone(
    environment, change, state, reason, open_cents
):
    add_bill(environment, "a", 4900, "net30")
    approve_and_run(environment)
    getattr(environment.stripe, change)(list_issued_invoices(environment, "a")[0].id)
    for _ in range(3):
        environment.clock.advance(days=1)
        environment.run_sweep()
    environment.run_billing()
    record = environment.read_record("a")
    assert (record.state, record.reason, read_bill_balance(environment, "a")[3]) == (
        state,
        reason,
        open_cents,
    )
    assert len(environment.stripe.list_invoices()) == 1


def test_reconcile_finds_a_second_invoice_and_a_missing_one(environment):
    add_bill(environment, "a", 4900, "net30")
    add_bill(environment, "b", 4900, "net30")
    approve_and_run(environment)
    environment.stripe.void_invoice(list_issued_invoices(environment, "b")[0].id)
    environment.stripe.after_request = None
    bases = {"api": environment.env["STRIPE_API_BASE"]}
    api = stripe.StripeClient(environment.stripe.secret_key, base_addresses=bases).v1.invoices
    copy = api.create(
        {"customer": "cus_a", "metadata": list_issued_invoices(environment, "a")[0].metadata}
    )
    api.add_lines(copy.id, {"lines": [{"amount": 4900}]})
    api.finalize_invoice(copy.id)
    assert sorted(list_differences(environment)) == [
        ("missing_invoice", "b"),
        ("stray_invoice", "a"),
    ]


def test_a_charged_invoice_takes_five_requests_with_the_proxys_own(environment):
    add_bill(environment, "a", {f"P{number}": 100 for number in range(50)})
    approve_and_run(environment)
    sent = [each.operation for each in environment.stripe.requests if each.customer == "cus_a"]
    steps = ["create", "add_lines", "retrieve", "finalize", "pay"]
    assert sent == [f"invoice.{step}" for step in steps]
    assert environment.list_payment_amounts("cus_a") == [5000]


def test_a_deleted_customer_gets_no_invoice_and_is_not_taken_for_a_refusal_of_everyone(environment):
    for name in "abcdef":
        add_bill(environment, name, 4900)
        environment.stripe.delete_customer(f"cus_{name}")
    approve_and_run(environment)
    ended = {
        (each.state, each.reason, each.errors) for each in map(environment.read_record, "abcdef")
    }
    assert ended == {("failed", "customer_missing", 0)}
    assert environment.stripe.list_invoices() == []
