"""Real `dbt build` runs of integrations/dbt_reporting, on Postgres."""

import shutil

import pytest

from tests.explain.test_exports import moved  # noqa: F401
from tests.integrations.test_dbt import ROOT, run_dbt_build

pytestmark = pytest.mark.toolchain


def test_the_views_pass_and_a_copy_that_is_damaged_does_not(moved, tmp_path):  # noqa: F811
    project = shutil.copytree(ROOT / "integrations/dbt_reporting", tmp_path / "project")
    shutil.copy(ROOT / "integrations/dbt/profiles.yml", project)

    def find_failing_nodes(**variables):
        _, results = run_dbt_build(project, moved.url, **variables)
        assert len(results) > 10
        return {name for name, result in results.items() if result["status"] != "pass"}

    assert find_failing_nodes() == set()

    moved.execute_sql("CREATE SCHEMA loaded")
    for view in ("bills", "bill_lines", "movements", "receivables"):
        moved.execute_sql(f"CREATE TABLE loaded.{view} AS TABLE billonce_reporting.{view}")
    moved.execute_sql("""
        DELETE FROM loaded.movements WHERE kind = 'refund';
        UPDATE loaded.bills SET open_cents = 0 WHERE customer_id = 'wires';
        INSERT INTO loaded.bills SELECT * FROM loaded.bills WHERE customer_id = 'disputes'
    """)
    assert find_failing_nodes(billonce_reporting_schema="loaded") == {
        "one_bill_per_customer_and_period",
        "owed_is_collected_open_or_written_off",
        "movements_add_up_to_each_bill",
        "lines_add_up_to_each_bill",
    }
