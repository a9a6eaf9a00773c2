"""Real `dbt build` runs of integrations/dbt, on Postgres."""

import json
import os
import shutil
import subprocess
from contextlib import closing
from datetime import date
from pathlib import Path
from uuid import uuid4

import psycopg2
import pytest
from psycopg2.extensions import make_dsn, parse_dsn

pytestmark = pytest.mark.toolchain

ROOT = Path(__file__).parents[2]
DBT = ROOT / ".tools/dbt/bin/dbt"
# Roles belong to the server, which other tests share.
READER = f"usage_reader_{uuid4().hex}"
TABLE = "billing.usage_events_daily"
EVERY_ROW = f"SELECT * FROM {TABLE} ORDER BY billing_period, customer_id"
NOVEMBER = [
    ("0001", "cus_sample0001", 4900, "usd", "starter"),
    ("0002", "cus_sample0002", 12500, "usd", "growth"),
    ("0003", "cus_sample0003", 29900, "usd", "growth"),
    ("0004", "cus_sample0004", 7600, "eur", "growth"),
    ("0005", "cus_sample0005", 1999, "usd", None),
]


def execute_query(url, sql, *values):
    with closing(psycopg2.connect(url)) as connection, connection, connection.cursor() as cursor:
        cursor.execute(sql, values)
        return cursor.fetchall() if cursor.description else None


def as_reader(url):
    return make_dsn(url, user=READER, password="reader")


def copy_project(directory):
    leftovers = shutil.ignore_patterns("target", "logs")
    return shutil.copytree(ROOT / "integrations/dbt", directory / "project", ignore=leftovers)


def replace_in_file(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def run_dbt_build(project, url, **variables):
    """The finished process, and each node's result by its name."""
    assert DBT.exists(), "dbt is not installed: run `make test-toolchain`."
    database = parse_dsn(url)
    process_env = os.environ | {
        "PGHOST": database["host"],
        "PGPORT": database["port"],
        "PGUSER": database["user"],
        "PGDATABASE": database["dbname"],
        # Far from UTC, to show that a month's edges do not move.
        "PGTZ": "Pacific/Auckland",
        "DBT_ENV_SECRET_PASSWORD": database["password"],
        "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
        "DBT_PROFILES_DIR": str(project),
        "DBT_TARGET_PATH": str(project / "target"),
        "DBT_LOG_PATH": str(project / "logs"),
    }
    variables = json.dumps({"usage_readers": [READER], **variables})
    command = [DBT, "build", "--no-version-check", "--vars", variables]
    process = subprocess.run(command, cwd=project, env=process_env, capture_output=True, text=True)
    report = project / "target/run_results.json"
    assert report.exists(), process.stdout + process.stderr
    results = json.loads(report.read_text())["results"]
    return process, {result["unique_id"].split(".")[2]: result for result in results}


@pytest.fixture(scope="module")
def built_template(postgres, tmp_path_factory):
    name = f"dbt_{uuid4().hex}"
    url = postgres.create_database(name)
    execute_query(url, f"CREATE ROLE {READER} LOGIN PASSWORD 'reader'")
    process, results = run_dbt_build(copy_project(tmp_path_factory.mktemp("dbt")), url)
    assert {result["status"] for result in results.values()} == {"success", "pass"}, process.stdout
    yield name
    postgres.drop_database(name)
    execute_query(postgres.get_url(), f"DROP ROLE {READER}")


@pytest.fixture
def built_database_url(postgres, built_template):
    """A database of this test's own, as `dbt build` left it."""
    name = f"dbt_{uuid4().hex}"
    yield postgres.create_database(name, template=built_template)
    postgres.drop_database(name)


@pytest.fixture
def project(tmp_path):
    return copy_project(tmp_path)


def test_the_model_has_a_row_per_customer_and_utc_month(built_database_url):
    rows = execute_query(
        as_reader(built_database_url),
        f"SELECT customer_id, stripe_customer_id, amount_cents, currency, tier FROM {TABLE}"
        " WHERE billing_period = %s ORDER BY 1",
        date(2026, 11, 1),
    )
    assert rows == NOVEMBER


def test_a_run_bills_what_dbt_built(environment, built_database_url):
    environment.env["BILLONCE_USAGE"] = TABLE
    environment.env["BILLONCE_USAGE_DATABASE_URL"] = as_reader(built_database_url)
    assert environment.run_billing().status == "needs_approval"
    environment.run_command(
        "approve", period="2026-11", expected_totals={"usd": 49_299, "eur": 7600}
    )
    assert environment.run_billing().status == "complete"
    taken = sorted(
        (paid.customer, paid.amount, paid.currency) for paid in environment.stripe.payments()
    )
    assert taken == [row[1:4] for row in NOVEMBER]


def test_the_database_itself_refuses_a_second_row(built_database_url):
    with pytest.raises(psycopg2.errors.UniqueViolation):
        execute_query(built_database_url, f"INSERT INTO {TABLE} SELECT * FROM {TABLE} LIMIT 1")


def test_a_rebuild_keeps_the_grants_and_an_unknown_customer_stops_no_one(
    project, built_database_url
):
    identity = f"SELECT '{TABLE}'::regclass::oid"
    before = execute_query(built_database_url, identity)
    with (project / "seeds/metered_events.csv").open("a") as events:
        events.write("e99,0099,2026-11-02T00:00:00Z,500\n")
    process, results = run_dbt_build(project, built_database_url)
    assert process.returncode == 0, process.stdout
    assert results["not_null_usage_candidate_stripe_customer_id"]["status"] == "warn"
    assert execute_query(built_database_url, identity) != before
    reader = as_reader(built_database_url)
    unknown = f"SELECT customer_id FROM {TABLE} WHERE stripe_customer_id IS NULL"
    assert execute_query(reader, unknown) == [("0099",)]
    with pytest.raises(psycopg2.errors.InsufficientPrivilege):
        execute_query(reader, f"UPDATE {TABLE} SET amount_cents = 0")


def test_a_fan_out_fails_the_tests_and_never_reaches_the_table(project, built_database_url):
    before = execute_query(built_database_url, EVERY_ROW)
    model = project / "models/usage_candidate.sql"
    replace_in_file(model, "and plans.valid_from", "-- and plans.valid_from")
    replace_in_file(model, "and coalesce(plans.valid_to", "-- and coalesce(plans.valid_to")
    process, results = run_dbt_build(project, built_database_url)
    assert process.returncode == 1
    assert results["one_row_per_customer_and_period"]["status"] == "fail"
    assert results["totals_match_the_events"]["status"] == "fail"
    assert results["usage_events_daily"]["status"] == "skipped"
    assert execute_query(built_database_url, EVERY_ROW) == before


def test_the_contract_refuses_an_amount_that_is_a_float(project, built_database_url):
    replace_in_file(project / "models/usage_candidate.sql", "as bigint)", "as double precision)")
    process, results = run_dbt_build(project, built_database_url)
    assert process.returncode == 1
    assert results["usage_events_daily"]["status"] == "error"
    assert "enforced contract" in results["usage_events_daily"]["message"]
    assert "amount_cents" in results["usage_events_daily"]["message"]


def bill_november(environment, url, table, usd=49_299):
    environment.env |= {"BILLONCE_USAGE": table, "BILLONCE_USAGE_DATABASE_URL": as_reader(url)}
    environment.run_command("approve", period="2026-11", expected_totals={"usd": usd, "eur": 7600})
    return environment.run_billing()


def test_a_run_bills_the_lines_on_each_customers_terms(environment, built_database_url):
    environment.env |= {"BILLONCE_LINE_COLUMNS": "product", "BILLONCE_TERMS_COLUMN": "terms"}
    for row in NOVEMBER:
        environment.stripe.add_customer(row[1])
    environment.stripe.set_email("cus_sample0002", "accounts@example.com")
    assert (
        bill_november(environment, built_database_url, "billing.usage_lines").status == "complete"
    )
    assert environment.get_paid_amounts() == {
        row[0]: row[2] for row in NOVEMBER if row[0] != "0002"
    }
    assert environment.read_record("0002").state == "invoiced"
    lines = environment.execute_sql(
        "SELECT description, quantity, amount_cents FROM billonce.bill_lines"
        " WHERE customer_id = '0002' ORDER BY 1"
    )
    assert lines == [("API calls", 45_000, 4500), ("Storage (GB-months)", 40, 8000)]
    terms = f"SELECT terms FROM {TABLE} WHERE customer_id = '0002' ORDER BY billing_period"
    assert execute_query(built_database_url, terms) == [(None,), ("net30",)]


@pytest.fixture(scope="module")
def after_changes_of_currency(postgres, built_template, tmp_path_factory):
    """Customer 0004 changes in December, and 0001 within November."""
    name, project = f"dbt_{uuid4().hex}", copy_project(tmp_path_factory.mktemp("dbt"))
    url = postgres.create_database(name)
    replace_in_file(project / "seeds/customers.csv", "0004,eur", "0004,gbp")
    replace_in_file(project / "seeds/customers.csv", "0001,usd", "0001,eur")
    with (project / "seeds/metered_events.csv").open("a") as events:
        events.write("e98,0004,2026-12-02T00:00:00Z,500,gbp,api,API calls,1\n")
        events.write("e99,0001,2026-11-29T00:00:00Z,500,eur,api,API calls,1\n")
    process, results = run_dbt_build(project, url)
    assert results["one_currency_per_customer_and_period"]["status"] == "warn", process.stdout
    yield url
    postgres.drop_database(name)


@pytest.mark.parametrize(("table", "lines"), [(TABLE, ""), ("billing.usage_lines", "product")])
def test_a_change_of_currency_relabels_nothing_and_a_month_with_two_is_held(
    environment, after_changes_of_currency, table, lines
):
    url = after_changes_of_currency
    months = f"SELECT currency FROM {table} WHERE customer_id = '0004' ORDER BY billing_period"
    assert execute_query(url, months) == [("eur",), ("eur",), ("gbp",)]
    environment.env["BILLONCE_LINE_COLUMNS"] = lines
    assert bill_november(environment, url, table, usd=49_299 - 4900).cause == "holds"
    assert environment.get_paid_amounts() == {row[0]: row[2] for row in NOVEMBER[1:]}


@pytest.fixture
def owner(postgres, built_database_url):
    role = f"usage_owner_{uuid4().hex}"
    execute_query(built_database_url, f"CREATE ROLE {role}")
    yield role
    execute_query(built_database_url, f"DROP OWNED BY {role}; DROP ROLE {role}")


def test_sources_without_the_optional_columns_give_the_same_bills_and_the_owner_may_grant(
    project, built_database_url, owner
):
    url, bills = built_database_url, EVERY_ROW.replace("*", "customer_id, amount_cents, currency")
    before = execute_query(url, bills)
    for name in ("metered_events", "plan_history"):
        seed = project / f"seeds/{name}.csv"
        rows = (row.split(",")[:4] for row in seed.read_text().splitlines())
        seed.write_text("".join(f"{','.join(row)}\n" for row in rows))
    # The default owner, under a name that no other test on this server uses.
    replace_in_file(project / "macros/grants.sql", "billonce_owner", owner)
    process, results = run_dbt_build(project, url)
    assert process.returncode == 0, process.stdout
    assert results["events_have_a_currency"]["status"] == "warn"
    assert execute_query(url, bills) == before
    assert execute_query(url, "SELECT DISTINCT line_description FROM billing.usage_lines") == [
        ("Usage",)
    ]
    may_grant = (
        "SELECT has_schema_privilege(%s, 'billing', 'USAGE WITH GRANT OPTION'),"
        " has_table_privilege(%s, %s, 'SELECT WITH GRANT OPTION')"
    )
    for table in (TABLE, "billing.usage_lines"):
        assert execute_query(url, may_grant, owner, owner, table) == [(True, True)]


def test_an_owner_that_is_named_must_exist(project, built_database_url):
    _, results = run_dbt_build(project, built_database_url, usage_owner="no_such_owner")
    assert 'role "no_such_owner" does not exist' in results["usage_events_daily"]["message"]
