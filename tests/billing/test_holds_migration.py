"""A ledger from before the rules for bills that change gets their protection."""

import shutil

from pydantic import SecretStr

from billonce.db import Database
from billonce.db.migrations import Schema
from billonce.ledger.schema import SCHEMA
from tests.environment import PERIOD, USAGE_TABLE, BillingTestEnvironment

OLD_ROWS = """
    INSERT INTO billonce.periods (period, namespace, opened_at) VALUES ('2026-11', 'n', now());
    INSERT INTO billonce.billing_records (period, customer_id, stripe_customer_id, currency, state,
        reason, usage_cents, charge_id, created_at, updated_at, updated_by)
    SELECT '2026-11', id, 'cus_' || id, 'usd', state, 'old', 49000, charge, now(), now(), 'old'
    FROM (VALUES ('failed', 'failed', NULL), ('replanned', 'failed', NULL),
        ('untried', 'planned', NULL), ('paid', 'paid', 'ch_old')) AS bills (id, state, charge);
    UPDATE billonce.billing_records SET state = 'planned' WHERE customer_id = 'replanned';
    INSERT INTO billonce.audit_log (
        at, actor, action, period, customer_id, amount_cents, currency, reason)
    VALUES (now(), 'old', 'accept', '2026-11', 'paid', 1000, 'usd', 'drift');
"""


def test_attempts_and_accepted_drift_are_remembered(empty_database_url, clock, tmp_path):
    for path in SCHEMA.migrations.glob("00[1-5]_*.sql"):
        shutil.copy(path, tmp_path)
    with Database(SecretStr(empty_database_url)) as database:
        Schema(SCHEMA.name, tmp_path).migrate(database)
    with BillingTestEnvironment(empty_database_url, clock) as environment:
        environment.execute_sql(OLD_ROWS)
        environment.run_command("migrate")
        environment.execute_sql(USAGE_TABLE)
        environment.add_usage({"paid": 50_000})

        holds = environment.run_command("plan", period=PERIOD)["holds"]
        assert [(each["customer_id"], each["reason"], each["amount_cents"]) for each in holds] == [
            ("failed", "usage_missing", 49_000),
            ("replanned", "usage_missing", 49_000),
        ]
        [skipped] = environment.adjust_from_drift()["skipped"]
        assert "accepted before" in skipped["why"]
