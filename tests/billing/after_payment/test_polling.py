import pytest

from billonce.billing.poll import poll_stripe
from billonce.model.errors import Refused
from billonce_sandbox.stripe import Fault
from tests.books import list_follow_ups, read_bill_figures, record_receipt, sweep_for_notices
from tests.environment import PERIOD
from tests.invoicing import add_bill, approve_and_run, list_differences, list_issued_invoices


def create_paid_bills(environment, amounts, terms="charge", method="ok"):
    for name, cents in amounts.items():
        add_bill(environment, name, cents, terms, method)
    approve_and_run(environment)
    sweep_for_notices(environment, days=5)
    return [environment.read_record(name).charge_id for name in amounts]


@pytest.mark.parametrize("terms", ["charge", "invoice"])
def test_a_debit_returned_after_the_close_is_open_and_told_once_and_never_charged(
    environment, terms
):
    [charge] = create_paid_bills(environment, {"a": 9000}, terms, "bank_debit")
    environment.run_action("close")
    sweep_for_notices(environment, days=21)
    environment.stripe.return_debit(charge)
    environment.stripe.set_method("cus_a", "ok")

    [notice] = sweep_for_notices(environment)
    assert "'a': A bank debit was returned, so $90.00 is open again." in notice.text
    assert read_bill_figures(environment, "a") == {"paid": 9000, "disputed": 9000, "open": 9000}
    assert (sweep_for_notices(environment, days=3), list_follow_ups(environment)) == (
        [],
        [("returned", "a", 9000)],
    )
    assert environment.list_payment_amounts("cus_a") == [9000]

    record_receipt(environment, "a", 4000)
    assert environment.run_action("void", customer_id="a")["amount_cents"] == 5000
    assert read_bill_figures(environment, "a") == {
        "paid": 13_000,
        "disputed": 9000,
        "written_off": 5000,
    }
    assert environment.run_command("status")["waiting"] == []


def test_a_won_dispute_is_cash_and_a_partly_lost_one_is_not(environment):
    won, lost, _ = create_paid_bills(environment, {"a": 4000, "b": 10_000, "c": 3000})
    disputes = environment.stripe.dispute(won), environment.stripe.dispute(lost, amount=1500)
    assert len(sweep_for_notices(environment)) == 1
    assert list_follow_ups(environment) == [("dispute", "a", 4000), ("dispute", "b", 1500)]
    with pytest.raises(Refused, match="still in dispute"):
        environment.run_action("void", customer_id="a")

    environment.stripe.close_dispute(disputes[0], won=True)
    environment.stripe.close_dispute(disputes[1], won=False)
    sweep_for_notices(environment)
    assert list_follow_ups(environment) == [("dispute_lost", "b", 1500)]
    [(cash,)] = environment.execute_sql(
        "SELECT sum(collected_cents) FROM billonce_reporting.movements"
    )
    assert cash == environment.stripe.get_account_balance() == 15_500
    assert list_differences(environment) == [("dispute", "b")]


def test_an_inquiry_takes_no_money_and_still_needs_an_answer(environment):
    [charge] = create_paid_bills(environment, {"a": 4000})
    environment.stripe.dispute(charge, inquiry=True)
    sweep_for_notices(environment)
    assert (read_bill_figures(environment, "a"), list_follow_ups(environment)) == (
        {"paid": 4000},
        [("dispute", "a", 4000)],
    )


def test_a_dashboard_refund_in_a_closed_month_waits_until_it_is_accepted(environment):
    [charge] = create_paid_bills(environment, {"a": 4000})
    environment.run_action("close")
    environment.stripe.refund(charge, 1000)
    assert len(sweep_for_notices(environment)) == 1
    assert read_bill_figures(environment, "a") == {"paid": 4000, "refunded": 1000}
    [waiting] = environment.run_command("status", period=PERIOD)["follow_ups"]
    environment.run_action("accept", difference=waiting["id"])
    assert (list_follow_ups(environment), sweep_for_notices(environment)) == ([], [])


def test_a_refund_that_fails_is_cash_again_and_needs_a_person(environment):
    [charge] = create_paid_bills(environment, {"a": 4000})
    made = environment.stripe.refund(charge, 1000)
    sweep_for_notices(environment)
    environment.stripe.fail_refund(made)
    sweep_for_notices(environment)
    assert read_bill_figures(environment, "a") == {"paid": 4000}
    assert list_follow_ups(environment) == [("refund_failed", "a", 1000)]
    environment.stripe.refund(charge, 1500)
    sweep_for_notices(environment)
    assert list_follow_ups(environment) == [("refund_failed", "a", 1000)]
    environment.stripe.refund(charge, 1000)
    sweep_for_notices(environment)
    assert list_follow_ups(environment) == []


@pytest.mark.parametrize(
    ("act", "figures", "waits"),
    [
        ("pay_hosted", {"paid": 5000}, []),
        ("mark_paid_out_of_band", {"paid": 5000}, []),
        ("credit_invoice", {}, []),
        ("void_invoice", {"open": 5000}, ["invoice_ended"]),
        ("mark_uncollectible", {"open": 5000}, ["invoice_ended"]),
    ],
)
@pytest.mark.parametrize("days", [0, 45], ids=["from events", "from lists"])
def test_what_becomes_of_a_closed_months_invoice_is_recorded(
    environment, act, figures, waits, days
):
    create_paid_bills(environment, {"a": 5000}, "net90")
    environment.run_action("close")
    getattr(environment.stripe, act)(list_issued_invoices(environment, "a")[0].id)
    sweep_for_notices(environment, days=days, hours=1)
    assert (
        read_bill_figures(environment, "a"),
        [each[0] for each in list_follow_ups(environment)],
    ) == (
        figures,
        waits,
    )


def test_an_overdue_invoice_is_told_once_and_shown_by_age(environment):
    create_paid_bills(environment, {"a": 5000}, "net30")

    def list_days_overdue():
        return [each["days_overdue"] for each in environment.run_command("status")["open_by_age"]]

    assert list_days_overdue() == [None]
    assert (len(sweep_for_notices(environment, days=27)), list_days_overdue()) == (1, [0])
    assert (len(sweep_for_notices(environment, days=62)), list_days_overdue()) == (0, [61])


def test_a_gap_longer_than_stripe_keeps_events_is_caught_up_from_its_lists(environment):
    refunded, disputed, _ = create_paid_bills(environment, {"a": 4000, "b": 5000, "c": 6000})
    dispute = environment.stripe.dispute(disputed)
    sweep_for_notices(environment)
    environment.stripe.refund(refunded)
    environment.stripe.close_dispute(dispute, won=True)
    sweep_for_notices(environment, days=40)
    assert read_bill_figures(environment, "a") == {"paid": 4000, "refunded": 4000}
    assert read_bill_figures(environment, "b") == {"paid": 5000}


def test_a_new_payment_method_brings_the_next_try_forward(environment):
    add_bill(environment, "a", 4000, "charge", "insufficient_funds")
    approve_and_run(environment)
    sweep_for_notices(environment)
    assert len(environment.list_requests("intent.confirm")) == 1
    environment.stripe.set_method("cus_a", "ok")
    sweep_for_notices(environment)
    assert environment.list_payment_amounts("cus_a") == [4000]


@pytest.mark.parametrize("customers", [2, 40])
def test_an_idle_poll_costs_two_requests(environment, customers):
    create_paid_bills(environment, {f"c{number}": 4000 for number in range(customers)})
    environment.run_action("close")
    sweep_for_notices(environment)
    before = len(environment.stripe.requests)
    sweep_for_notices(environment, minutes=15)
    assert len(environment.stripe.requests) == before
    sweep_for_notices(environment, minutes=30)
    made = [each.operation for each in environment.stripe.requests[before:]]
    assert made == ["charge.retrieve", "event.list"]


def test_a_poll_that_keeps_running_out_of_time_still_gets_there(environment):
    charges = create_paid_bills(environment, dict.fromkeys("abc", 4000))
    for charge in charges:
        environment.stripe.refund(charge, 100)
    for _ in range(6):
        with environment.open_app() as app:
            poll_stripe(app.billing, has_time=lambda: False)
    assert [read_bill_figures(environment, name)["refunded"] for name in "abc"] == [100] * 3


def test_a_poll_that_keeps_failing_is_told_once_and_loses_nothing(environment):
    [charge] = create_paid_bills(environment, {"a": 4000})
    environment.stripe.refund(charge, 100)
    environment.stripe.inject_fault(Fault("unavailable", "event.list", times=None))
    assert [len(sweep_for_notices(environment, "not_polled")) for _ in range(4)] == [0, 0, 1, 0]
    assert environment.run_command("status")["waiting"][0]["kind"] == "not_polled"

    environment.stripe.clear_faults()
    sweep_for_notices(environment)
    assert read_bill_figures(environment, "a")["refunded"] == 100
    assert "not_polled" not in [
        each["kind"] for each in environment.run_command("status")["waiting"]
    ]


def test_a_key_that_may_not_read_events_or_disputes_still_bills_and_reconciles(environment):
    rights = {"payment_intents": "write"}
    rights |= dict.fromkeys(("customers", "charges", "payment_methods"), "read")
    environment.env["STRIPE_SECRET_KEY"] = environment.stripe.add_restricted_key(rights)
    del environment.env["BILLONCE_TERMS_COLUMN"]
    [charge] = create_paid_bills(environment, {"a": 4000})
    environment.stripe.dispute(charge)
    assert list_differences(environment) == [("dispute", "a")]
    assert any("Events" in warning for warning in environment.run_command("doctor")["warnings"])


def test_a_customer_is_found_by_any_of_stripes_ids(environment):
    [charge, _] = create_paid_bills(environment, {"a": 4000, "b": 5000}, "invoice")
    record, made = environment.read_record("a"), environment.stripe.refund(charge, 100)
    sweep_for_notices(environment)
    for known in (
        "cus_a",
        charge,
        made,
        record.intent_id,
        record.invoice_id,
        record.invoice_number,
    ):
        assert environment.run_command("status", customer=known)["customer_id"] == "a"


def test_drift_is_credited_only_once_its_payments_dispute_is_won(environment):
    charges = create_paid_bills(
        environment, {"won": 4000, "lost": 4000, "open": 4000, "inquiry": 4000}
    )
    won, lost, _ = map(environment.stripe.dispute, charges[:3])
    environment.stripe.dispute(charges[3], inquiry=True)
    environment.stripe.close_dispute(won, won=True)
    environment.stripe.close_dispute(lost, won=False)
    environment.execute_sql("UPDATE usage_events_daily SET amount_cents = 3500")
    made = environment.adjust_from_drift()["adjustments"]
    assert [(each["customer_id"], each["amount_cents"]) for each in made] == [("won", -500)]


def test_a_month_that_is_found_again_after_a_later_one_gets_its_refunds(
    environment, lost_in_a_restore
):
    with lost_in_a_restore():
        [charge] = create_paid_bills(environment, {"a": 4000})
        environment.stripe.refund(charge, 500)
    environment.clock.advance(days=62)
    environment.add_approved_usage({"a": 4000}, "2027-01")
    environment.run_billing("2027-01")
    sweep_for_notices(environment)
    environment.clock.advance(hours=1)
    environment.add_approved_usage({"a": 4000})
    # The backup predates the ledger's id, so Stripe's objects are another ledger's.
    assert environment.run_billing().cause == "ledger_halted"
    environment.run_command("resume", reason="Restored.")
    environment.run_billing()
    sweep_for_notices(environment)
    assert read_bill_figures(environment, "a") == {"paid": 4000, "refunded": 500}
