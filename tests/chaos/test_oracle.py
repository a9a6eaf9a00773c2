"""The campaign can fail: each check detects a product that violates its invariant."""

import logging
from contextlib import nullcontext
from unittest.mock import patch

import pytest

from billonce.billing.context import Trigger
from billonce.model.period import Period
from billonce.services.stripe.keys import LeasedKey
from chaos.actors import start_approval, start_run, start_spender
from chaos.company import NOT_ENDED
from chaos.final_checks import check_final_state, check_secrets
from chaos.reconciliation_checks import check_reconciliation
from chaos.removals import REMOVALS
from tests.chaos.interleaving import (
    PERIOD,
    advance_to_step,
    restore_backup,
    run_billing,
    run_command,
)


def suspend_run_and_drop_lock(simulation):
    sleeper = start_run(simulation, PERIOD, Trigger.MANUAL)
    advance_to_step(simulation, sleeper, "proxy: customer.retrieve")
    next(lease for lease in simulation.harness.pool.leases if lease.holds_lock).close()
    start_run(simulation, PERIOD, Trigger.SWEEP).run_until_yield()
    simulation.processes.pop()
    simulation.clock.advance(hours=25)


def restore_backup_after_one_day(simulation):
    backup = simulation.harness.create_backup()
    run_billing(simulation)
    restore_backup(simulation, backup)
    simulation.clock.advance(hours=25)
    run_billing(simulation)


def void_bill_during_run(simulation):
    runner = start_run(simulation, PERIOD, Trigger.MANUAL)
    advance_to_step(simulation, runner, "proxy: customer.retrieve")
    runner.frozen_for = 1
    assert run_command(simulation, "void", customer_id="ann")


def run_concurrent_spenders(simulation):
    for spender in [start_spender(simulation, PERIOD, name, 6000) for name in ("one", "two")]:
        advance_to_step(simulation, spender, "proxy: intent.confirm")
        advance_to_step(simulation, spender, "vault: SELECT admit")


def open_incident_after_plan(simulation):
    advance_to_step(simulation, start_run(simulation, PERIOD, Trigger.MANUAL), "proxy: intent.list")
    simulation.montecarlo.open_alert()
    simulation.oracle.add_barrier("an alert is open")


def list_violated_checks(simulation):
    simulation.run_until_idle()
    simulation.oracle.check_payments()
    return [violation.promise for violation in simulation.oracle.violations]


CASES = [
    ("intent-first", suspend_run_and_drop_lock, "P1"),
    ("catch-up", restore_backup_after_one_day, "P1"),
    # The database's constraints reject the stale write.
    ("compare-and-set", void_bill_during_run, "clean errors"),
    ("atomic-reservation", run_concurrent_spenders, "P3"),
    ("gate-recheck", open_incident_after_plan, "P4"),
]


@pytest.mark.parametrize(("removed", "history", "promise"), CASES, ids=[c[0] for c in CASES])
@pytest.mark.parametrize("is_removed", [False, True], ids=["kept", "removed"])
def test_a_history_fails_only_without_its_protection(
    simulation, removed, history, promise, is_removed
):
    with REMOVALS[removed](simulation.harness) if is_removed else nullcontext():
        history(simulation)
        assert list_violated_checks(simulation) == ([promise] if is_removed else [])


def test_a_payment_that_the_ledger_lacks_is_noticed_twice(simulation):
    advance_to_step(
        simulation, process := start_run(simulation, PERIOD, Trigger.MANUAL), "proxy: intent.create"
    )
    backup = simulation.harness.create_backup()
    process.run_until_yield()
    simulation.processes.clear()
    restore_backup(simulation, backup)
    check_final_state(simulation)
    check_reconciliation(simulation)
    assert list_violated_checks(simulation) == ["P2", "reconciles"]


@pytest.mark.parametrize(("captured", "promises"), [(False, []), (True, ["P1"])])
def test_a_pending_card_counts_with_no_charge_and_an_authorization_does_not(
    simulation, captured, promises
):
    simulation.company.set_method(simulation.ann, "pending_card")
    run_billing(simulation)
    assert simulation.stripe.list_charges() == []
    simulation.stripe.add_charge(
        "cus_ann", 4900, description=f"Billing for {PERIOD}", captured=captured
    )
    assert list_violated_checks(simulation) == promises


def test_billing_a_month_that_has_not_ended_is_noticed(simulation):
    start_approval(simulation, NOT_ENDED, 4900)
    simulation.run_until_idle()
    with patch.object(Period, "has_ended", lambda period, now: True):
        start_run(simulation, NOT_ENDED, Trigger.SCHEDULE)
        assert list_violated_checks(simulation) == ["P5"]


def test_a_vault_key_in_a_log_is_noticed(simulation):
    def log_secret(key):
        secret = key.get_or_mint_key().secret
        logging.getLogger("billonce.anything").debug("Using %s", secret.get_secret_value())
        return secret

    with patch.object(LeasedKey, "get_secret", log_secret):
        run_billing(simulation)
    check_secrets(simulation)
    assert list_violated_checks(simulation) == ["P6"]
