"""The checks of amounts, terms, refunds and notices can fail, and pass for the product as it is."""

from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import pytest

from billonce.billing.notices import Notifier
from billonce.ledger.notices import Notices
from chaos import enumeration
from chaos.company import SHARER, SimulatedCustomer
from chaos.expected_books import Dispute, Refund
from chaos.features import Features
from chaos.final_checks import check_final_state
from chaos.follow_ups import check_follow_ups
from chaos.operators import Operator
from chaos.reconciliation_checks import check_reconciliation
from chaos.recovery import run_recovery, run_sweep
from chaos.regressions import CASES
from tests.chaos.interleaving import PERIOD, restore_backup, run_billing, run_command


def list_violated_checks(simulation):
    run_recovery(simulation)
    check_final_state(simulation)
    check_follow_ups(simulation)
    check_reconciliation(simulation)
    return [violation.promise for violation in simulation.oracle.violations]


def restore_before_pending_card(simulation):
    backup = simulation.harness.create_backup()
    simulation.company.set_method(simulation.ann, "pending_card")
    run_billing(simulation)
    restore_backup(simulation, backup)
    simulation.clock.advance(hours=25)
    run_billing(simulation)


def delete_declined_usage_row(simulation):
    bob = SimulatedCustomer("bob", "bob", "cus_bob", None, cents={PERIOD: 4000})
    simulation.company.people.append(bob)
    simulation.company.set_method(bob, "insufficient_funds")
    simulation.company.publish_usage()
    run_billing(simulation)
    del bob.cents[PERIOD]
    simulation.need_a_run.add(PERIOD)


def add_shared_earlier_charge(simulation):
    simulation.company.people.append(
        SimulatedCustomer(SHARER, SHARER, "cus_ann", None, cents={PERIOD: 4000})
    )
    simulation.company.publish_usage()
    simulation.stripe.add_charge("cus_ann", 7777, description=f"Billing for {PERIOD}")
    run_billing(simulation)


def refund_then_credit_overcharge(simulation):
    run_billing(simulation)
    [charge] = simulation.stripe.payments()
    made = simulation.stripe.refund(charge.id, 2000)
    simulation.oracle.account.refunds.append(Refund("ann", PERIOD, charge.id, 2000, True, made))
    simulation.company.reduce_usage(simulation.ann, PERIOD, 2000)
    Operator(simulation).adjust_from_drift(PERIOD)
    simulation.run_until_idle()


@pytest.mark.parametrize("is_put_back", [False, True], ids=["mended", "put back"])
@pytest.mark.parametrize(
    ("fault", "history", "promise"),
    [
        ("payment-without-charge", restore_before_pending_card, "P1"),
        ("missing-row", delete_declined_usage_row, "P2"),
        ("unrelated-charge", add_shared_earlier_charge, "P1"),
        ("refund-and-credit", refund_then_credit_overcharge, "P7"),
    ],
)
def test_a_fault_that_is_put_back_is_noticed(simulation, fault, history, promise, is_put_back):
    with CASES[fault](simulation.harness) if is_put_back else nullcontext():
        history(simulation)
        assert list_violated_checks(simulation)[:1] == ([promise] if is_put_back else [])


@pytest.mark.parametrize("is_sent", [True, False])
def test_a_dispute_in_a_closed_month_must_reach_a_person(simulation, is_sent):
    run_billing(simulation)
    assert run_command(simulation, "close")
    [charge] = simulation.stripe.payments()
    dispute = Dispute(simulation.stripe.dispute(charge.id), "ann", PERIOD, 4900, "open")
    simulation.oracle.account.disputes.append(dispute)
    with (
        nullcontext()
        if is_sent
        else patch.object(Notifier, "send_follow_up_notices", lambda self: None)
    ):
        assert list_violated_checks(simulation) == ([] if is_sent else ["P8"])


def test_a_notice_that_each_sweep_repeats_is_noticed(simulation):
    run_billing(simulation)
    simulation.inbox.expect_no_repeats()
    with patch.object(Notices, "was_sent", lambda *_: False):
        assert run_sweep(simulation) and run_sweep(simulation)
    assert [violation.promise for violation in simulation.oracle.violations] == ["P8"]


def test_a_charge_against_a_customers_terms_is_noticed(simulation):
    simulation.ann.terms[PERIOD] = ["net30"]
    run_billing(simulation)
    assert list_violated_checks(simulation) == ["right terms"]


def test_an_invoice_without_its_tax_is_noticed(simulation):
    simulation.settings = simulation.settings.model_copy(update={"billonce_collection": "invoice"})
    with patch.object(simulation.oracle, "_features", replace(Features(), tax=True)):
        run_billing(simulation)
    assert list_violated_checks(simulation) == ["right amounts"]


def test_a_write_off_that_nobody_asked_for_is_noticed(simulation):
    simulation.company.set_method(simulation.ann, "insufficient_funds")
    run_billing(simulation)
    assert run_command(simulation, "void", customer_id="ann")
    assert list_violated_checks(simulation) == ["P2"]


def test_a_lost_confirm_is_played_with_every_second_fault(harness):
    *_, last = (
        strike
        for strike in enumeration.FaultCase(harness, "charge", ()).list_later_faults()
        if strike.kind == "stored_500_after_effect"
    )
    history = enumeration.run_fault_pairs(harness, 1, "charge", last)
    assert history.violations == []
    assert history.payments == history.events.total() > 4
