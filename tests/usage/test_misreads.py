"""Sources that would be billed in the wrong currency, unit or month, in each kind of source."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.services.usage import formats, open_usage
from billonce.services.usage.dates import parse_period_values
from billonce.services.usage.lines import zstd

GOOD = {"stripe_customer_id": "cus_1", "billing_period": "2026-11", "amount_cents": "100"}
HEADER = "customer_id,stripe_customer_id,billing_period,amount_cents\n"
CLEAN = HEADER + "ann,cus_1,2026-11,100\n"


@pytest.fixture(params=["table", "remote table", "csv", "json lines", "parquet"])
def source(request, execute, write, ledger_url):
    """Saves a row for each of one column's values. Gives `open_usage`'s arguments."""

    def create_source(column, values, type_name="text"):
        rows = [{"customer_id": f"c{n:04d}"} | GOOD | {column: v} for n, v in enumerate(values)]
        if request.param == "json lines":
            return {"location": str(write("".join(json.dumps(row) + "\n" for row in rows)))}
        if request.param == "csv":
            text = io.StringIO()
            csv.writer(text).writerows([rows[0], *(row.values() for row in rows)])
            return {"location": str(write(text.getvalue()))}
        if request.param == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), path := write(""))
            return {"location": str(path)}
        kinds = ", ".join(f'"{name}" {type_name if name == column else "text"}' for name in rows[0])
        execute(
            "DROP TABLE IF EXISTS usage; CREATE TABLE usage AS"
            f" SELECT * FROM json_to_recordset(%s) AS t({kinds})",
            [json.dumps(rows)],
        )
        remote = {"database_url": ledger_url} if request.param == "remote table" else {}
        return {"location": "usage", **remote}

    return create_source


def test_a_column_named_like_a_currency_is_never_ignored(source, stage):
    for name in ("billing_currency", "Invoice Currency", "CURRENCYISOCODE", "txnCcy", "Währung"):
        with pytest.raises(BadInput, match=f"add currency={name} to"):
            stage(**source(name, ["392"]))


def test_a_column_of_currencies_is_never_ignored(source, stage, database):
    for values in (["JPY"], ["usd", "eur", "?"], ["€"], ["TRY"], [None] * 1500 + ["jpy"]):
        with pytest.raises(BadInput, match="'unit', which looks like a currency"):
            stage(**source("unit", values))
    saved = source("unit", ["JPY"])
    with pytest.raises(BadInput, match="currency=unit"), database.connection() as connection:
        open_usage(**saved).check_readable(connection, Period(2026, 11))
    assert stage(**saved, columns={"currency": "unit"})[0].currency == "jpy"
    assert stage(**saved, columns={"currency": "none"})[0].currency == "usd"


def test_other_columns_are_ignored(source, stage):
    for name, values in {
        "max_concurrency": ["4"],
        "current_plan": ["std", "std", "all"],
        "product": ["CAD", "API", "Seats"],
        "note": [None],
    }.items():
        assert {row.problem for row in stage(**source(name, values))} == {None}


def test_a_currency_column_is_read_whatever_the_settings_say(source, stage):
    assert stage(**source("currency", ["jpy"]), columns={"currency": "none"})[0].currency == "jpy"


def test_an_amount_named_for_another_currency(stage, write):
    path = write(CLEAN.replace("amount_cents", "total_jpy"))
    with pytest.raises(BadInput, match="seems to be in JPY"):
        stage(path, columns={"amount_cents": "total_jpy"})
    assert stage(write(CLEAN.replace("amount_cents", "usd")), columns={"amount_cents": "usd"})


@pytest.mark.parametrize(
    ("values", "type_name"),
    [
        (["1299.00", "19.99", "560.00"], "text"),
        (["1.299,00", "19,90", "560,00"], "text"),
        (["1299.00", "19.99", "560.00"], "numeric(12, 2)"),
        (["1299.00", "19.99", "560.00"], "numeric"),
        ([1299.0, 19.5, 560.0, None], "float8"),
        (["1299", "19.99", "560", "4.5"], "text"),
        (["12.3456", "49", "7.8912", "0.0312"], "text"),
    ],
)
def test_a_column_in_dollars_is_refused(source, stage, values, type_name):
    with pytest.raises(BadInput, match=r"column amount_cents: .* seems to be in dollars"):
        stage(**source("amount_cents", values, type_name))


@pytest.mark.parametrize(
    ("values", "held"),
    [
        (["1999.000000", "500.000000"], 0),
        (["1999", "500", "19.99"], 1),
        (["1999.0", "500.0", "1998.9999999999998"], 1),
        (["1999"] * 300 + ["19.99", "4.50"], 2),
    ],
)
def test_cents_with_a_few_slips_are_still_cents(source, stage, values, held):
    assert sum(bool(row.problem) for row in stage(**source("amount_cents", values))) == held


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2026-10-31 23:59:59.999 -0700", "2026-10-31T23:59:59.999000Z"),
        ("2026-10-31 23:58:59 -0700", "2026-11-01T06:58:59.000000Z"),
        ("2026-12-01 00:00+01", "2026-12-01"),
        ("2026-11-01 00:00:00.000 Europe/Paris", "2026-11-01"),
        ("2026-11-30 20:00:00.000 America/New_York", "2026-12-01T01:00:00.000000Z"),
        ("2026-11-30 20:00:00.000 America/Nowhere", None),
        ("202611.0", "2026-11"),
        ("1793491200000", "2026-11-01"),
        ("01-Nov-26", None),
    ],
)
def test_dates_as_warehouses_and_data_frames_write_them(text, value):
    assert parse_period_values(text) == (value, value)


@pytest.mark.parametrize(
    ("instants", "months"),
    [
        (["2026-11-30T23:00:00Z"], ["2026-11", "2026-12"]),
        (["2026-11-01T00:00:00Z", "2026-11-30T18:30:00Z"], ["2026-11", "2026-12"]),
        (["2026-11-01T06:59:59.999Z"], ["2026-10", "2026-11"]),
        (["2026-10-20T22:00:00Z", "2026-10-30T23:00:00Z", "2026-10-31T23:00:00Z"], ["2026-10"]),
    ],
)
def test_months_that_were_cut_in_a_zone_that_is_lost(source, stage, instants, months):
    saved = source("billing_period", instants, "timestamptz")
    for month in months:
        with pytest.raises(BadInput, match=r"UTC is ambiguous.* Make the column a date"):
            stage(**saved, period=month)


def test_hourly_rows_and_times_without_a_zone_are_in_utc(source, stage):
    hours = [f"2026-11-30T{hour:02d}:00:00Z" for hour in range(24)]
    saved = source("billing_period", hours, "timestamptz")
    assert (len(stage(**saved)), stage(**saved, period="2026-12")) == (24, [])
    early = [f"2026-11-05T0{hour}:00:00Z" for hour in (1, 2, 3)]
    assert len(stage(**source("billing_period", [*early, hours[-1]], "timestamptz"))) == 4
    assert len(stage(**source("billing_period", ["2026-11-30 12:00"], "timestamp"))) == 1


def test_what_tools_write_for_no_id_is_missing(source, stage):
    absent = ["#N/A", "#REF!", "#DIV/0!", "#NAME?", "#BEZUG!", "nan", "<NA>", "None", "\\\\N"]
    rows = stage(**source("customer_id", [*absent, "#1042", "Nan"]))
    assert [row.customer_id for row in rows if not row.problem] == ["#1042", "Nan"]
    held = [(row.customer_id, "missing" in row.problem) for row in rows if row.problem]
    assert held == [(None, True)] * len(absent)


def test_a_failed_look_up_of_a_currency_is_not_dollars(source, stage):
    assert "usd" not in {row.currency for row in stage(**source("currency", ["#N/A", "nan"]))}


@pytest.mark.parametrize("text", ["Nov-26", "01-Nov-26", "46327"])
def test_unreadable_dates_are_not_called_no_usage(environment, write, text):
    environment.env["BILLONCE_USAGE"] = str(write(CLEAN.replace("2026-11", text)))
    with pytest.raises(BadInput) as refusal:
        environment.run_command("plan", period="2026-11")
    for message in (
        str(refusal.value),
        environment.run_billing().reason,
        json.dumps(environment.run_command("doctor")),
    ):
        assert re.search(f"cannot be read.*'{text}' is not a month", message)
        assert "no usage" not in message


@pytest.mark.parametrize("packer", [bz2, lzma, zstd])
def test_other_compression(stage, write, packer):
    packed = packer.compress(CLEAN.encode())
    assert [row.amount_cents for row in stage(write(packed))] == [100]
    for damaged in (packed[:-5], packed[:4] + bytes(40)):
        with pytest.raises(BadInput, match="is a truncated or damaged"):
            stage(write(damaged))


def test_what_athena_and_spark_leave(stage, write, tmp_path):
    write(CLEAN, "result.csv"), write(b"\n\xff\x01", "result.csv.metadata")
    assert len(stage(tmp_path)) == 1
    with pytest.raises(BadInput, match="line 3: a quote is escaped with a backslash"):
        stage(write(CLEAN + '"the \\"x\\" team",cus_2,2026-11,5\n'))
    with pytest.raises(BadInput, match="a format that billonce does not read"):
        stage(write(b"\x00\x00\xff\xfe", "part-0.csv.snappy"))


def test_millions_of_blank_lines_are_refused(stage, write):
    with pytest.raises(BadInput, match="past 1,048,576 empty rows"):
        stage(write(gzip.compress(b"\n" * 20_000_000)))


@pytest.mark.parametrize("empty", ["\n", ",,,\n", HEADER])
def test_the_limit_on_empty_rows_is_for_the_whole_export(
    stage, write, tmp_path, monkeypatch, empty
):
    monkeypatch.setattr(formats, "MAXIMUM_EMPTY_ROWS", 100)
    write(CLEAN + empty * 100, "a")
    assert len(stage(tmp_path)) == 1
    write(CLEAN + empty * 100, "b")
    with pytest.raises(BadInput, match="past 100 empty rows"):
        stage(tmp_path)


def test_month_starts_that_lost_their_zone_are_ambiguous(source, stage):
    starts = ["2026-10-31 23:00:00", "2026-11-30 23:00:00"]
    with pytest.raises(BadInput, match="ambiguous"):
        stage(**source("billing_period", starts, "timestamp"))


WITH_CURRENCY = HEADER.replace("\n", ",currency\n")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"jpy/a.csv": CLEAN}, "looks like a currency"),
        ({"currency=__HIVE_DEFAULT_PARTITION__/a.csv": CLEAN}, "rows with no currency"),
        (
            {"a.csv": WITH_CURRENCY.replace("\n", ",ccy\n") + "bo,cus_2,2026-11,5,,JPY\n"},
            "'ccy' looks like one",
        ),
        (
            {"a.jsonl": json.dumps({"customer_id": "a", **GOOD, "price": {"currency": "jpy"}})},
            "'price.currency', which looks like a currency",
        ),
    ],
)
def test_a_currency_that_is_only_hinted_at_is_not_taken_for_dollars(tmp_path, stage, files, cause):
    for name, text in files.items():
        path = tmp_path / "export" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    with pytest.raises(BadInput, match=cause):
        stage(tmp_path / "export")


def test_a_currency_in_a_parquet_struct_is_not_taken_for_dollars(write, stage):
    rows = [{"customer_id": "a", **GOOD, "price": {"currency": "jpy"}}]
    pq.write_table(pa.Table.from_pylist(rows), path := write(""))
    with pytest.raises(BadInput, match="looks like a currency"):
        stage(path)
