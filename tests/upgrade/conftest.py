import pytest

from billonce_sandbox.clock import SettableClock
from chaos.snapshots import RELEASES, Snapshot
from tests.environment import BillingTestEnvironment


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def unmigrated_environment(release, empty_database_url):
    """The current code on the database and the Stripe account that `release` left."""
    snapshot = Snapshot(release, "billing")
    snapshot.load_database(empty_database_url)
    with BillingTestEnvironment(
        empty_database_url, SettableClock(snapshot.read_time())
    ) as environment:
        snapshot.load_stripe(environment.stripe)
        environment.env |= snapshot.read_document()["settings"]
        yield environment
