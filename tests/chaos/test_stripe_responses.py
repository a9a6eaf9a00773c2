"""Combinations of Stripe responses that the campaign's histories rarely produce."""

import pytest

from billonce_sandbox.stripe import Fault
from chaos.final_checks import check_final_state
from chaos.reconciliation_checks import check_reconciliation
from chaos.recovery import run_recovery
from tests.chaos.interleaving import list_payment_amounts, restore_backup, run_billing


def recover_and_check(simulation):
    run_recovery(simulation)
    check_final_state(simulation)
    check_reconciliation(simulation)
    assert simulation.oracle.violations == []


@pytest.mark.parametrize("fault_kind", [None, "restore", "stored_500_after_effect"])
@pytest.mark.parametrize("method", ["pending_card", "pending_card_fails"])
def test_a_payment_is_pending_while_its_intent_shows_an_earlier_failed_charge(
    simulation, method, fault_kind
):
    backup = simulation.harness.create_backup()
    simulation.company.set_method(simulation.ann, "insufficient_funds")
    run_billing(simulation)
    simulation.stripe.declines_have_charge = False
    simulation.company.set_method(simulation.ann, method)
    simulation.clock.advance(days=8)
    if fault_kind == "stored_500_after_effect":
        simulation.stripe.inject_fault(Fault(fault_kind))
    run_billing(simulation)
    [intent], [failed] = simulation.stripe.list_intents(), simulation.stripe.list_charges()
    assert (intent.status, intent.latest_charge) == ("processing", failed.id)
    if fault_kind == "restore":
        restore_backup(simulation, backup)
    simulation.clock.advance(hours=25)
    assert run_billing(simulation).totals.counts == {"processing": 1}
    simulation.clock.advance(hours=25)
    run_billing(simulation)
    simulation.company.set_method(simulation.ann, "ok")
    recover_and_check(simulation)
    assert list_payment_amounts(simulation) == [4900]


@pytest.mark.parametrize("first_has_charge", [True, False])
def test_a_second_decline_with_no_charge_and_no_reply_is_one_attempt(simulation, first_has_charge):
    simulation.company.set_method(simulation.ann, "insufficient_funds")
    simulation.stripe.declines_have_charge = first_has_charge
    run_billing(simulation)
    simulation.stripe.declines_have_charge = False
    simulation.clock.advance(days=8)
    simulation.stripe.inject_fault(Fault("stored_500_after_effect"))
    run_billing(simulation)
    assert run_billing(simulation).totals.counts == {"declined": 1}
    assert sum(intent.confirms for intent in simulation.stripe.list_intents()) == 2
