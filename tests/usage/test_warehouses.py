"""The makers' clients, against an emulator of each warehouse."""

import json
import socket
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from urllib.parse import parse_qs

import boto3
import pytest
from moto import mock_aws
from pydantic import SecretStr

from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.model.result import Cause
from billonce.services.aws import clients, secrets
from billonce.services.usage import open_usage
from billonce.wiring.environment import read_secret_settings
from billonce_http import serve_wsgi
from tests.usage.emulators import EMULATORS, generate_private_key, start_emulator

pytestmark = [
    pytest.mark.toolchain,
    pytest.mark.filterwarnings("error:'[a-z_]+' is deprecated:DeprecationWarning"),
    pytest.mark.filterwarnings("error::FutureWarning:snowflake.connector.connection._connection"),
]

NOVEMBER = Period(2026, 11)
GOOD = {"stripe_customer_id": "cus_1", "billing_period": "2026-11", "amount_cents": "4900"}


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Fail if Python resolves another host. Snowflake's native core has its own resolver."""
    resolve, others = socket.getaddrinfo, []

    def resolve_loopback_only(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost"):
            others.append(host)
            raise socket.gaierror(host)
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    yield
    assert others == []


@pytest.fixture(scope="module", params=EMULATORS)
def warehouse(request):
    with start_emulator(request.param) as running:
        yield running


@pytest.fixture
def queries(warehouse, monkeypatch):
    """Each query that billonce has sent."""
    module = import_module(f"billonce.services.usage.warehouse.{warehouse.name.lower()}")
    session, sent = getattr(module, f"{warehouse.name}Session"), []
    query_rows = session.query_rows

    def record_query(self, select, seconds):
        sent.append(select)
        return query_rows(self, select, seconds)

    monkeypatch.setattr(session, "query_rows", record_query)
    return sent


@pytest.fixture
def create(warehouse):
    """Saves rows, one customer's each unless they say otherwise. Gives `open_usage`'s arguments."""

    def create_table(*changes, **types):
        rows = [{"customer_id": f"c{n:02d}"} | GOOD | change for n, change in enumerate(changes)]
        kinds = {name: types.get(name, "STRING") for row in rows for name in row}

        def build_cast_sql(row, name):
            text = "NULL" if row.get(name) is None else f"'{row[name]}'"
            return f"CAST({text} AS {kinds[name]}) AS {name}"

        selects = (
            "SELECT " + ", ".join(build_cast_sql(row, name) for name in kinds) for row in rows
        )
        warehouse.execute_sql(
            f"CREATE OR REPLACE TABLE billing.usage AS {' UNION ALL '.join(selects)}"
        )
        return {"location": "billing.usage", "database_url": SecretStr(warehouse.url)}

    return create_table


def use_warehouse(environment, url):
    environment.env |= {"BILLONCE_USAGE": "usage", "BILLONCE_USAGE_DATABASE_URL": url}


def test_a_month_is_billed_with_lines_and_terms(environment, warehouse, create, queries):
    ann = {"customer_id": "ann", "stripe_customer_id": "cus_ann", "billing_period": "2026-11-01"}
    create(
        ann | {"product": "API", "amount_cents": 1200, "quantity": "1.5", "email": "a@example.com"},
        ann | {"product": "Seats", "amount_cents": 800},
        ann | {"product": "API", "billing_period": "2026-10-01"},
        ann | {"customer_id": "bob", "stripe_customer_id": "cus_bob", "terms": "External"},
        billing_period="DATE",
        amount_cents="BIGINT",
        quantity="NUMERIC",
    )
    use_warehouse(environment, warehouse.url)
    environment.env |= {
        "BILLONCE_LINE_COLUMNS": "product",
        "BILLONCE_TERMS_COLUMN": "terms",
        "BILLONCE_USAGE_COLUMNS": "currency=none",
        "BILLONCE_READINESS_QUERY": "SELECT CAST('2026-11-30' AS DATE) AS through FROM usage"
        " GROUP BY 1;",
    }
    environment.approve_budget(6900)
    assert environment.run_billing().cause is None
    assert environment.get_paid_amounts() == {"ann": 2000}
    assert environment.read_record("bob").state == "external"
    lines = environment.execute_sql(
        "SELECT description, amount_cents, quantity FROM billonce.bill_lines"
        " WHERE customer_id = 'ann' ORDER BY 1"
    )
    assert lines == [("API", 1200, 1.5), ("Seats", 800, None)]
    assert len(queries) == 2
    assert "email" not in queries[1].lower()
    assert f"Table usage in {warehouse.name} can be read" in json.dumps(
        environment.run_command("doctor")
    )


@pytest.mark.parametrize(
    ("column", "type_name", "values"),
    [
        ("customer_id", "STRING", ["007", " a ", "", None, "#N/A", "é ü", "1.2E+11"]),
        ("customer_id", "NUMERIC", ["7", None]),
        ("billing_period", "STRING", ["2026-11", "2026-10", "2026-11-05", "2026-11-31", "202611"]),
        ("billing_period", "STRING", ["11/30/2026", "05/11/2026", "Nov 2026", " 2026-11", None]),
        ("billing_period", "BIGINT", ["202611", "202610", "20261105", "11", None]),
        ("billing_period", "DATE", ["2026-11-01", "2026-11-30", "2026-12-01", "1970-01-01", None]),
        ("billing_period", "DATETIME", ["2026-11-30 23:59:59.5", "2026-12-01 00:00:00", None]),
        ("billing_period", "INSTANT", ["2026-12-01 00:30:00+01:00", "2026-11-01 00:30:00+01:00"]),
        ("amount_cents", "NUMERIC", ["1999", "-5", "0", None]),
        ("amount_cents", "DOUBLE", ["1999", "1998.9999999999998", "1e30", None]),
        ("currency", "STRING", ["USD", " Eur ", "", None, "dollars"]),
    ],
)
def test_a_warehouse_and_a_file_give_the_same_rows(create, stage, write, column, type_name, values):
    saved = create(*({column: value} for value in values), **{column: type_name})
    rows = ({"customer_id": f"c{n:02d}"} | GOOD | {column: v} for n, v in enumerate(values))
    file = write("".join(json.dumps(row) + "\n" for row in rows))

    def normalize_rows(staged):
        return [(*row[:5], row.problem is None) for row in staged]

    assert normalize_rows(stage(**saved)) == normalize_rows(stage(file)) != []


@pytest.mark.parametrize("type_name", ["STRING", "DATE", "DATETIME", "INSTANT"])
def test_other_months_stay_in_the_warehouse(create, stage, monkeypatch, type_name):
    from billonce.services.usage.warehouse import table

    fetched, convert_typed_row = [], table.convert_typed_row
    monkeypatch.setattr(
        table, "convert_typed_row", lambda *row: fetched.append(row) or convert_typed_row(*row)
    )
    time = " 00:00:00+00:00" if type_name == "INSTANT" else ""
    days = ({"billing_period": f"2026-{month}-01{time}"} for month in (10, 11, 12))
    assert len(stage(**create(*days, billing_period=type_name))) == len(fetched) == 1


@pytest.mark.parametrize(
    ("rows", "types", "message"),
    [
        ([{"billing_currency": "jpy"}], {}, "'billing_currency', which looks like a currency"),
        ([{"unit": "JPY", "tier": "std"}, {}], {}, "'unit', which looks like a currency"),
        ([{}, {"amount_cents": "19.99"}], {"amount_cents": "NUMERIC"}, "in dollars"),
        (
            [{"billing_period": "2026-12-01 00:00:00+01:00"}],
            {"billing_period": "INSTANT"},
            "2026-11-30 23:00:00 UTC is ambiguous",
        ),
    ],
)
def test_a_misread_is_refused(create, stage, rows, types, message):
    with pytest.raises(BadInput, match=f"(?i){message}"):
        stage(**create(*rows, **types))


def test_a_result_of_several_pages(warehouse, stage):
    warehouse.execute_sql(
        "CREATE OR REPLACE TABLE billing.many AS SELECT n AS customer_id, n AS amount_cents,"
        " 'cus_1' AS stripe_customer_id, 202611 AS billing_period"
        f" FROM {warehouse.build_series_sql(21_000)}"
    )
    rows = stage("many", database_url=SecretStr(warehouse.url))
    assert sorted(row.amount_cents for row in rows) == list(range(1, 21_001))


def test_check_periods_and_the_columns_that_differ(warehouse, create, database):
    twin = {"customer_id": "ann"}
    saved = create(twin | {"sku": "a"}, twin | {"sku": "b"}, {"billing_period": "2026-09"})
    whole_name = "analytics" if warehouse.name == "Snowflake" else "acme-data"
    source = open_usage(**saved | {"location": f"{whole_name}.billing.usage"})
    with database.connection() as connection:
        assert "amount_cents" in source.check_readable(connection, NOVEMBER).lower()
        assert source.list_periods(connection) == [Period(2026, 9), NOVEMBER]
        found = source.find_differing_columns(connection, NOVEMBER, {"ann": 2, "o'x\\": 2})
        assert str(found).lower() == str({"ann": ["'sku'"]})
        with pytest.raises(BadInput, match=f"(?i){warehouse.name} answered: .*absent"):
            open_usage(**saved | {"location": "absent"}).check_readable(connection, NOVEMBER)
        with pytest.raises(BadInput, match=r"The dates of .* cannot be read"):
            open_usage(**create({"billing_period": "Nov-26"})).check_readable(connection, NOVEMBER)


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("SELECT CAST('2026-11-29' AS DATE)", "loaded through 2026-11-29"),
        ("SELECT CAST('2026-12-01 00:59:00+01:00' AS INSTANT)", "loaded through 2026-11-30 23:59"),
        ("SELECT CAST(NULL AS DATE)", "no usage is loaded"),
        ("SELECT 1", "one date or timestamp"),
        ("SELECT MAX(day) FROM absent", "The readiness query failed"),
        ("SELECT 1; SELECT 2", "one statement"),
    ],
)
def test_reasons_to_wait(warehouse, query, reason):
    query = query.replace(
        "INSTANT", "TIMESTAMP_TZ" if warehouse.name == "Snowflake" else "TIMESTAMP"
    )
    source = open_usage("usage", database_url=SecretStr(warehouse.url), readiness_query=query)
    assert reason in source.check_readiness(None, NOVEMBER)


def run_sweeps(environment, hours):
    """Every 15 minutes. Returns the causes."""
    causes = set()
    for _ in range(4 * hours):
        environment.clock.advance(minutes=15)
        causes |= {result.cause for result in environment.run_sweep()}
    return causes


def test_a_waiting_month_seldom_wakes_the_warehouse(environment, warehouse, create, queries):
    create({"billing_period": "2026-10"})
    use_warehouse(environment, warehouse.url)
    assert environment.run_billing().cause is Cause.NO_USAGE
    assert run_sweeps(environment, hours=3) == {Cause.NO_USAGE}
    assert len(queries) == 3

    ann, bob = ({"customer_id": c, "stripe_customer_id": f"cus_{c}"} for c in ("ann", "bob"))
    create(ann, bob | {"stripe_customer_id": None})
    assert run_sweeps(environment, hours=2) == {Cause.NO_USAGE, Cause.NEEDS_APPROVAL}
    assert len(queries) == 4

    # The next sweep acts on an approval, and pays what the table says by then.
    create(ann | {"amount_cents": 100}, bob | {"stripe_customer_id": None})
    environment.approve_budget(100)
    assert run_sweeps(environment, hours=1) == {Cause.HOLDS}
    assert (environment.get_paid_amounts(), len(queries)) == ({"ann": 100}, 5)

    create(ann | {"amount_cents": 100}, bob)
    environment.approve_budget(5000)
    assert environment.run_billing().cause is None
    assert environment.get_paid_amounts() == {"ann": 100, "bob": 4900}


@pytest.fixture
def token_server():
    """Stands for Google's, and keeps the grants that it was sent."""
    grants = []

    def handle_request(environ, start_response):
        form = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])).decode()
        grants.extend(parse_qs(form)["assertion"])
        start_response("200 OK", [("Content-Type", "application/json")])
        return [b'{"access_token": "token", "expires_in": 3600}']

    with serve_wsgi(handle_request, threads=2) as url:
        yield url, grants


def test_the_stack_logs_in_with_the_key_in_its_secret(
    warehouse, create, stage, monkeypatch, token_server
):
    create({})
    token_url, grants = token_server
    secret = {
        "url": warehouse.address,
        "private_key": generate_private_key("a&b"),
        "passphrase": "a&b",
    }
    if warehouse.name == "BigQuery":
        secret = {
            "url": warehouse.address,
            "private_key": generate_private_key(),
            "token_uri": token_url,
            "type": "service_account",
            "client_email": "billonce@example.com",
        }
    with mock_aws(), monkeypatch.context() as patch:
        patch.delenv("AWS_ENDPOINT_URL")
        made = boto3.client("secretsmanager").create_secret(
            Name="usage", SecretString=json.dumps(secret)
        )
        patch.setenv("BILLONCE_USAGE_DATABASE_SECRET_ARN", made["ARN"])
        try:
            url = read_secret_settings()["billonce_usage_database_url"]
        finally:
            clients.get_aws_client.cache_clear()
            secrets._get_secrets_provider.cache_clear()
    assert len(stage("usage", database_url=SecretStr(url))) == 1
    assert len(grants) == (warehouse.name == "BigQuery")


def test_the_benchmark_runs():
    command = [sys.executable, "-m", "benchmarks", "--scale", "0.0001", "warehouses"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert output.count("'s emulator, 20 customers: memory") == len(EMULATORS)
