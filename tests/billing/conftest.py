from contextlib import contextmanager

import pytest


@pytest.fixture
def lost_in_a_restore(environment, postgres):
    """Whatever the block writes to the database is undone, and the operator resumes."""

    @contextmanager
    def restore_ledger_on_exit():
        name = environment.url.rpartition("/")[2]
        postgres.create_backup(name)
        yield
        postgres.restore_backup(name)
        # By now Stripe has forgotten the idempotency keys too.
        environment.clock.advance(hours=25)
        environment.confirm_restore()

    return restore_ledger_on_exit
