import gc
import os
import signal
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, settings

from billonce.model.clock import read_system_clock
from billonce_sandbox.clock import SettableClock
from billonce_sandbox.postgres_binaries import BUILD_VARIABLE
from tests.databases import PooledPostgres
from tests.environment import USAGE_TABLE, BillingTestEnvironment
from tests.servers import patch_cheroot

# At a GC threshold of 700, cycle collection takes 10% of the run time.
gc.set_threshold(100_000)
patch_cheroot()

# A woken thread or process does not preempt the running one, which saves context switches.
with suppress(AttributeError, OSError):
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")

# A background job ignores SIGINT, and its child processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

_SERVICES = ("BILLONCE_", "STRIPE_", "MCD_", "KEYBRAKE_", "AWS_", "DATABASE_URL")
_WAREHOUSES = ("SNOWFLAKE_", "GOOGLE_", "BIGQUERY_")
# A developer's own settings must never lead a test to a real service.
for name in list(os.environ):
    if name.startswith(_SERVICES + _WAREHOUSES) and name != BUILD_VARIABLE:
        del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:1",
    STRIPE_API_BASE="http://127.0.0.1:1",
    MCD_API_ENDPOINT="http://127.0.0.1:1",
    SAM_CLI_TELEMETRY="0",
    DO_NOT_TRACK="1",
    SNOWFLAKE_DISABLE_PLATFORM_DETECTION="true",
    NO_GCE_CHECK="true",
)


def pytest_xdist_auto_num_workers():
    """Use more workers than CPU cores, because tests also block on I/O."""
    return os.cpu_count() + 2


def pytest_collection_finish():
    # Otherwise each full garbage collection would traverse every module and test object.
    gc.freeze()


@pytest.fixture(scope="session")
def postgres():
    with PooledPostgres() as server, patch("psycopg2.connect", server.pooler.connect):
        yield server


@pytest.fixture(autouse=True)
def _unpooled_if_marked(request, monkeypatch):
    if request.node.get_closest_marker("unpooled"):
        monkeypatch.setattr(request.getfixturevalue("postgres").pooler, "is_on", False)


@pytest.fixture
def empty_database_url(postgres):
    name = f"test_{uuid.uuid4().hex}"
    yield postgres.create_database(name)
    postgres.drop_database(name)


@pytest.fixture
def clock():
    """A clock set to the scheduled billing time for period 2026-11."""
    return SettableClock(datetime(2026, 12, 1, 2, tzinfo=UTC))


@pytest.fixture(scope="session")
def migrated_template(postgres):
    with BillingTestEnvironment(
        postgres.create_database("migrated"), read_system_clock
    ) as environment:
        environment.run_command("migrate")
    return "migrated"


@pytest.fixture
def environment(postgres, migrated_template, clock):
    with (
        postgres.lease_template_copy(migrated_template) as name,
        BillingTestEnvironment(postgres.get_url(name), clock) as environment,
    ):
        environment.execute_sql(USAGE_TABLE)
        yield environment
