"""`dbt build` on each warehouse's emulator, and a month billed from it.

`make test-dbt-warehouses` runs this. CI does not, as the two adapters are slow to install.
"""

import json
import os
import subprocess

import pytest

from tests.integrations.test_dbt import NOVEMBER, ROOT, copy_project
from tests.usage.emulators import EMULATORS, start_emulator

DBT = ROOT / ".tools/dbt-warehouses/bin/dbt"


@pytest.mark.parametrize("name", EMULATORS)
def test_the_project_builds_and_its_lines_are_billed(environment, tmp_path, name):
    project = copy_project(tmp_path)
    with start_emulator(name) as warehouse:
        profile = {"target": name, "outputs": {name: warehouse.get_dbt_target()}}
        (project / "profiles.yml").write_text(json.dumps({"billonce_usage": profile}))
        # Neither emulator knows GRANT.
        command = [DBT, "build", "--no-version-check", "--vars", "usage_readers: []"]
        variables = {key: value for key, value in os.environ.items() if not key.startswith("DBT_")}
        built = subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True)
        assert built.returncode == 0, built.stdout + built.stderr
        environment.env |= {
            "BILLONCE_USAGE": "usage_lines",
            "BILLONCE_USAGE_DATABASE_URL": warehouse.url,
            "BILLONCE_LINE_COLUMNS": "product",
            "BILLONCE_TERMS_COLUMN": "terms",
            "BILLONCE_READINESS_QUERY": "SELECT max(last_event_at) FROM billing.usage_events_daily",
        }
        for row in NOVEMBER:
            environment.stripe.add_customer(row[1])
        environment.stripe.set_email("cus_sample0002", "accounts@example.com")
        environment.run_command(
            "approve", period="2026-11", expected_totals={"usd": 49_299, "eur": 7600}
        )
        assert environment.run_billing().status == "complete"
    assert environment.get_paid_amounts() == {
        row[0]: row[2] for row in NOVEMBER if row[0] != "0002"
    }
    assert environment.read_record("0002").state == "invoiced"
