import gzip
import os
from datetime import UTC, datetime
from pathlib import Path

import pytest

from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.services.usage import Staged, lines, open_usage, parts
from billonce.services.usage.columns import Columns
from billonce.services.usage.export import ExportReader

EXAMPLES = Path(__file__).parents[2] / "examples"
NOVEMBER = Period(2026, 11)
HEADER = "customer_id,stripe_customer_id,billing_period,amount_cents,currency\n"
CLEAN = HEADER + "007,cus_1,2026-11,1999,usd\nZoë,cus_2,2026-11,80,JPY\nold,cus_3,2026-10,5,usd\n"
ROWS = [
    ("007", "cus_1", "2026-11", 1999, "usd", None),
    ("Zoë", "cus_2", "2026-11", 80, "jpy", None),
]
JSON = (
    '{"CUSTOMER_ID":"007","stripe_customer_id":"cus_1","billing_period":202611,'
    '"amount_cents":1.999e3,"currency":"usd","tags":{"amount_cents":[1]}}\n\n'
    '{"amount_cents":"80","customer_id":"Zo\\u00eb","stripe_customer_id":"cus_2",'
    '"billing_period":"2026-11","currency":"JPY"}\n'
)


def build_csv_with_dates(*dates):
    return HEADER + "".join(f"c{n},cus_1,{date},100,usd\n" for n, date in enumerate(dates))


FORMS = {
    "clean": CLEAN,
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";").replace("1999", "1999,00"),
    "spaces and quotes": CLEAN.replace(",", " , ").replace("1999 ", '"1999.000000"'),
    "title and empty rows": "Usage by customer_id,,\n\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
    "header in words": CLEAN.replace(HEADER, HEADER.replace("_", " ").title()),
    "joined parts": CLEAN.replace("Zoë", HEADER + "Zoë"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "json": JSON,
    "gzipped json": gzip.compress(JSON.encode(), mtime=0),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(stage, write, form):
    assert [row[:6] for row in stage(write(FORMS[form], "0000_part_00"))] == ROWS


@pytest.mark.parametrize(("name", "total"), [("usage.csv", 260_004), ("usage.jsonl", 159_850)])
def test_the_examples_are_clean(stage, name, total):
    rows = stage(EXAMPLES / name)
    assert sum(row.amount_cents for row in rows) == total
    assert {row.problem for row in rows} == {None}


@pytest.mark.parametrize(
    ("line", "amount", "problem"),
    [
        (",cus_1,2026-11,5,", 5, ", column customer_id: the value is missing."),
        ("a,cus_1,2026-11,,", None, ", column amount_cents: the value is missing."),
        ("a,acct_1,2026-11,5,", 5, ", column stripe_customer_id: 'acct_1' is not a Stripe"),
        ("a,cus_1,2026-11,19.99,", None, ", column amount_cents: '19.99' is not a whole number"),
        ("a,cus_1,soon,5,", 5, ", column billing_period: 'soon' is not a month"),
        ("a\x00\x1b,cus_1,2026-11,5,", 5, ", column customer_id: 'a\\x00\\x1b' has control"),
        ("a" * 256 + ",cus_1,2026-11,5,", 5, f", column customer_id: '{'a' * 37}...' is longer"),
        ("1.2E+11,cus_1,2026-11,5,", 5, ", column customer_id: '1.2E+11' is an id that was"),
    ],
)
def test_a_bad_row_is_staged_with_its_problem(stage, write, line, amount, problem):
    path = write(CLEAN + line + "\n")
    rows = stage(path)
    [bad] = [row for row in rows if row.problem]
    assert bad.problem.startswith(f"{path} line 5{problem}")
    assert (len(rows), bad.amount_cents, bad.origin) == (3, amount, f"{path} line 5")


@pytest.mark.parametrize("marker", ["", "\\N", "NULL"])
def test_a_null_marker_is_a_missing_currency(stage, write, marker):
    missing, other = stage(write(CLEAN.replace("1999,usd", f"1999,{marker}")))
    assert (missing.currency, other.problem) == (None, None)
    assert "line 2, column currency: the value is missing" in missing.problem


def test_an_unreadable_period_is_staged_for_every_period(stage, write):
    assert [
        row.customer_id for row in stage(write(build_csv_with_dates("2026-11", "?")), "2027-03")
    ] == ["c1"]


def test_lines_are_counted_through_quoted_line_breaks(stage, write):
    path = write("note," + HEADER + '"x\ny",a,cus_1,2026-11,1,\n,b,cus_1,2026-11,1,\n')
    assert [row.origin for row in stage(path)] == [f"{path} line 2", f"{path} line 4"]


def test_json_values_that_cannot_be_billed(stage, write):
    start = '{"customer_id":"a","stripe_customer_id":"cus_1","billing_period":"2026-11"'
    amounts = ["1998.9999999999998", "NaN", "true", "[1]", "null", "1e999999999999999999999"]
    rows = stage(write("".join(f'{start},"amount_cents":{amount}}}\n' for amount in amounts)))
    assert [(row.amount_cents, "amount_cents" in row.problem) for row in rows] == [(None, True)] * 6


@pytest.mark.parametrize(
    "dates", [("05/11/2026", "11/05/2026", "30/11/2026"), ("11/5/2026", "5/11/2026", "11/30/2026")]
)
def test_a_later_date_settles_the_order_of_day_and_month(stage, write, dates):
    rows = stage(write(build_csv_with_dates(*dates)))
    assert [row[::2][:2] for row in rows] == [("c0", "2026-11-05"), ("c2", "2026-11-30")]


REFUSED = {
    "line 2, column billing_period: '11/01/2026' is ambiguous": build_csv_with_dates("11/01/2026"),
    "line 3, column billing_period: .* another order": build_csv_with_dates(
        "11/30/2026", "30/11/2026"
    ),
    "has no column amount_cents": CLEAN.replace("amount_cents", "amount"),
    "has no column billing_period": JSON.replace("billing_period", "month"),
    "two columns named currency": CLEAN.replace("currency", "currency,CURRENCY"),
    "line 1 has two columns named customer_id": JSON.replace("tags", "customer_id"),
    "does not start with a header": CLEAN.removeprefix(HEADER) + CLEAN,
    "line 4: the row has 3 fields .* truncated": CLEAN[:-9],
    "line 5: the row has 6 fields and the header has 5": CLEAN + "a,cus_1,2026-10,1,999,usd\n",
    "line 5: the row has 4 fields and the header has 5": CLEAN + "a,cus_1,2026-11,5\n",
    "line 5: a quote is not closed": CLEAN + '"a,cus_1,2026-11,5,usd\n',
    "line 3, character .* truncated": JSON[:-5],
    "truncated or damaged gzip": FORMS["gzip"][:-4],
    "not UTF-8": CLEAN.encode("latin-1"),
    "is Parquet": b"PAR1\x15\x04",
    "is a JSON array": "[\n{}\n]",
    "must be an object": JSON + "[1]\n",
    "is empty": "",
    "line 5: the row is longer than": CLEAN + "x" * 2**18,
    "the row is longer than": CLEAN + '"\n",' * 2**16,
    "nested too deeply": '{"a":' + "[" * 130_000,
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_file_that_cannot_be_trusted_is_refused(stage, write, message):
    path = write(REFUSED[message])
    with pytest.raises(BadInput, match=message) as refusal:
        stage(path)
    assert str(path) in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_limits_on_files(stage, write, tmp_path, monkeypatch):
    write(CLEAN, "a"), write(CLEAN, "b")
    monkeypatch.setattr(lines, "MAXIMUM_FILE_CHARACTERS", 100)
    with pytest.raises(BadInput, match="more than 100 characters"):
        stage(tmp_path)
    monkeypatch.setattr(parts, "MAXIMUM_FILES", 1)
    with pytest.raises(BadInput, match="more than 1 files"):
        stage(tmp_path)


def test_renamed_columns(stage, write):
    path = write(CLEAN.replace("amount_cents", "DUE"))
    assert [row[:6] for row in stage(path, columns={"amount_cents": "due"})] == ROWS
    for columns, message in [
        ({"amount_cents": "due", "currency": "ccy"}, "has no column ccy"),
        ({"amount": "due"}, "not a usage column"),
        ({"amount_cents": "customer_id"}, "a name of its own"),
    ]:
        with pytest.raises(BadInput, match=message):
            stage(path, columns=columns)


def test_only_data_files_have_write_times(database, write, tmp_path):
    for side_file in ("_SUCCESS", "_started_1", "_committed_1", ".a.crc", "usage_manifest"):
        os.utime(write(b"\xff", f"2026-11/{side_file}"), (0, 0))
    write("", "2026-11/empty")
    write(FORMS["gzip"], "2026-11/_0000_part_00")
    os.utime(write(JSON, "2026-11/region=eu/part-1"), (1000, 1000))
    source = open_usage(f"{tmp_path}/{{period}}")
    with database.transaction() as connection:
        assert source.stage_rows(connection, NOVEMBER) == Staged(4)
        assert min(source.list_write_times(NOVEMBER)) == datetime.fromtimestamp(1000, UTC)
        assert source.stage_rows(connection, NOVEMBER.next) == Staged(0)
        assert source.check_readable(connection, NOVEMBER).endswith("2026-11 can be read: 3 files")
        assert source.check_readable(connection, NOVEMBER.next).endswith(
            "2026-12 has no export yet"
        )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("part-2", "a,cus_1,2026-11,5,usd\n", "part-2 does not start with a header"),
        ("part-2.gz", "", "part-2.gz is a truncated"),
        ("_started_7", "", "unfinished"),
        ("_temporary/0/part-2", CLEAN, "unfinished"),
    ],
)
def test_no_part_is_skipped(stage, write, tmp_path, name, content, message):
    write(CLEAN, "part-1"), write(content, name)
    with pytest.raises(BadInput, match=message):
        stage(tmp_path)


def test_a_missing_file_and_a_broken_link(stage, tmp_path):
    with pytest.raises(BadInput, match="There is no usage file"):
        stage(tmp_path / "usage.csv")
    (tmp_path / "part-1").symlink_to(tmp_path / "gone")
    with pytest.raises(BadInput, match=r"Cannot read .*part-1"):
        stage(tmp_path)


def test_an_export_that_grows_while_it_is_read_is_refused(database, write, tmp_path):
    def list_while_the_warehouse_writes(location):
        write(CLEAN, f"part-{len(list(tmp_path.iterdir()))}")
        return parts.list_local_parts(location)

    reader = ExportReader(str(tmp_path), Columns({}), list_while_the_warehouse_writes)
    with pytest.raises(BadInput, match="changed while"), database.transaction() as connection:
        reader.stage_rows(connection, NOVEMBER)


def test_the_months_that_a_file_holds(database, write):
    with database.connection() as connection:
        assert open_usage(str(write(CLEAN))).list_periods(connection) == [
            NOVEMBER.previous,
            NOVEMBER,
        ]
