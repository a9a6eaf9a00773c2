from contextlib import suppress

import pytest

from billonce.admin import receive as receiving
from billonce.model.errors import BadInput, BillonceError, Refused
from billonce_sandbox.stripe import Fault
from tests.books import list_follow_ups, read_bill_figures, record_receipt, sweep_for_notices
from tests.environment import PERIOD
from tests.invoicing import (
    add_bill,
    approve_and_run,
    count_collections,
    list_differences,
    list_issued_invoices,
)

UNPAID = [
    ("external", "ok"),
    ("net30", "ok"),
    ("charge", "insufficient_funds"),
    ("charge", None),
    ("invoice", "insufficient_funds"),
    ("invoice", None),
]


def create_billed_customers(environment, terms, method="ok"):
    add_bill(environment, "a", 10_000, terms, method)
    add_bill(environment, "b", 10_000, "charge")
    approve_and_run(environment)


@pytest.mark.parametrize("closed", [False, True], ids=["open", "closed"])
@pytest.mark.parametrize(("terms", "method"), UNPAID)
def test_a_wire_in_two_parts_ends_every_other_way_to_pay_it(environment, terms, method, closed):
    create_billed_customers(environment, terms, method)
    if closed:
        environment.run_action("close")
    environment.clock.advance(days=3)
    assert record_receipt(environment, "a", 4000, date="2026-12-02")["open_cents"] == 6000
    assert not record_receipt(environment, "a", 4000, date="2026-12-02")["recorded"]
    assert [each.amount_remaining for each in list_issued_invoices(environment, "a")] in (
        [],
        [6000],
    )

    environment.stripe.set_method("cus_a", "ok")
    sweep_for_notices(environment, days=10)
    assert read_bill_figures(environment, "a") == {"paid": 4000, "open": 6000}
    record_receipt(environment, "a", 6000, "WIRE 2")
    sweep_for_notices(environment, days=10)
    assert (read_bill_figures(environment, "a"), environment.list_payment_amounts("cus_a")) == (
        {"paid": 10_000},
        [],
    )
    assert [each.status for each in list_issued_invoices(environment, "a")] == [
        "paid"
    ] * count_collections(environment)["a", PERIOD]
    moved = environment.execute_sql(
        "SELECT (occurred_at AT TIME ZONE 'UTC')::date::text, amount_cents, reference"
        " FROM billonce_reporting.movements WHERE customer_id = 'a' ORDER BY movement_id"
    )
    assert moved == [("2026-12-02", 4000, "WIRE 1"), ("2026-12-14", 6000, "WIRE 2")]
    assert (
        list_follow_ups(environment),
        environment.run_command("reconcile", period=PERIOD)["is_clean"],
    ) == (
        [],
        True,
    )


def test_usage_restated_after_a_late_wire_is_drift(environment):
    create_billed_customers(environment, "external")
    environment.run_action("close")
    record_receipt(environment, "a", 10_000)
    environment.restate_usage("a", 12_000)
    assert list_differences(environment) == [("drift", "a")]


def test_a_wire_for_a_bill_that_was_never_attempted_keeps_it_from_being_charged(environment):
    add_bill(environment, "a", 10_000, "charge")
    add_bill(environment, "b", 10_000, "charge")
    environment.run_billing()
    record_receipt(environment, "a", 10_000)
    assert approve_and_run(environment).status == "complete"
    assert environment.get_paid_amounts() == {"b": 10_000}


@pytest.mark.parametrize(("terms", "method"), UNPAID)
def test_a_closed_months_debt_can_be_written_off_and_still_be_paid(environment, terms, method):
    create_billed_customers(environment, terms, method)
    environment.run_action("close")
    environment.run_action("void", customer_id="a")
    assert (read_bill_figures(environment, "a"), list_issued_invoices(environment, "a")) == (
        {"written_off": 10_000},
        [],
    )
    record_receipt(environment, "a", 3000)
    assert read_bill_figures(environment, "a") == {"paid": 3000, "written_off": 7000}


def test_the_rest_of_a_bill_that_was_paid_in_part_can_be_written_off(environment):
    create_billed_customers(environment, "external")
    record_receipt(environment, "a", 9950)
    assert environment.run_action("void", customer_id="a")["amount_cents"] == 50
    assert read_bill_figures(environment, "a") == {"paid": 9950, "written_off": 50}


def test_the_rest_of_a_partly_paid_invoice_takes_a_credit_note(environment):
    create_billed_customers(environment, "net30")
    record_receipt(environment, "a", 9950)
    with pytest.raises(Refused, match="credit note"):
        environment.run_action("void", customer_id="a")
    environment.stripe.credit_invoice(list_issued_invoices(environment, "a")[0].id)
    sweep_for_notices(environment)
    assert read_bill_figures(environment, "a") == {"paid": 9950}


def test_the_customer_can_pay_the_rest_on_the_invoices_page(environment):
    create_billed_customers(environment, "net30")
    record_receipt(environment, "a", 4000)
    environment.stripe.pay_hosted(list_issued_invoices(environment, "a")[0].id)
    sweep_for_notices(environment)
    assert (read_bill_figures(environment, "a"), environment.list_payment_amounts("cus_a")) == (
        {"paid": 10_000},
        [6000],
    )
    assert list_differences(environment) == []


def test_a_wire_for_an_invoice_that_was_just_paid_is_refused(environment):
    create_billed_customers(environment, "net30")
    environment.stripe.pay_hosted(list_issued_invoices(environment, "a")[0].id)
    with pytest.raises(Refused, match=r"has \$0.00 unpaid"):
        record_receipt(environment, "a", 10_000)
    assert read_bill_figures(environment, "a") == {"paid": 10_000}


def test_a_wire_is_refused_while_a_debit_is_pending(environment):
    create_billed_customers(environment, "charge", "bank_debit")
    with pytest.raises(Refused, match="pending"):
        record_receipt(environment, "a", 10_000)


@pytest.mark.parametrize("kind", ["lost_request", "lost_reply", "stored_500"])
@pytest.mark.parametrize(
    ("operation", "cents"),
    [("payment_record.report", 4000), ("invoice.attach_payment", 4000), ("invoice.pay", 10_000)],
)
def test_a_receipt_that_stripe_missed_is_finished_by_repeating_it(
    environment, operation, cents, kind
):
    create_billed_customers(environment, "net30")
    environment.stripe.inject_fault(Fault(kind, operation, times=None))
    try:
        record_receipt(environment, "a", cents, date="2026-12-01")
    except BillonceError:
        assert list_follow_ups(environment) == [("receipt_unsent", "a", cents)]
    environment.stripe.clear_faults()
    environment.clock.advance(hours=25)
    record_receipt(environment, "a", cents, date="2026-12-01")
    assert list_issued_invoices(environment, "a")[0].amount_remaining == 10_000 - cents
    assert (read_bill_figures(environment, "a")["paid"], list_follow_ups(environment)) == (
        cents,
        [],
    )


def test_a_part_waits_until_the_invoice_shows_the_receipt_before_it(environment):
    create_billed_customers(environment, "net30")
    environment.stripe.inject_fault(Fault("lost_request", "invoice.attach_payment", times=None))
    with pytest.raises(BillonceError, match="still asks for it"):
        record_receipt(environment, "a", 4000)
    environment.stripe.clear_faults()
    # Telling Stripe of both would count the first twice, if its lost request were only late.
    with pytest.raises(Refused, match="earlier receipt"):
        record_receipt(environment, "a", 1000, "WIRE 2")
    assert list_issued_invoices(environment, "a")[0].amount_remaining == 10_000
    record_receipt(environment, "a", 4000)
    record_receipt(environment, "a", 1000, "WIRE 2")
    assert (
        list_issued_invoices(environment, "a")[0].amount_remaining
        == read_bill_figures(environment, "a")["open"]
        == 5000
    )


def test_the_last_part_ends_an_invoice_that_missed_the_first(environment):
    create_billed_customers(environment, "net30")
    environment.stripe.inject_fault(Fault("lost_request", "invoice.attach_payment", times=None))
    with pytest.raises(BillonceError, match="still asks for it"):
        record_receipt(environment, "a", 4000)
    record_receipt(environment, "a", 6000, "WIRE 2")
    assert (
        list_issued_invoices(environment, "a")[0].status,
        read_bill_figures(environment, "a"),
    ) == (
        "paid",
        {"paid": 10_000},
    )


def test_a_mistaken_receipt_is_undone_and_charged_only_if_a_person_retries(environment):
    create_billed_customers(environment, "charge", "insufficient_funds")
    record_receipt(environment, "a", 10_000)
    with pytest.raises(Refused, match="no receipt"):
        record_receipt(environment, "a", -10_000, "WIRE 9")
    record_receipt(environment, "a", -10_000)
    environment.stripe.set_method("cus_a", "ok")
    sweep_for_notices(environment, days=10)
    assert (read_bill_figures(environment, "a"), environment.list_payment_amounts("cus_a")) == (
        {"open": 10_000},
        [],
    )
    environment.run_action("retry", customer_id="a")
    sweep_for_notices(environment)
    assert environment.list_payment_amounts("cus_a") == [10_000]


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ({"cents": 0}, "zero"),
        ({"cents": 10_001}, "Record the rest against another month"),
        ({"cents": 100, "date": "2026-12-09"}, "not between"),
        ({"cents": 100, "date": "01/12/2026"}, "--date is not valid"),
    ],
)
def test_a_receipt_that_cannot_be_right_changes_nothing(environment, given, error):
    create_billed_customers(environment, "external")
    with pytest.raises((BadInput, Refused), match=error):
        record_receipt(environment, "a", **given)
    assert read_bill_figures(environment, "a") == {"open": 10_000}


@pytest.mark.parametrize("terms", ["net30", "charge"])
def test_two_operators_who_record_one_wire_at_once_record_it_once(environment, terms):
    add_bill(environment, "a", 10_000, terms, "insufficient_funds")
    approve_and_run(environment)

    def record_concurrent_receipt(request):
        environment.stripe.before_request = lambda _: None
        record_receipt(environment, "a", 4000)

    environment.stripe.before_request = record_concurrent_receipt
    with suppress(Refused):
        record_receipt(environment, "a", 4000)
    assert read_bill_figures(environment, "a") == {"paid": 4000, "open": 6000}


@pytest.mark.parametrize(
    ("operation", "cents"), [("invoice.attach_payment", 4000), ("invoice.pay", 10_000)]
)
def test_a_receipt_that_reaches_its_invoice_after_it_was_undone_is_a_follow_up(
    environment, operation, cents
):
    create_billed_customers(environment, "net30")
    environment.stripe.inject_fault(Fault("stored_500_late_effect", operation, seconds=600))
    environment.stripe.inject_fault(Fault("lost_request", operation, times=None))
    with pytest.raises(BillonceError, match="still asks"):
        record_receipt(environment, "a", cents)
    environment.stripe.clear_faults()
    record_receipt(environment, "a", -cents)
    assert list_follow_ups(environment) == []
    sweep_for_notices(environment)
    assert list_follow_ups(environment) == [("receipt_undone", "a", cents)]
    record_receipt(environment, "a", cents, "WIRE 2")
    assert list_follow_ups(environment) == []
    assert list_issued_invoices(environment, "a")[0].amount_remaining == 10_000 - cents


def test_a_receipt_that_stalls_for_a_day_does_not_lower_its_invoice_again(environment):
    def repeat_receipt_next_day(request):
        if request.operation == "payment_record.report":
            environment.stripe.after_request = lambda request: None
            environment.clock.advance(hours=25)
            record_receipt(environment, "a", 4000, date="2026-12-01")

    create_billed_customers(environment, "net30")
    environment.stripe.after_request = repeat_receipt_next_day
    assert record_receipt(environment, "a", 4000)["open_cents"] == 6000
    assert list_issued_invoices(environment, "a")[0].amount_remaining == 6000


def test_repeats_on_either_side_of_the_keys_expiry_lower_the_invoice_once(environment, monkeypatch):
    create_billed_customers(environment, "net30")
    environment.stripe.inject_fault(Fault("lost_request", "invoice.attach_payment", times=None))
    with pytest.raises(BillonceError, match="Run the same"):
        record_receipt(environment, "a", 4000, date="2026-12-01")
    environment.stripe.clear_faults()
    environment.clock.advance(hours=23, minutes=59)
    gateway_for = receiving.open_operator_gateway

    def build_gateway_after_repeat(*arguments):
        monkeypatch.setattr(receiving, "open_operator_gateway", gateway_for)
        record_receipt(environment, "a", 4000, date="2026-12-01")
        environment.clock.advance(minutes=2)
        return gateway_for(*arguments)

    monkeypatch.setattr(receiving, "open_operator_gateway", build_gateway_after_repeat)
    assert record_receipt(environment, "a", 4000, date="2026-12-01")["open_cents"] == 6000
    assert list_issued_invoices(environment, "a")[0].amount_remaining == 6000


def test_close_counts_only_what_is_left_of_a_bill(environment):
    create_billed_customers(environment, "external")
    record_receipt(environment, "a", 4000)
    assert (
        "Still open: 1 invoiced or external bill ($60.00)"
        in environment.run_action("close")["message"]
    )


def test_close_asks_about_what_it_then_writes_off(environment):
    create_billed_customers(environment, "external")
    record_receipt(environment, "a", 4000)
    environment.execute_sql("UPDATE billonce.periods SET collecting_since = NULL")
    assert (
        "$60.00"
        in environment.run_command("close_question", period=PERIOD, write_off=True)["question"]
    )
    assert environment.run_action("close", write_off=True)["written_off"]["totals"] == {"usd": 6000}
