import re

import pytest
from psycopg2 import errors
from psycopg2.extensions import make_dsn

from billonce.model.errors import BadInput
from tests.operations.test_permissions import WRITABLE
from tests.operations.test_roles import bill_as_the_roles
from tests.stack.toolchain import ROOT

COLUMNS = """
    SELECT table_name, column_name FROM information_schema.columns
    WHERE table_schema = 'billonce_reporting'
"""


def test_the_role_reads_the_views_and_nothing_else(site):
    role = f"{site.prefix}_finance"
    for _ in range(2):
        assert site.run_command("migrate", {"reporting_role": role})["warnings"] == []
    site.approve()
    bill_as_the_roles(site, "2026-11")
    site.run_sql(f"ALTER ROLE {role} LOGIN PASSWORD 'finance'")
    url = make_dsn(site.url, user=role, password="finance")

    assert site.run_sql("SELECT sum(collected_cents) FROM billonce_reporting.bills", url) == [
        (10_000,)
    ]
    assert site.run_sql("SELECT * FROM billonce_reporting.receivables", url) == []
    assert site.run_sql(WRITABLE.partition("UNION")[0], url) == []
    for table in ("billonce.audit_log", "billonce_vault.budgets"):
        with pytest.raises(errors.InsufficientPrivilege):
            site.run_sql(f"TABLE {table}", url)


def test_a_name_that_is_not_plain_is_refused(site):
    with pytest.raises(BadInput, match="--reporting-role"):
        site.run_command("migrate", {"reporting_role": 'x"; DROP SCHEMA billonce'})


def test_the_manual_describes_exactly_the_views_columns(site):
    site.run_command("migrate")
    page = (ROOT / "docs/reporting.md").read_text()
    described = {
        (view, column)
        for view, text in re.findall(r"^### `(\w+)`\n(.*?)(?=^#)", page, re.M | re.S)
        for cell in re.findall(r"^\| (`.*?) \|", text, re.M)
        for column in re.findall(r"`(\w+)`", cell)
    }
    assert described == set(site.run_sql(COLUMNS))
