import csv
import io
import uuid

import pytest
from psycopg2.sql import SQL, Identifier
from pydantic import SecretStr

from billonce.db import Database
from billonce.model.errors import BadInput, DatabaseUnavailable
from billonce.model.period import Period
from billonce.services.usage import open_usage
from billonce.services.usage.table_sql import Column, Table

NOVEMBER = Period(2026, 11)
NAMES = ["customer_id", "stripe_customer_id", "billing_period", "amount_cents", "currency"]
GOOD = ["acme", "cus_1", "2026-11", "4900", "usd"]


@pytest.fixture(params=["beside the ledger", "in another database"])
def where(request, ledger_url):
    return {} if request.param == "beside the ledger" else {"database_url": ledger_url}


@pytest.fixture
def create(execute):
    def create_table(rows=(GOOD,), **types):
        columns = ", ".join(f"{name} {types.get(name, 'text')}" for name in NAMES)
        execute(f"CREATE TABLE usage ({columns})")
        for row in rows:
            execute("INSERT INTO usage VALUES %s", [tuple(row)])

    return create_table


def build_rows_with_values(column, values):
    return [
        [value if name == column else cell for name, cell in zip(NAMES, row, strict=True)]
        for number, value in enumerate(values)
        for row in [[f"c{number:02d}", *GOOD[1:]]]
    ]


TIMES = ["2026-11-01 00:00:00", "2026-11-30 23:59:59.5", "2026-12-01 00:00:00", None, "infinity"]
AMOUNTS = ["1999", "1999.000000", "19.99", "1998.9999999999998", "NaN", "-5", "0", "1e30", None]


@pytest.mark.parametrize(
    ("column", "type_name", "values"),
    [
        ("customer_id", "text", ["007", " a ", "", None, "x" * 255, "x" * 256, "a\tb", "a\n"]),
        ("customer_id", "varchar", ["é ü", "1.2E+11", "a+b", "\\N", "NULL", "\\.", 'a,"b"']),
        ("customer_id", "bigint", ["7", None]),
        ("customer_id", "numeric", ["7", None]),
        ("customer_id", "char(8)", ["007"]),
        ("customer_id", "uuid", [str(uuid.UUID(int=7))]),
        ("stripe_customer_id", "text", [" cus_1", "cus_", "cus_é", "x", None, "cus_" + "1" * 252]),
        ("billing_period", "text", ["2026-11", "2026-10", "2026-11-05", "2026-11-31", "2026-13"]),
        ("billing_period", "text", ["2026-02-29", "2028-02-29", "Nov 2026", "", " 2026-11 "]),
        ("billing_period", "text", ["11/30/2026", "11/05/2026", "05/11/2026", "2026-10-31"]),
        ("billing_period", "text", [*TIMES, "2026-10-31T23:00:00-02:00", "2026-10-01T00:00:00Z"]),
        ("billing_period", "date", ["2026-11-01", "2026-11-30", "2026-12-01", "1970-01-01", None]),
        ("billing_period", "date", ["infinity", "-infinity"]),
        ("billing_period", "timestamp", TIMES),
        ("billing_period", "timestamptz", ["2026-12-01 00:30:00+01", "2026-11-01 00:30:00+01"]),
        ("billing_period", "timestamptz", ["2026-11-05 01:00:00+01", "infinity", None]),
        ("billing_period", "integer", ["202611", "202610", "20261105", "11", None]),
        ("amount_cents", "text", [*AMOUNTS, "1.000", "1,999", "1,999.00", "9" * 19, " 5 ", "$5"]),
        ("amount_cents", "numeric", AMOUNTS),
        ("amount_cents", "double precision", AMOUNTS),
        ("amount_cents", "integer", ["1999", "-1", None]),
        ("currency", "text", ["USD", " Eur ", "", None, "dollars", "u\x01d"]),
    ],
)
def test_a_table_and_a_file_give_the_same_rows(
    create, stage, write, where, column, type_name, values
):
    rows = build_rows_with_values(column, values)
    create(rows, **{column: type_name})
    text = io.StringIO()
    csv.writer(text).writerows([NAMES, *rows])

    def normalize_rows(staged):
        return [(*row[:5], row.problem and row.problem.split("column ")[1][:10]) for row in staged]

    from_table = stage("usage", **where)
    assert from_table
    assert normalize_rows(from_table) == normalize_rows(stage(write(text.getvalue())))
    assert {row.origin for row in from_table} == {None}


def test_a_bad_amount_names_the_table_column_and_value(create, execute, stage):
    create(build_rows_with_values("amount_cents", ["1998.9999999999998"]), amount_cents="float8")
    execute("SET extra_float_digits = 0")
    [row] = stage("usage")
    execute("RESET extra_float_digits")
    assert row.amount_cents is None
    assert row.problem == (
        "table usage, column amount_cents: '1998.9999999999998' is not a whole number of cents."
    )


@pytest.mark.parametrize(
    ("type_name", "value", "amount"),
    [("numeric(9,3)", "5", 5), ("real", "16777217", None), ("money", "19", None)],
)
def test_an_amounts_type_says_what_text_cannot(create, stage, where, type_name, value, amount):
    create([[" acme", "cus_1", "2026-11", value, None]], amount_cents=type_name)
    [row] = stage("usage", **where)
    assert (row.amount_cents, row.problem is None) == (amount, amount is not None)


def test_the_sessions_zone_and_date_style_change_nothing(create, execute, stage):
    times = ["2026-11-30 23:30:00+00", "2026-10-31 23:30:00+00"]
    create(build_rows_with_values("billing_period", times), billing_period="timestamptz")
    execute("SET TimeZone = 'Europe/Paris'; SET DateStyle = 'German'")
    rows = stage("usage")
    execute("RESET TimeZone; SET DateStyle = 'ISO'")
    assert [row.period_value for row in rows] == ["2026-11-30T23:30:00.000000Z"]


def test_views_renamed_columns_and_any_letter_case(create, execute, stage, where):
    create([GOOD, GOOD])
    execute(
        'CREATE VIEW "USAGE_ROWS" AS SELECT customer_id AS "ACCOUNT %s {x}", stripe_customer_id,'
        ' billing_period AS "Billing_Period", amount_cents FROM usage'
    )
    for name in ("usage_rows", "Public.Usage_Rows", 'public."USAGE_ROWS"'):
        rows = stage(name, columns={"customer_id": "account %s {x}"}, **where)
        assert rows == [("acme", "cus_1", "2026-11", 4900, "usd", None, None)] * 2


def test_many_unusual_rows_are_all_staged(create, execute, stage, where):
    create([])
    execute(
        "INSERT INTO usage SELECT n, 'cus_1', 'Nov 2026', n FROM generate_series(1, 11000) n;"
        "INSERT INTO usage VALUES ('old', 'cus_1', 'Oct 2026', 1)"
    )
    assert sorted(row.amount_cents for row in stage("usage", **where)) == list(range(1, 11001))


@pytest.mark.parametrize("type_name", ["date", "timestamp with time zone"])
def test_an_index_on_the_period_is_used(create, execute, type_name):
    create([], billing_period=type_name)
    execute(
        "INSERT INTO usage SELECT n, 'cus_1', date '2010-01-01' + n / 3, 1"
        " FROM generate_series(1, 20000) n; CREATE INDEX ON usage (billing_period); ANALYZE usage"
    )
    columns = [Column(name, type_name if name == "billing_period" else "text") for name in NAMES]
    select = Table(Identifier("usage"), dict(enumerate(columns))).select_rows(NOVEMBER)
    assert "Seq Scan" not in str(execute(SQL("EXPLAIN ") + select))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("DROP TABLE usage", "There is no table usage"),
        ("ALTER TABLE usage DROP amount_cents", "has no column amount_cents"),
        ('ALTER TABLE usage ADD "AMOUNT_CENTS" int', "two columns named amount_cents"),
        (
            "ALTER TABLE usage RENAME TO t; CREATE MATERIALIZED VIEW usage AS TABLE t WITH NO DATA",
            "has not been populated",
        ),
    ],
)
def test_an_unusable_table_is_refused(create, execute, stage, database, where, change, message):
    create()
    execute(change)
    with pytest.raises(BadInput, match=message):
        stage("usage", **where)
    with pytest.raises(BadInput, match=message), database.connection() as connection:
        open_usage("usage", **where).check_readable(connection, NOVEMBER)


@pytest.mark.parametrize("method", ["stage_rows", "check_readable"])
def test_a_missing_grant_gets_its_remedy(create, execute, database, method):
    create()
    role = f"reader_{uuid.uuid4().hex}"
    execute(f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA public TO {role}")
    with pytest.raises(BadInput, match="SELECT on the table"), database.transaction() as connection:
        connection.cursor().execute(f"SET LOCAL ROLE {role}")
        getattr(open_usage("usage"), method)(connection, NOVEMBER)


def test_check_and_periods(create, database, where):
    days = ["2026-11-05", "2026-09-30", "2026-11-06", None]
    create(build_rows_with_values("billing_period", days), billing_period="date")
    source = open_usage("usage", **where)
    for borrow in (database.connection, database.transaction):
        with borrow() as connection:
            assert "amount_cents" in source.check_readable(connection, NOVEMBER)
            assert source.list_periods(connection) == [Period(2026, 9), NOVEMBER]


def test_the_other_database_is_the_one_read(create, stage, empty_database_url):
    create()
    url = SecretStr(empty_database_url)
    with Database(url) as other, other.connection() as connection:
        connection.cursor().execute(
            "CREATE TABLE usage AS SELECT 'far' customer_id, 'cus_2' stripe_customer_id,"
            " '2026-11' billing_period, 70 amount_cents"
        )
    assert [row.customer_id for row in stage("usage", database_url=url)] == ["far"]


def test_a_usage_database_that_is_down_is_named(stage, ledger_url):
    url = SecretStr(ledger_url.get_secret_value().replace("usage_", "absent_"))
    with pytest.raises(DatabaseUnavailable, match="BILLONCE_USAGE_DATABASE_URL"):
        stage("usage", database_url=url)


def test_a_url_given_as_the_location_is_not_echoed():
    with pytest.raises(BadInput) as refusal:
        open_usage("postgresql://me:hunter2@127.0.0.1/usage")
    assert "hunter2" not in str(refusal.value)
