import gzip
import io
import json
import random
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto import mock_aws

from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.services.usage import open_usage, parquet

NOVEMBER = Period(2026, 11)
GOOD = {
    "customer_id": ["ann"],
    "stripe_customer_id": ["cus_ann"],
    "billing_period": ["2026-11"],
    "amount_cents": [1999],
}
ROW = ("ann", "cus_ann", "2026-11", 1999, "usd", None)


def serialize_parquet(columns=GOOD, /, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **options)
    return file.getvalue()


def drop_columns(*names):
    return {name: values for name, values in GOOD.items() if name not in names}


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "zstd", "brotli", "lz4"])
def test_each_codec(stage, write, codec):
    path = write(serialize_parquet(compression=codec), "part-0")
    assert stage(path) == [(*ROW, f"{path} row 1")]


def test_a_whole_file_that_was_gzipped(stage, write):
    assert [row[:6] for row in stage(write(gzip.compress(serialize_parquet())))] == [ROW]


@pytest.mark.parametrize(
    ("column", "values", "staged"),
    [
        ("customer_id", pa.array([7]), "7"),
        ("customer_id", pa.array([7.0]), "7"),
        ("customer_id", pa.array([b"ann"]), "ann"),
        ("customer_id", pa.array(["ann"]).dictionary_encode(), "ann"),
        ("customer_id", pa.array([uuid.UUID(int=7).bytes], pa.uuid()), str(uuid.UUID(int=7))),
        ("billing_period", pa.array([202611.0]), "2026-11"),
        ("billing_period", pa.array([date(2026, 11, 30)]), "2026-11-30"),
        ("billing_period", pa.array([1793491200 * 10**9], pa.timestamp("ns")), "2026-11-01"),
        (
            "billing_period",
            pa.array([datetime(2026, 11, 1, tzinfo=ZoneInfo("Europe/Paris"))]),
            "2026-11-01",
        ),
        ("amount_cents", pa.array([Decimal("5.000")]), 5),
        ("amount_cents", pa.array([Decimal("500")], pa.decimal256(76, 38)), 500),
        ("amount_cents", pa.array([1999.0], pa.float32()), 1999),
    ],
)
def test_types(stage, write, column, values, staged):
    [row] = stage(write(serialize_parquet(GOOD | {column: values})))
    assert (row[list(GOOD).index(column)], row.problem) == (staged, None)


def test_sparks_old_timestamps(stage, write):
    times = {"billing_period": [datetime(2026, 11, 5, tzinfo=UTC)]}
    [row] = stage(write(serialize_parquet(GOOD | times, use_deprecated_int96_timestamps=True)))
    assert row.period_value == "2026-11-05"


@pytest.mark.parametrize(
    ("column", "values", "problem"),
    [
        ("customer_id", pa.array([float("nan")]), "missing"),
        ("customer_id", pa.array([2.0**60]), "rounded as a number"),
        ("customer_id", pa.array([b"\xff"]), "control or invisible"),
        ("amount_cents", pa.array([1998.9999999999998]), "not a whole number"),
        ("amount_cents", pa.array([2.0**24 + 2], pa.float32()), "inexact"),
        ("amount_cents", pa.array([[1999]]), "neither text nor a number"),
        ("amount_cents", pa.array([True]), "not a plain number"),
        ("amount_cents", pa.nulls(1), "missing"),
    ],
)
def test_a_bad_value_holds_its_row(stage, write, column, values, problem):
    [row] = stage(write(serialize_parquet(GOOD | {column: values})))
    assert problem in row.problem
    assert " row 1" in row.problem


def test_a_column_that_is_not_in_use_may_hold_anything(stage, write):
    odd = {"when": pa.array([2**62], pa.timestamp("ms")), "tags": [{"a": [1]}]}
    assert [row[:6] for row in stage(write(serialize_parquet(GOOD | odd)))] == [ROW]


def test_lines_terms_and_the_columns_that_differ(stage, write, database, tmp_path):
    two = {name: values * 2 for name, values in GOOD.items()}
    lines = {"day": [date(2026, 11, 5), date(2026, 11, 6)], "quantity": [0.1, 1e-7]}
    write(serialize_parquet(two | lines), "terms=Net%2030/part-0")
    rows = stage(tmp_path, line_columns=["day"], terms_column="terms")
    assert sorted((row.description, row.quantity, row.terms) for row in rows) == [
        ("2026-11-05", Decimal("0.1"), "net30"),
        ("2026-11-06", Decimal("0.0000001"), "net30"),
    ]
    with database.connection() as connection:
        found = open_usage(str(tmp_path)).find_differing_columns(connection, NOVEMBER, {"ann": 2})
    assert found == {"ann": ["'day'", "'quantity'"]}


def test_a_damaged_file_is_staged_or_refused_in_one_line(stage, write, capfd):
    whole, chance = (
        serialize_parquet({name: values * 50 for name, values in GOOD.items()}),
        random.Random(1),
    )
    with pytest.raises(BadInput, match=r"truncated or damaged \(.*Invalid Parquet file"):
        stage(write(whole[:-1]))
    refusals = []
    for _ in range(80):
        at = chance.randrange(4, len(whole) // 2)
        try:
            stage(write(whole[:at] + chance.randbytes(2) + whole[at + 2 :]))
        except BadInput as refusal:
            refusals.append(str(refusal))
    assert any("cannot be read after row" in refusal for refusal in refusals)
    assert all(refusal.isprintable() for refusal in refusals)
    assert capfd.readouterr().err == ""


def test_a_decoder_that_is_killed_refuses_the_file(stage, write, monkeypatch):
    start_decoder = parquet._start_decoder

    def start_and_kill_decoder():
        decoder = start_decoder()
        decoder.kill()
        return decoder

    monkeypatch.setattr(parquet, "_start_decoder", start_and_kill_decoder)
    with pytest.raises(BadInput, match="decoder ended with status -9"):
        stage(write(serialize_parquet(GOOD)))


def test_limits_and_a_missing_column(stage, write, monkeypatch):
    with pytest.raises(BadInput, match="has no column amount_cents"):
        stage(write(serialize_parquet(drop_columns("amount_cents"))))
    monkeypatch.setattr(parquet, "MAXIMUM_ROWS", 0)
    with pytest.raises(BadInput, match="over 0 rows"):
        stage(write(serialize_parquet()))


def test_a_month_is_billed_from_partitioned_parquet_on_s3(environment, tmp_path, monkeypatch):
    customers = ["ann", "bob", "old"]
    usage = {
        "customer_id": customers,
        "stripe_customer_id": [f"cus_{customer}" for customer in customers],
        "billing_period": [date(2026, 11, 1), date(2026, 11, 1), date(2026, 10, 1)],
        "amount_cents": [1999, 800, 700],
        "currency": ["usd", "jpy", "usd"],
    }
    pq.write_to_dataset(pa.table(usage), tmp_path, partition_cols=["billing_period", "currency"])
    environment.env["BILLONCE_USAGE"] = "s3://exports/usage/"
    environment.run_command("approve", period="2026-11", expected_totals={"usd": 1999, "jpy": 800})
    # moto answers in this process, for AWS's own endpoints alone.
    with mock_aws(config={"core": {"passthrough": {"urls": ["http://127.0.0.1.*"]}}}):
        monkeypatch.delenv("AWS_ENDPOINT_URL")
        bucket = boto3.resource("s3").create_bucket(Bucket="exports")
        for file in tmp_path.rglob("*.parquet"):
            bucket.put_object(Key=f"usage/{file.relative_to(tmp_path)}", Body=file.read_bytes())
        assert environment.run_billing().cause is None
    paid = {(each.customer, each.amount, each.currency) for each in environment.stripe.payments()}
    assert paid == {("cus_ann", 1999, "usd"), ("cus_bob", 800, "jpy")}


def as_csv(columns):
    return ",".join(columns) + "\n" + ",".join(str(value) for [value] in columns.values()) + "\n"


def as_json(columns):
    return json.dumps({name: value for name, [value] in columns.items()})


@pytest.mark.parametrize("save", [serialize_parquet, as_csv, as_json])
class TestPartitions:
    def test_columns_come_from_the_path(self, stage, write, tmp_path, save):
        directory = "billing_period=2026-11-01 00%3A00%3A00/CURRENCY=JPY/customer_id=a%2Fb"
        file = write(save(drop_columns("billing_period", "customer_id")), f"{directory}/part-0")
        for location in (tmp_path, file.parent, file):
            [row] = stage(location)
            assert row[:6] == ("a/b", "cus_ann", "2026-11-01", 1999, "jpy", None)

    def test_folders_above_the_working_one_count(self, stage, write, save, monkeypatch):
        monkeypatch.chdir(write(save(GOOD), "currency=jpy/part-0").parent)
        assert stage("./")[0].currency == "jpy"

    def test_a_null_partition_is_a_missing_value(self, stage, write, save):
        file = write(save(drop_columns("customer_id")), "customer_id=__HIVE_DEFAULT_PARTITION__/0")
        assert "customer_id: the value is missing" in stage(file)[0].problem

    def test_the_file_and_its_path_must_agree(self, stage, write, save):
        content = save(GOOD | {"currency": ["EUR"]})
        assert stage(write(content, "billing_period=202611/currency=eur/0"))[0].currency == "eur"
        with pytest.raises(BadInput, match="'EUR' in the column currency, and 'jpy' in its path"):
            stage(write(content, "currency=jpy/0"))

    @pytest.mark.parametrize("name", ["billing_currency", "unit"])
    def test_a_currency_under_another_name(self, stage, write, save, name):
        file = write(save(GOOD), f"{name}=jpy/0")
        with pytest.raises(BadInput, match=f"add currency={name} to"):
            stage(file)
        assert stage(file, columns={"currency": name})[0].currency == "jpy"


def test_another_months_partition_is_not_opened(stage, write, tmp_path):
    write(serialize_parquet(drop_columns("billing_period")), "billing_period=2026-11/0")
    write(b"PAR1", "billing_period=2026-10/0")
    assert [row[:6] for row in stage(tmp_path)] == [ROW]


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/a", "metadata/v1.metadata.json"])
def test_a_tables_own_folder_is_refused(stage, write, tmp_path, log):
    write(serialize_parquet(), "part-0"), write("{}", log)
    with pytest.raises(BadInput, match="is a Delta, Iceberg or Hudi table"):
        stage(tmp_path)
