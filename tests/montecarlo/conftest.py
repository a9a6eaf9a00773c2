import pytest
from pydantic import SecretStr

from billonce.services.montecarlo.monitor import MonteCarlo, WatchConfig
from billonce.services.montecarlo.transport import GraphQL
from billonce_http import serve_wsgi
from billonce_sandbox.montecarlo import MonteCarloSimulator

TABLE = "analytics:billing.usage_events_daily"


@pytest.fixture
def mc(clock):
    return MonteCarloSimulator(clock=clock, tables=[TABLE, "analytics:web.clicks"])


@pytest.fixture
def endpoint(mc):
    with serve_wsgi(mc, threads=2) as url:
        yield f"{url}/graphql"


@pytest.fixture
def watching(mc, endpoint, clock):
    """A factory for clients that connect to the simulator over HTTP."""

    def create_client(tables=(TABLE,), **options):
        graphql = GraphQL(endpoint, mc.key_id, SecretStr(mc.token))
        return MonteCarlo(graphql, WatchConfig(tables, **options), clock)

    return create_client
