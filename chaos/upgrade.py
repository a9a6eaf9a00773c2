"""An upgrade history starts from a snapshot in which a released version billed the first month."""

from billonce.billing.notices import Notice
from billonce.model.period import Period
from chaos.simulation import SimulationState
from chaos.snapshots import Snapshot


def migrate_snapshot(simulation: SimulationState, snapshot: Snapshot) -> None:
    """`Scene` has already loaded the snapshot's customers and Stripe account."""
    document = snapshot.read_document()
    period = document["billed_period"]
    simulation.oracle.record_approval(period, document["approved_totals"], from_the_start=True)
    simulation.oracle.opened.add(period)
    simulation.oracle.unattributed_intents = set(document["unattributed_intents"])
    for notice in document["notices"]:
        notice_period = Period.parse(notice["period"])
        simulation.inbox.add(
            Notice(notice_period, notice["kind"], notice["headline"], notice["text"])
        )
    with simulation.harness.create_scratch_database() as url:
        snapshot.load_database(url)
        simulation.harness.migrate_and_copy(url)
    simulation.oracle.check_payments()
