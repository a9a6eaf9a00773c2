"""`migrate` keeps every row and value that a released version stored."""

import json
from collections import Counter

import pytest

from billonce.model.errors import BillonceError

RECORDS = "billonce.billing_records"
# By release and table, the columns that a migration drops.
DROPPED_COLUMNS = {
    "e24821e": {
        # `descriptions` moves to `earlier_descriptions`. The others only controlled the next run.
        "billonce.periods": {"descriptions", "plan_is_current", "found_payment"},
        "billonce.outside_charges": {"passed_over"},
    },
    "53df212": {},
}
# By release and table, the columns whose values a migration changes.
CHANGED_COLUMNS = {
    "e24821e": {
        # A migration that backfills a column increments `version`.
        RECORDS: {"version"},
        # `attempts` counts only the checks that started after the last completed one.
        "billonce.completion_checks": {"attempts"},
        # The list cursors are reset, so that untagged charges are listed again.
        "billonce.periods": {"catch_up"},
    },
    "53df212": {"billonce.periods": {"catch_up"}},
}
COMMON_STATES = {
    *("planned", "held", "prepared", "confirming", "processing", "paid"),
    *("declined", "failed", "carried", "zero", "void"),
}
COMMON_HOLDS = {
    *("earlier_charge", "rekeyed", "bad_row", "conflicting_rows"),
    *("unknown_currency", "invalid_amount", "jump"),
}
STATES = {"e24821e": COMMON_STATES, "53df212": COMMON_STATES | {"invoiced", "external", "received"}}
HOLDS = {
    "e24821e": COMMON_HOLDS,
    "53df212": {
        *COMMON_HOLDS,
        *("usage_missing", "bill_changed", "amount_lapsed", "duplicate_id", "usage_moved"),
        *("currency_changed", "payer_taken", "unknown_terms", "was_external", "cannot_tax"),
    },
}


def read_tables(environment):
    """Return the rows of each ledger and vault table, by qualified table name."""
    table_names = environment.execute_sql(
        "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname ~ '^billonce'"
    )
    return {
        name: [row for (row,) in environment.execute_sql(f"SELECT to_jsonb(t) FROM {name} t")]
        for (name,) in table_names
    }


def migrate_tables(environment):
    """Return the tables before and after `migrate`."""
    before = read_tables(environment)
    environment.run_command("migrate")
    return before, read_tables(environment)


def count_rows(rows, columns):
    return Counter(json.dumps({name: row[name] for name in sorted(columns)}) for row in rows)


def test_the_snapshot_has_every_state_and_hold_and_no_empty_table(unmigrated_environment, release):
    tables = read_tables(unmigrated_environment)
    assert {row["state"] for row in tables[RECORDS]} == STATES[release]
    assert {row["reason"] for row in tables[RECORDS] if row["state"] == "held"} == HOLDS[release]
    assert [name for name, rows in tables.items() if not rows] == []


@pytest.mark.parametrize("release", ["e24821e"])
def test_a_run_is_refused_before_migrate(unmigrated_environment):
    with pytest.raises(BillonceError, match="not migrated"):
        unmigrated_environment.run_billing()


def test_every_row_and_value_is_kept(unmigrated_environment, release):
    before, after = migrate_tables(unmigrated_environment)
    for name, old_rows in before.items():
        new_rows = after[name]
        assert new_rows, name
        old_columns, new_columns = old_rows[0].keys(), new_rows[0].keys()
        assert old_columns - new_columns == DROPPED_COLUMNS[release].get(name, set()), name
        columns = (old_columns & new_columns) - CHANGED_COLUMNS[release].get(name, set())
        assert not count_rows(old_rows, columns) - count_rows(new_rows, columns), name


@pytest.mark.parametrize("release", ["e24821e"])
def test_descriptions_and_manifest_totals_move_to_their_tables(unmigrated_environment):
    before, after = migrate_tables(unmigrated_environment)
    expected = {
        (row["period"], text) for row in before["billonce.periods"] for text in row["descriptions"]
    }
    actual = {(row["period"], row["description"]) for row in after["billonce.earlier_descriptions"]}
    assert actual == expected != set()
    # October's manifest approved 210,040, and an operator then approved 215,000.
    [manifest] = after["billonce.manifest_totals"]
    assert (manifest["period"], manifest["amount_cents"]) == ("2026-10", 210_040)


@pytest.mark.parametrize("release", ["e24821e"])
def test_movements_are_backfilled_from_paid_and_void_bills(unmigrated_environment):
    before, after = migrate_tables(unmigrated_environment)
    movements = after["billonce.movements"]
    payments = [row for row in movements if row["kind"] == "payment"]
    paid_records = [row for row in before[RECORDS] if row["state"] == "paid"]
    columns = ("period", "customer_id", "currency", "amount_cents")
    assert count_rows(payments, columns) == count_rows(paid_records, columns)
    amount_by_charge = {
        charge.id: charge.amount for charge in unmigrated_environment.stripe.payments()
    }
    for row in payments:
        assert amount_by_charge[row["reference"]] == row["amount_cents"]
    assert sorted(
        (row["kind"], row["customer_id"], row["amount_cents"])
        for row in movements
        if row not in payments
    ) == [("outside_payment", "paid_elsewhere", 5400), ("write_off", "written_off", 5300)]
    # This record was last updated a month after its payment, when its usage was restated.
    [restated] = (
        row for row in payments if (row["period"], row["customer_id"]) == ("2026-10", "restated")
    )
    assert restated["occurred_at"].startswith("2026-11-01")
