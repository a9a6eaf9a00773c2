"""The checks of halts and of payers pass for the product, and fail without its protections."""

from contextlib import nullcontext
from unittest.mock import patch

import pytest

from billonce.billing.context import Trigger
from billonce.billing.identity_check import IdentityCheck
from billonce.vault.controls import VaultControls
from chaos.actors import run_command_to_completion, start_run, start_spender
from chaos.final_checks import check_final_state
from chaos.identity_holds import list_held_records, start_identity_resolution
from chaos.recovery import run_recovery
from chaos.removals import REMOVALS
from chaos.restore_procedure import resume_billing
from chaos.second_ledger import run_second_ledger
from tests.chaos.interleaving import (
    PERIOD,
    advance_to_step,
    list_payment_amounts,
    run_billing,
    run_command,
)


def list_violated_checks(simulation):
    simulation.oracle.check_payments()
    return [violation.promise for violation in simulation.oracle.violations]


def run_without_resume(simulation):
    start_run(simulation, PERIOD, Trigger.MANUAL)
    simulation.run_until_idle()


def release_every_hold(simulation):
    for _ in range(3):
        run_billing(simulation)
        for record in list_held_records(
            run_command_to_completion(simulation, "status", period=PERIOD)
        ):
            run_command(simulation, "release", customer_id=record["customer_id"], again=True)


@pytest.mark.parametrize("is_removed", [False, True], ids=["kept", "removed"])
@pytest.mark.parametrize(
    ("change", "check"), [("change_customer_ids", "P1"), ("split_account", "payer limit")]
)
def test_only_the_payer_limit_stops_a_wrong_release(simulation, change, check, is_removed):
    with REMOVALS["payer-limit"](simulation.harness) if is_removed else nullcontext():
        run_billing(simulation)
        getattr(simulation.company, change)(simulation.ann)
        release_every_hold(simulation)
    assert list_violated_checks(simulation)[:1] == ([check] if is_removed else [])


def test_the_operator_renames_a_customer_with_rows_under_both_ids(simulation):
    run_billing(simulation)
    simulation.company.change_customer_ids(simulation.ann, keeps_old_rows=True)
    run_billing(simulation)
    [record] = list_held_records(run_command_to_completion(simulation, "status", period=PERIOD))
    assert start_identity_resolution(simulation, record)
    simulation.run_until_idle()
    assert run_billing(simulation).cause is None
    assert (list_payment_amounts(simulation), list_violated_checks(simulation)) == ([4900], [])


@pytest.mark.parametrize("is_removed", [False, True], ids=["kept", "removed"])
def test_a_charge_between_a_restore_and_its_resume_is_detected(simulation, is_removed):
    with REMOVALS["restore-halt"](simulation.harness) if is_removed else nullcontext():
        simulation.restore_backup(simulation.harness.create_backup(), ["ledger"])
        run_without_resume(simulation)
    assert list_violated_checks(simulation) == (["halts"] if is_removed else [])


def test_a_void_that_a_restore_lost_is_repeated_before_the_resume(simulation):
    simulation.company.set_method(simulation.ann, None)
    backup = simulation.harness.create_backup()
    run_billing(simulation)
    assert run_command(simulation, "void", customer_id="ann")
    simulation.oracle.record_void(PERIOD, "ann")
    simulation.oracle.account.excused.add((PERIOD, "ann"))
    simulation.restore_backup(backup, ["ledger", "vault"])
    simulation.company.set_method(simulation.ann, "ok")
    run_recovery(simulation)
    check_final_state(simulation)
    assert (list_payment_amounts(simulation), list_violated_checks(simulation)) == ([], [])


@pytest.mark.parametrize("has_confirmed_restore", [False, True])
def test_a_halt_with_no_unconfirmed_cause_is_detected(simulation, has_confirmed_restore):
    if has_confirmed_restore:
        simulation.restore_backup(simulation.harness.create_backup(), ["ledger"])
        resume_billing(simulation)
    assert list_violated_checks(simulation) == []
    simulation.harness.change_fingerprint()
    run_without_resume(simulation)
    assert list_violated_checks(simulation) == ["false halts"]


@pytest.mark.parametrize("is_removed", [False, True], ids=["kept", "removed"])
def test_a_charge_by_a_second_ledger_is_detected(simulation, is_removed):
    first_run = start_run(simulation, PERIOD, Trigger.MANUAL)
    advance_to_step(simulation, first_run, "proxy: intent.confirm")
    simulation.kill_process(first_run)
    simulation.run_until_idle()
    removal = patch.object(IdentityCheck, "check_ownership", lambda self, item: True)
    with removal if is_removed else nullcontext():
        run_second_ledger(simulation)
    assert list_violated_checks(simulation) == (["halts"] if is_removed else [])


@pytest.mark.parametrize("is_removed", [False, True], ids=["kept", "removed"])
def test_a_scripts_charge_after_close_is_detected(simulation, is_removed):
    run_billing(simulation)
    removal = patch.object(VaultControls, "close_periods", lambda self, periods: None)
    with removal if is_removed else nullcontext():
        assert run_command(simulation, "close")
    simulation.oracle.record_bill_end(PERIOD)
    start_spender(simulation, PERIOD, "extra", 1000)
    simulation.run_until_idle()
    assert list_violated_checks(simulation) == (["voids hold"] if is_removed else [])
