"""Real versions of what the campaign simulates: threads, sockets, `kill -9`, a Postgres crash."""

import json
import signal
import threading
from random import Random

import pytest

from billonce_sandbox.postgres import Postgres
from billonce_sandbox.stripe import Fault
from tests.environment import PERIOD, USAGE_TABLE, BillingTestEnvironment

CUSTOMERS = 160


@pytest.fixture
def server():
    """A dedicated server, because other tests keep connections to the shared one."""
    with Postgres() as server:
        yield server


def run_with_failure(environment, confirm_count, inject_failure):
    """Call `inject_failure` after Stripe takes a payment, before the run receives the reply."""
    reached, struck = threading.Event(), threading.Event()

    def block_reply(request):
        if (
            request.operation == "intent.confirm"
            and len(environment.stripe.payments()) >= confirm_count
        ):
            reached.set()
            struck.wait()

    environment.stripe.after_request = block_reply
    with environment.spawn_run() as process:
        try:
            while not reached.wait(0.1):
                assert process.poll() is None, process.stdout.read()
            inject_failure(process)
        finally:
            struck.set()
        process.communicate()
    return process.returncode


def wait_for_lock_release(environment):
    """Postgres releases a dead process's advisory lock asynchronously."""
    while environment.execute_sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'"):
        environment.execute_sql("SELECT pg_sleep(0.05)")


def test_kills_and_a_postgres_crash_leave_one_payment_each(server, clock):
    random = Random(1)
    with BillingTestEnvironment(server.create_database("killed"), clock) as environment:
        environment.run_command("migrate")
        environment.execute_sql(USAGE_TABLE)
        owed = environment.add_approved_usage(
            {f"c{n:03d}": random.randint(100, 9000) for n in range(CUSTOMERS)}
        )
        for customer in random.sample(sorted(owed), 12):
            kind = random.choice(["lost_reply", "stored_500_after_effect", "stored_500"])
            environment.stripe.inject_fault(Fault(kind, customer=f"cus_{customer}"))

        def crash_both(process):
            process.kill()
            server.crash_and_restart()

        failure_cases = [
            (20, lambda process: process.kill(), -signal.SIGKILL),
            (60, lambda process: server.crash_and_restart(), 1),
            (100, crash_both, -signal.SIGKILL),
        ]
        for confirm_count, inject_failure, exit_status in failure_cases:
            assert run_with_failure(environment, confirm_count, inject_failure) == exit_status
            wait_for_lock_release(environment)
            [(recorded,)] = environment.execute_sql(
                "SELECT count(*) FROM billonce.billing_records WHERE state = 'paid'"
            )
            assert recorded < len(environment.get_paid_amounts()) < CUSTOMERS
            # Expire Stripe's idempotency keys, so that they cannot be what prevents a duplicate.
            clock.advance(hours=25)

        environment.stripe.after_request = None
        environment.stripe.clear_faults()
        with environment.spawn_run() as process:
            result = json.loads(process.communicate()[0])

        assert (result["status"], result["counts"]) == ("complete", {"paid": CUSTOMERS})
        assert environment.get_paid_amounts() == owed
        recorded = environment.execute_sql("SELECT charge_id FROM billonce.billing_records")
        assert {row.charge_id for row in recorded} == {c.id for c in environment.stripe.payments()}
        assert environment.execute_sql("SELECT reserved_cents FROM billonce_vault.totals") == [
            (sum(owed.values()),)
        ]
        assert environment.run_command("reconcile", period=PERIOD)["is_clean"]
