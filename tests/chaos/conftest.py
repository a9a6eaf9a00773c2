import pytest

from chaos.actors import start_approval
from chaos.company import SimulatedCustomer
from chaos.harness import open_harness
from chaos.simulation import SimulationState
from tests.chaos.interleaving import PERIOD


@pytest.fixture
def harness(postgres, migrated_template):
    with (
        postgres.lease_template_copy(migrated_template) as name,
        open_harness(postgres.get_url(name)) as harness,
    ):
        yield harness


@pytest.fixture
def simulation(harness):
    """Customer `ann` owes 4900 and has a valid card. The budget covers twice that amount."""
    simulation = SimulationState(harness, seed=1)
    assert not simulation.stripe.list_charges()
    simulation.ann = SimulatedCustomer("ann", "ann", "cus_ann", "customer_id", cents={PERIOD: 4900})
    simulation.company.people, simulation.company.periods = [simulation.ann], [PERIOD]
    simulation.company.set_method(simulation.ann, "ok")
    simulation.company.publish_usage()
    start_approval(simulation, PERIOD, 9800)
    simulation.run_until_idle()
    return simulation
