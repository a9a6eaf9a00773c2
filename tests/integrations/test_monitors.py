"""The SQL of integrations/montecarlo, run on Postgres at a fixed time."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg2
import pytest
import yaml

FILE = Path(__file__).parents[2] / "integrations/montecarlo/monitors.yml"
RULES = {
    rule["name"]: rule for rule in yaml.safe_load(FILE.read_text())["montecarlo"]["custom_sql"]
}
TABLE = "billing.usage_events_daily"
NOW = "timestamptz '2026-12-05 12:00Z'"


@pytest.fixture(scope="module")
def breached(postgres):
    """Takes rows of customer, month and the last event's hour in December. Names the breaches."""
    with closing(psycopg2.connect(postgres.create_database("analytics"))) as connection:
        cursor = connection.cursor()

        def find_breached_monitors(*rows):
            cursor.execute(
                f"CREATE SCHEMA billing; CREATE TABLE {TABLE}"
                " (customer_id text, billing_period date, last_event_at timestamptz)"
            )
            # Far from UTC, to show that the month's edge does not move.
            cursor.execute("SET TIME ZONE 'Pacific/Auckland'")
            last_event = "timestamptz '2026-12-01 00:00Z' + %s * interval '1 hour'"
            cursor.executemany(f"INSERT INTO {TABLE} VALUES (%s, %s, {last_event})", rows)
            names = set()
            for name, rule in RULES.items():
                sql = rule["sql"].replace("CURRENT_TIMESTAMP", NOW)
                # As Monte Carlo runs a rule that counts rows.
                cursor.execute(f"SELECT COUNT(*) FROM ({sql}) AS rule")
                ((value,),) = cursor.fetchall()
                (condition,) = rule["alert_conditions"]
                assert condition["operator"] == "GT"
                if value > condition["threshold_value"]:
                    names.add(name)
            connection.rollback()
            return names

        yield find_breached_monitors
    postgres.drop_database("analytics")


def test_sound_data_breaches_nothing(breached):
    assert not breached(("a", "2026-10-01", -750), ("a", "2026-11-01", 2), ("b", "2026-11-01", -9))


def test_a_repeated_customer_is_a_fan_out(breached):
    rows = ("a", "2026-11-01", 2), ("a", "2026-11-01", 3), ("b", "2026-11-01", 2)
    assert breached(*rows) == {"usage_fan_out"}


def test_a_month_is_loaded_once_an_event_follows_it_however_long_ago(breached):
    assert not breached(("a", "2026-12-01", 0))
    assert breached(("a", "2026-11-01", -0.001)) == {"usage_freshness"}


def test_an_event_in_the_future_does_not_show_that_a_month_is_loaded(breached):
    assert breached(("a", "2026-11-01", -2), ("b", "2027-01-01", 800)) == {"usage_freshness"}


def test_a_table_with_no_events_is_stale(breached):
    assert breached() == {"usage_freshness"}
    assert breached(("a", "2026-11-01", None)) == {"usage_freshness"}


@pytest.mark.parametrize("rule", RULES.values(), ids=list(RULES))
def test_a_rule_is_written_as_monte_carlo_needs(rule):
    assert rule["query_result_type"] == "ROW_COUNT"
    assert not any(mark in rule["sql"] for mark in (";", "--", "/*"))


@pytest.mark.parametrize("rule", RULES.values(), ids=list(RULES))
def test_a_rule_runs_after_the_month_ends_and_before_billing(rule):
    start = datetime.fromisoformat(rule["schedule"]["start_time"])
    interval = timedelta(minutes=rule["schedule"]["interval_minutes"])
    for month in range(1, 13):
        billing = datetime(2027, month, 1, 2, tzinfo=UTC)
        assert timedelta(minutes=20) <= (billing - start) % interval < timedelta(hours=2)
