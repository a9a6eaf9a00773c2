"""Billing continues from a migrated snapshot, judged by the Stripe simulator's record.

`fixtures/README.md` describes each customer.
"""

from collections import Counter

import pytest

from tests.books import (
    issue_refund,
    list_follow_ups,
    read_bill_figures,
    record_receipt,
    sweep_for_notices,
)
from tests.invoicing import get_line_amounts, list_issued_invoices, watch_duplicate_collections

SEPTEMBER, OCTOBER, NOVEMBER, DECEMBER = "2026-09", "2026-10", "2026-11", "2026-12"
COMMON_UNCOLLECTED = {
    "untried": 3600,
    "stated_late": 2275,
    "create_unanswered": 3100,
    "confirm_late": 3300,
    "killed_unsent": 3750,
    "debit": 1100,
    "declined": 1300,
    "declined_without_charge": 2400,
}
# By release and Stripe customer, the November payments that Stripe has yet to take.
UNCOLLECTED = {
    "e24821e": COMMON_UNCOLLECTED | {"refused_a": 3400, "refused_b": 3500},
    "53df212": COMMON_UNCOLLECTED
    | {"prepared": 3400, "mandate": 4840, "invoice_declined": 4120, "debt_old": 4720},
}
DECLINED_CUSTOMERS = {"declined", "declined_without_charge", "invoice_declined", "debt_old"}
only_53df212 = pytest.mark.parametrize("release", ["53df212"])


@pytest.fixture
def paused_environment(unmigrated_environment):
    unmigrated_environment.run_command("migrate")
    return unmigrated_environment


@pytest.fixture
def environment(paused_environment):
    paused_environment.run_command("resume", reason="Upgraded.")
    return paused_environment


def count_payments(environment):
    return Counter(
        (charge.customer.removeprefix("cus_"), charge.amount)
        for charge in environment.stripe.payments()
    )


def list_refund_amounts(environment, customer_id):
    return [
        each.amount
        for each in environment.stripe.list_refunds()
        if each.customer == f"cus_{customer_id}"
    ]


def read_holds(environment):
    query = "SELECT customer_id, reason FROM billonce.billing_records WHERE state = 'held'"
    return dict(environment.execute_sql(query))


def test_the_pause_applies_after_the_upgrade(paused_environment):
    expected = count_payments(paused_environment)
    assert paused_environment.run_billing().cause == "paused"
    assert count_payments(paused_environment) == expected


@pytest.mark.parametrize("delay_days", [0, 2], ids=["keys_valid", "keys_expired"])
def test_each_open_bill_is_collected_exactly_once(environment, release, delay_days):
    """Stripe's idempotency keys expire after one day."""
    expected_payments = count_payments(environment) + Counter(UNCOLLECTED[release].items())
    expected_holds = read_holds(environment)
    reused = ("killed", "killed_unsent", "confirm_late", "debit", "declined")
    expected_intents = {name: environment.read_record(name).intent_id for name in reused}
    replaced_intent = environment.read_record("declined_without_charge").intent_id
    assert None not in (*expected_intents.values(), replaced_intent)

    environment.clock.advance(days=delay_days)
    for name in DECLINED_CUSTOMERS & UNCOLLECTED[release].keys():
        environment.stripe.set_method(f"cus_{name}", "ok")
    assert environment.run_billing().cause == "holds"
    # Long enough for bank debits to settle and for every retry to be due.
    environment.clock.advance(days=31)
    environment.run_sweep()
    for period in (OCTOBER, NOVEMBER):
        environment.run_billing(period)

    assert count_payments(environment) == expected_payments
    assert read_holds(environment) == expected_holds
    assert {environment.read_record(name).state for name in (*COMMON_UNCOLLECTED, "killed")} == {
        "paid"
    }
    assert environment.read_record("returned_debit").state == "failed"
    assert {name: environment.read_record(name).intent_id for name in reused} == expected_intents
    # A second decline with no charge would be undetectable on this intent, so it is replaced.
    status_by_intent = {intent.id: intent.status for intent in environment.stripe.list_intents()}
    assert status_by_intent[replaced_intent] == "canceled"


def test_carries_and_adjustments_reach_the_next_month(environment, release):
    usage = {"steady": 200_000, "small": 40, "restated": 6000}
    expected = {"steady": 202_500, "small": 60, "restated": 5700}
    if release == "53df212":
        # The credit of `refund_made` was already refunded.
        usage |= {"credited": 4000, "refund_made": 4000}
        expected |= {"credited": 3300, "refund_made": 4000}
    environment.clock.advance(days=31)
    environment.add_usage(usage, DECEMBER)
    environment.approve_budget(sum(expected.values()), DECEMBER)
    assert environment.run_billing(DECEMBER).status == "complete"
    assert environment.get_paid_amounts(DECEMBER) == expected


def test_a_closed_month_keeps_its_accepted_difference(environment):
    result = environment.run_command("reconcile", period=SEPTEMBER)
    assert "refunded" in {each["customer_id"] for each in result["differences"]}
    assert result["is_clean"]


def test_an_unpaid_bill_can_be_invoiced_and_no_paid_bill_is(environment):
    environment.run_billing()
    environment.clock.advance(days=5)
    environment.run_billing()
    expected_payments = count_payments(environment)
    old_invoice_ids = {invoice.id for invoice in environment.stripe.list_invoices()}
    environment.env["BILLONCE_COLLECTION"] = "net30"
    environment.stripe.set_email("cus_returned_debit", "billing@example.com")
    environment.stripe.set_address("cus_returned_debit", "FR")
    environment.run_billing()
    [invoice] = (
        each for each in environment.stripe.list_invoices() if each.id not in old_invoice_ids
    )
    record = environment.read_record("returned_debit")
    assert (record.state, record.invoice_id, invoice.total) == ("invoiced", invoice.id, 1200)
    assert count_payments(environment) == expected_payments


def test_a_payment_from_before_the_upgrade_can_be_refunded(environment):
    issue_refund(environment, "stated", 250)
    assert list_refund_amounts(environment, "stated") == [250]
    assert read_bill_figures(environment, "stated") == {"paid": 2250, "refunded": 250}


def test_a_receipt_settles_a_declined_bill_from_before_the_upgrade(environment):
    record_receipt(environment, "declined", 1300, "WIRE 9")
    environment.stripe.set_method("cus_declined", "ok")
    environment.clock.advance(days=8)
    environment.run_billing()
    assert (
        environment.read_record("declined").state,
        environment.list_payment_amounts("cus_declined"),
    ) == (
        "received",
        [],
    )


def test_a_released_hold_is_collected(environment):
    environment.run_action("release", customer_id="jump")
    environment.run_billing()
    assert environment.list_payment_amounts("cus_jump") == [4000, 40_000]


@only_53df212
def test_invoices_of_the_killed_run_are_completed_without_duplicates(environment):
    [draft] = environment.stripe.list_invoices("cus_draft_killed")
    assert draft.status == "draft"
    duplicates = watch_duplicate_collections(environment)
    environment.run_billing()
    [invoice] = list_issued_invoices(environment, "draft_killed")
    assert get_line_amounts(invoice) == {"API (2026-11)": 3000, "Seats (2026-11)": 900}
    assert (invoice.total, environment.read_record("draft_killed").state) == (3900, "invoiced")
    assert environment.read_record("invoice_killed").state == "paid"
    assert environment.list_payment_amounts("cus_invoice_killed") == [3800]
    assert duplicates == []


@only_53df212
def test_a_payment_of_an_open_invoice_is_recorded(environment):
    environment.stripe.pay_hosted(environment.read_record("net_open").invoice_id)
    # The first sweep only completes the snapshot's interrupted poll.
    sweep_for_notices(environment)
    sweep_for_notices(environment)
    assert read_bill_figures(environment, "net_open") == {"paid": 4200}


@only_53df212
def test_a_partial_receipt_is_not_repeated_and_can_be_completed(environment):
    record_receipt(environment, "net_partial", 1000, "WIRE 1")
    assert list_issued_invoices(environment, "net_partial")[0].amount_remaining == 3210
    record_receipt(environment, "net_partial", 3210, "WIRE 9")
    assert list_issued_invoices(environment, "net_partial")[0].status == "paid"
    assert read_bill_figures(environment, "net_partial") == {"paid": 4210}


@only_53df212
def test_a_taxed_invoice_gets_a_second_refund_with_tax(environment):
    issue_refund(environment, "invoice_taxed", 2000)
    assert list_refund_amounts(environment, "invoice_taxed") == [1190, 2380]
    assert read_bill_figures(environment, "invoice_taxed") == {"paid": 11_900, "refunded": 3570}


@only_53df212
@pytest.mark.parametrize(("name", "cents"), [("refund_in_doubt", 500), ("refund_unsent", 600)])
def test_repeating_a_refund_with_an_unknown_outcome_refunds_once(environment, name, cents):
    assert ("refund_unknown", name, cents) in list_follow_ups(environment)
    issue_refund(environment, name, cents)
    assert list_refund_amounts(environment, name) == [cents]
    assert ("refund_unknown", name, cents) not in list_follow_ups(environment)


@only_53df212
def test_polling_resumes_and_accepted_follow_ups_stay_accepted(environment):
    open_follow_ups = environment.run_command("status", period=NOVEMBER)["follow_ups"]
    [dispute] = (each for each in open_follow_ups if each["kind"] == "dispute")
    environment.stripe.close_dispute(dispute["reference"], won=True)
    sweep_for_notices(environment)
    sweep_for_notices(environment)
    kind_by_customer = {name: kind for kind, name, _ in list_follow_ups(environment)}
    assert read_bill_figures(environment, "refund_unseen") == {"paid": 4520, "refunded": 200}
    assert kind_by_customer["dispute_lost"] == "dispute_lost"
    assert not {"dispute_open", "refund_failed"} & kind_by_customer.keys()


@only_53df212
def test_accepted_drift_stays_accepted(environment):
    differences = environment.run_command("reconcile", period=NOVEMBER)["differences"]
    [drift] = (each for each in differences if each["customer_id"] == "drift_accepted")
    assert (drift["kind"], drift["explained"]) == ("drift", True)
