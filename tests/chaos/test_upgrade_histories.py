"""Histories that start from the snapshots of released versions."""

import pytest

from chaos.features import Features
from chaos.final_checks import check_final_state, read_bills
from chaos.history import run_history
from chaos.simulation import SimulationState
from chaos.snapshots import RELEASES, Snapshot, list_campaign_snapshots
from chaos.upgrade import migrate_snapshot


def build_features(snapshot):
    return Features(months=2, after_payment=True).apply_snapshot(snapshot)


@pytest.mark.parametrize("release", RELEASES)
def test_every_snapshot_migrates_with_its_bills(harness, release):
    snapshots = [each for each in list_campaign_snapshots() if each.release == release]
    assert len(snapshots) == 16
    for snapshot in snapshots:
        simulation = SimulationState(harness, 1, build_features(snapshot))
        migrate_snapshot(simulation, snapshot)
        expected = {person.customer_id for person in simulation.company.people}
        assert {bill.customer_id for bill in read_bills(simulation)} == expected, snapshot
        assert simulation.oracle.violations == [], snapshot


@pytest.mark.parametrize("release", RELEASES)
def test_a_history_from_a_snapshot_with_a_payment_in_flight_has_no_violation(harness, release):
    name = {"e24821e": "campaign/13", "53df212": "campaign/14"}[release]
    history = run_history(harness, 1, build_features(Snapshot(release, name)))
    assert history.violations == []


def test_the_oracle_detects_a_payment_that_a_migration_loses(harness):
    snapshot = Snapshot("e24821e", "campaign/03")
    simulation = SimulationState(harness, 1, build_features(snapshot))
    migrate_snapshot(simulation, snapshot)
    harness.execute_sql("DELETE FROM billonce.billing_records")
    check_final_state(simulation)
    [violation] = simulation.oracle.violations
    assert "The ledger lacks it" in violation.what
