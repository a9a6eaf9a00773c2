from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from billonce.model.errors import BadInput, BillonceError, Refused
from billonce_sandbox.stripe import Fault
from billonce_sandbox.stripe.faults import FAULT_KINDS
from tests.books import (
    issue_refund,
    list_follow_ups,
    list_refunded_amounts,
    read_bill_figures,
    sweep_for_notices,
)
from tests.environment import PERIOD
from tests.forked import ForkedProcess
from tests.invoicing import add_bill, approve_and_run, list_differences

DECEMBER = "2026-12"
CALLS = {"charge": "refund.create", "invoice": "credit_note.create"}


@pytest.fixture(params=list(CALLS))
def terms(request, environment):
    """Customer `a` has paid $100 on these terms."""
    add_bill(environment, "a", {"API": 7000, "Seats": 3000}, request.param)
    add_bill(environment, "b", 10_000, "charge")
    approve_and_run(environment)
    return request.param


def bill_december(environment, terms, names="ab"):
    """Returns what `a` was charged for it."""
    environment.clock.advance(days=31)
    for name in names:
        add_bill(environment, name, 10_000, terms, period=DECEMBER)
    approve_and_run(environment, DECEMBER)
    return environment.list_payment_amounts("cus_a")[1:]


def test_the_question_moves_no_money_and_a_repeat_makes_no_second_refund(environment, terms):
    asked = environment.run_command(
        "refund_question", period=PERIOD, customer_id="a", amount_cents=2500
    )
    assert (asked["outcome"], list_refunded_amounts(environment)) == ("proposed", [])
    assert issue_refund(environment, "a", 2500, refund_id=asked["refund_id"])["outcome"] == "made"
    environment.clock.advance(days=2)
    assert issue_refund(environment, "a", 2500)["outcome"] == "exists"
    assert (
        issue_refund(environment, "a", 2500, again=True, refund_id=asked["refund_id"])["outcome"]
        == "exists"
    )
    assert (list_refunded_amounts(environment), read_bill_figures(environment, "a")) == (
        [2500],
        {"paid": 10_000, "refunded": 2500},
    )
    assert len(environment.stripe.list_credit_notes()) == (terms == "invoice")
    assert (
        sweep_for_notices(environment),
        environment.run_command("reconcile", period=PERIOD)["is_clean"],
    ) == ([], True)

    for _ in range(2):
        issue_refund(environment, "a", 2500, again=True, reason="A second outage")
    with pytest.raises(Refused, match=r"more than the \$50.00"):
        issue_refund(environment, "a", 5001)
    issue_refund(environment, "a", 5000)
    assert list_refunded_amounts(environment) == [2500, 2500, 5000]


def test_a_credit_note_gives_back_the_tax_too(environment):
    environment.env["BILLONCE_AUTOMATIC_TAX"] = "true"
    environment.stripe.set_tax({"DE": 19})
    add_bill(environment, "a", {"API": 7000, "Seats": 3000})
    environment.stripe.set_address("cus_a", "DE")
    approve_and_run(environment)
    assert issue_refund(environment, "a", 8000)["tax_cents"] == 1520
    assert issue_refund(environment, "a", 8000)["outcome"] == "exists"
    issue_refund(environment, "a", 2000)
    assert (list_refunded_amounts(environment), environment.stripe.get_account_balance()) == (
        [9520, 2380],
        0,
    )
    assert read_bill_figures(environment, "a") == {"paid": 11_900, "refunded": 11_900}


def test_an_invoice_with_a_credit_line_can_be_refunded_in_whole(environment):
    add_bill(environment, "a", {"API": 7000, "Goodwill": -2000})
    approve_and_run(environment)
    issue_refund(environment, "a", 5000)
    assert list_refunded_amounts(environment) == [5000]


@pytest.mark.parametrize("kind", FAULT_KINDS)
def test_after_any_fault_repeating_the_command_ends_in_one_refund(environment, terms, kind):
    environment.stripe.inject_fault(Fault(kind, CALLS[terms], times=None))
    with suppress(BillonceError):
        issue_refund(environment, "a", 2500)
    environment.stripe.clear_faults()
    for hours in (0, 2, 44):
        environment.clock.advance(hours=hours)
        with suppress(BillonceError):
            issue_refund(environment, "a", 2500)
        assert list_refunded_amounts(environment) in ([], [2500])
    if not list_refunded_amounts(environment):
        # Stripe stored an error, and two days later only a person may say that nothing came of it.
        assert kind == "stored_500"
        assert list_follow_ups(environment) == [("refund_unknown", "a", 2500)]
        issue_refund(environment, "a", 2500, again=True)
    assert (list_refunded_amounts(environment), list_follow_ups(environment)) == ([2500], [])
    assert read_bill_figures(environment, "a")["refunded"] == 2500


@pytest.mark.parametrize("moment", ["before_request", "after_request"])
def test_a_process_killed_at_the_call_refunds_once(environment, terms, moment):
    asked = {"period": PERIOD, "customer_id": "a", "amount_cents": 2500, "reason": "Checked."}
    with ForkedProcess(
        "run_operator_command", environment.clock(), "refund", asked, env=environment.env
    ) as process:
        setattr(
            environment.stripe,
            moment,
            lambda sent: sent.operation == CALLS[terms] and process.kill(),
        )
        assert process.wait(timeout=120) == -9
    setattr(environment.stripe, moment, None)
    environment.wait_for_lock_release()
    environment.clock.advance(hours=25)
    assert issue_refund(environment, "a", 2500)["outcome"] == "exists"
    assert list_refunded_amounts(environment) == [2500]


def test_operators_who_race_make_one_refund(environment, terms):
    def try_refund(_):
        with suppress(Refused):
            issue_refund(environment, "a", 2500)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(try_refund, range(4)))
    assert list_refunded_amounts(environment) == [2500]


def test_a_restore_brings_back_neither_the_refund_nor_the_credit_it_repaid(
    environment, terms, lost_in_a_restore
):
    environment.run_action("adjust", customer_id="a", amount_cents=-2500)
    with lost_in_a_restore():
        issue_refund(environment, "a", 2500)
    assert issue_refund(environment, "a", 2500)["outcome"] == "exists"
    assert (list_refunded_amounts(environment), bill_december(environment, terms)) == (
        [2500],
        [10_000],
    )


def test_a_restored_ledger_does_not_also_credit_a_refund_it_has_not_seen(
    environment, terms, lost_in_a_restore
):
    environment.run_action("adjust", customer_id="a", amount_cents=-2500)
    with lost_in_a_restore():
        issue_refund(environment, "a", 2500)
    assert bill_december(environment, terms) == [10_000]


def test_it_is_refused_during_a_dispute_and_allowed_once_that_is_won(environment, terms):
    dispute = environment.stripe.dispute(environment.read_record("a").charge_id, inquiry=True)
    with pytest.raises(Refused, match="disputed"):
        issue_refund(environment, "a", 2500)
    environment.stripe.close_dispute(dispute, won=True)
    issue_refund(environment, "a", 2500)
    assert list_refunded_amounts(environment) == [2500]


def test_what_a_lost_dispute_took_cannot_be_refunded(environment, terms):
    environment.stripe.close_dispute(
        environment.stripe.dispute(environment.read_record("a").charge_id), won=False
    )
    with pytest.raises(Refused, match=r"\$0.00"):
        issue_refund(environment, "a", 2500)
    assert list_refunded_amounts(environment) == []


def test_it_settles_the_drift_that_it_repays(environment, terms):
    environment.execute_sql(
        "UPDATE usage_events_daily SET amount_cents = 4500"
        " WHERE product = 'API' AND customer_id = 'a'"
    )
    assert list_differences(environment) == [("drift", "a")]
    issue_refund(environment, "a", 2500)
    assert environment.run_command("reconcile", period=PERIOD)["is_clean"]
    assert environment.run_action("adjust_from_drift")["adjustments"] == []
    assert bill_december(environment, terms) == [10_000]


def test_a_credit_is_given_after_all_if_its_refund_fails(environment, terms):
    environment.run_action("adjust", customer_id="a", amount_cents=-2500)
    issue_refund(environment, "a", 2500)
    environment.stripe.fail_refund(environment.stripe.list_refunds()[0].id)
    sweep_for_notices(environment)
    assert bill_december(environment, terms) == [7500]


def test_a_credit_that_a_later_bill_took_is_not_refunded_as_well(environment, terms):
    environment.run_action("adjust", customer_id="a", amount_cents=-2500)
    assert bill_december(environment, terms) == [7500]
    with pytest.raises(Refused, match="could repay it twice"):
        issue_refund(environment, "a", 2500)


def test_the_credit_of_a_customer_who_left_is_listed_with_its_refund(environment, terms):
    environment.run_action("adjust", customer_id="a", amount_cents=-2500)
    bill_december(environment, terms, "b")
    [waiting] = environment.run_command("status", period=PERIOD)["follow_ups"]
    assert waiting["commands"][0].startswith(
        "billonce refund --period 2026-11 --customer a --amount 2500"
    )
    issue_refund(environment, "a", 2500)
    assert list_follow_ups(environment) == []


def test_only_a_payment_can_be_refunded_and_only_by_a_positive_amount(environment):
    add_bill(environment, "a", 5000, "net30")
    add_bill(environment, "b", 5000, "charge")
    approve_and_run(environment)
    with pytest.raises(Refused, match="nothing to refund"):
        issue_refund(environment, "a", 100)
    with pytest.raises(BadInput, match="above zero"):
        issue_refund(environment, "b", -100)


def test_a_refund_that_was_just_resent_is_not_given_up(environment, terms):
    for fault, wait in ("lost_request", 23 * 60 - 1), ("stored_500_late_effect", 2):
        environment.stripe.inject_fault(Fault(fault, CALLS[terms], times=None))
        with pytest.raises(BillonceError, match="not known"):
            issue_refund(environment, "a", 2500)
        environment.stripe.clear_faults()
        environment.clock.advance(minutes=wait)
    with pytest.raises(Refused, match="may yet make it"):
        issue_refund(environment, "a", 2500, again=True)
    environment.clock.advance(hours=23)
    assert issue_refund(environment, "a", 2500)["outcome"] == "exists"
    assert list_refunded_amounts(environment) == [2500]
