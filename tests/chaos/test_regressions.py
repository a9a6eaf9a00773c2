"""Regression tests: the minimal history for each bug that was found in the product."""

import pytest

from billonce.billing.context import Trigger
from billonce.billing.plan import plan_period
from billonce.model.period import Period
from billonce.model.result import RunStoppedError
from billonce_sandbox.stripe import Fault
from chaos.actors import start_approval, start_command, start_run
from tests.chaos.interleaving import (
    PERIOD,
    advance_to_step,
    list_payment_amounts,
    restore_backup,
    run_billing,
    run_command,
)
from tests.environment import revert_cancel_in_vault


def test_a_payment_that_another_process_adopts_still_holds_its_rekeyed_customer(simulation):
    backup = simulation.harness.create_backup()
    run_billing(simulation)
    restore_backup(simulation, backup)
    simulation.company.change_customer_ids(simulation.ann)
    planned = start_run(simulation, PERIOD, Trigger.MANUAL)
    advance_to_step(simulation, planned, "proxy: intent.list")
    planned.frozen_for = 5
    start_command(simulation, "reconcile", period=PERIOD, adopt=True)
    simulation.run_until_idle()
    assert list_payment_amounts(simulation) == [4900]
    assert run_billing(simulation).totals.counts == {"paid": 1, "held": 1}


def test_an_earlier_charge_that_another_process_finds_still_holds_its_customer(simulation):
    simulation.stripe.add_charge("cus_ann", 4800, description=f"Billing for {PERIOD}")
    planned = start_run(simulation, PERIOD, Trigger.MANUAL)
    advance_to_step(simulation, planned, "proxy: intent.list")
    planned.frozen_for = 5
    start_command(simulation, "reconcile", period=PERIOD, adopt=True)
    simulation.run_until_idle()
    assert list_payment_amounts(simulation) == [4800]
    assert run_billing(simulation).totals.counts == {"held": 1}


def test_an_attempt_that_outlives_a_restore_and_a_void_is_recorded(simulation):
    """A known limit: until the next catch-up, a void cannot cancel what the ledger has lost."""
    advance_to_step(
        simulation, start_run(simulation, PERIOD, Trigger.MANUAL), "proxy: intent.create"
    )
    backup = simulation.harness.create_backup()
    simulation.stripe.inject_fault(Fault("stored_500_late_effect"))
    simulation.run_until_idle()
    restore_backup(simulation, backup)
    assert run_command(simulation, "void", customer_id="ann")["state"] == "void"
    simulation.clock.advance(days=1)
    assert run_billing(simulation).totals.counts == {"paid": 1}
    assert list_payment_amounts(simulation) == [4900]


@pytest.mark.parametrize("write_off", [False, True])
def test_a_month_that_was_never_planned_is_not_closed_with_its_usage_unnamed(simulation, write_off):
    first = start_run(simulation, PERIOD, Trigger.SCHEDULE)
    advance_to_step(simulation, first, "monte carlo: query")
    simulation.kill_process(first)
    simulation.run_until_idle()
    closed = run_command(simulation, "close", write_off=write_off)
    if write_off:
        assert closed["counts"] == {"void": 1}
    else:
        assert closed is None
        assert run_billing(simulation).totals.counts == {"paid": 1}
    assert run_command(simulation, "reconcile")["is_clean"]


def test_a_payment_adopted_after_a_restore_does_not_swallow_a_carry_that_it_lacked(simulation):
    backup = simulation.harness.create_backup()
    run_billing(simulation)
    restore_backup(simulation, backup)
    simulation.ann.cents["2026-10"] = 41
    simulation.company.publish_usage()
    start_approval(simulation, "2026-10", 0)
    simulation.run_until_idle()
    start_run(simulation, "2026-10", Trigger.MANUAL)
    simulation.run_until_idle()
    assert run_billing(simulation).totals.counts == {"paid": 1}
    assert run_command(simulation, "reconcile")["is_clean"]
    waiting = simulation.harness.execute_sql(
        "SELECT amount_cents FROM billonce.adjustments WHERE to_period IS NULL"
    )
    assert waiting == [(41,)]


@pytest.mark.parametrize("cause", [None, "spend_cap"])
def test_a_restored_vault_frees_what_it_held_for_a_canceled_intent(environment, cause):
    method = environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    with revert_cancel_in_vault(environment, 4900):
        environment.restate_usage("a", 4800)
        environment.run_billing()
        environment.run_billing()
    environment.execute_sql("UPDATE billonce.periods SET cause = %s", cause)
    environment.stripe.set_behaviour(method, "ok")
    environment.clock.advance(days=8)
    assert environment.run_billing().cause == "spend_cap"
    assert environment.run_billing().status == "complete"
    assert environment.get_paid_amounts() == {"a": 4800}


def test_a_run_that_lost_its_lock_does_not_plan_a_month_that_has_been_closed(environment):
    environment.add_approved_usage({"ann": 4900})
    environment.run_billing()
    environment.run_action("close")
    environment.add_usage({"late": 700})
    with environment.open_app() as app, pytest.raises(RunStoppedError, match="was closed"):
        plan_period(app.billing, Period.parse(PERIOD))
    assert environment.read_record("late") is None
    assert not environment.run_command("reconcile", period=PERIOD)["is_clean"]


def start_refund(simulation, reason):
    refund = {"customer_id": "ann", "amount_cents": 200, "reason": reason}
    return start_command(simulation, "refund", period=PERIOD, **refund)


@pytest.mark.parametrize("step", ["proxy: charge.retrieve", "proxy: refund.create"])
def test_a_refund_that_stalls_for_a_day_and_loses_its_lock_is_not_made_twice(simulation, step):
    run_billing(simulation)
    stalled = start_refund(simulation, "Outage")
    advance_to_step(simulation, stalled, step)
    next(lease for lease in simulation.harness.pool.leases if lease.holds_lock).close()
    start_refund(simulation, "The outage").run_until_yield()
    simulation.processes.pop()
    simulation.clock.advance(hours=25)
    simulation.run_until_idle()
    assert [each.amount for each in simulation.stripe.list_refunds()] == [200]


def test_a_credit_that_is_made_while_a_refund_is_worked_out_is_not_given_as_well(simulation):
    run_billing(simulation)
    simulation.company.reduce_usage(simulation.ann, PERIOD, 200)
    refunding = start_refund(simulation, "Overcharge")
    advance_to_step(simulation, refunding, "proxy: charge.retrieve")
    simulation.processes.remove(refunding)
    fingerprint = run_command(simulation, "adjust_from_drift")["fingerprint"]
    assert run_command(simulation, "adjust_from_drift", fingerprint=fingerprint)["applied"]
    simulation.processes.append(refunding)
    simulation.run_until_idle()
    assert simulation.stripe.list_refunds() == []
    assert (
        run_command(simulation, "refund", customer_id="ann", amount_cents=200)["settles_cents"]
        == 200
    )
    assert simulation.harness.execute_sql("SELECT sum(amount_cents) FROM billonce.adjustments") == [
        (0,)
    ]


def test_a_payment_adopted_by_a_bill_that_fell_to_zero_still_holds_its_rekeyed_customer(simulation):
    simulation.company.set_method(simulation.ann, None)
    assert run_billing(simulation).totals.counts == {"failed": 1}
    backup = simulation.harness.create_backup()
    simulation.company.set_method(simulation.ann, "ok")
    run_command(simulation, "retry", customer_id="ann")
    assert run_billing(simulation).totals.counts == {"paid": 1}
    restore_backup(simulation, backup)
    simulation.company.change_customer_ids(simulation.ann)
    counts = run_billing(simulation).totals.counts
    assert list_payment_amounts(simulation) == [4900]
    assert counts == {"paid": 1, "held": 1}


def test_a_second_id_that_arrives_after_the_first_approval_is_not_charged(simulation):
    # The budget of 9900 has room for both ids.
    run_command(simulation, "approve", expected_totals={"usd": 9000})
    simulation.company.change_customer_ids(simulation.ann, keeps_old_rows=True)
    assert (run_billing(simulation).cause, list_payment_amounts(simulation)) == (
        "needs_approval",
        [],
    )
