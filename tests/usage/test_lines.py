"""Lines and terms, as each kind of source stages them."""

import csv
import io
import json
from decimal import Decimal

import pytest

from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.services.usage import export, open_usage
from billonce.services.usage.values import BadValue, read_quantity

NOVEMBER = Period(2026, 11)
ROW = {"stripe_customer_id": "cus_1", "billing_period": "2026-11", "amount_cents": "100"}


@pytest.fixture(params=["table", "remote table", "csv", "json lines"])
def source(request, execute, write, ledger_url):
    """Saves rows, one customer's each unless they say otherwise. Gives `open_usage`'s arguments."""

    def create_source(*changes, **types):
        rows = [{"customer_id": f"c{n:02d}"} | ROW | change for n, change in enumerate(changes)]
        names = list({name: None for row in rows for name in row})
        if request.param == "json lines":
            return {"location": str(write("".join(json.dumps(row) + "\n" for row in rows)))}
        if request.param == "csv":
            text = io.StringIO()
            csv.writer(text).writerows([names, *(map(row.get, names) for row in rows)])
            return {"location": str(write(text.getvalue()))}
        columns = ", ".join(f'"{name}" {types.get(name, "text")}' for name in names)
        execute(f"CREATE TABLE usage ({columns})")
        for row in rows:
            execute("INSERT INTO usage VALUES %s", [tuple(map(row.get, names))])
        remote = {"database_url": ledger_url} if request.param == "remote table" else {}
        return {"location": "usage", **remote}

    return create_source


def test_a_line_is_the_values_of_its_columns(source, stage):
    cases = [
        (("API", "eu"), "API\teu\t", "API"),
        ((" API ", "eu"), "API\teu\t", "API"),
        (("API\u00a0 calls", None), "API calls\t\t", "API calls"),
        (("API calls", ""), "API calls\t\t", "API calls"),
        (("Übertragung", "NULL"), "Übertragung\t\t", "Übertragung"),
        ((None, "API"), "\tAPI\t", "Usage"),
        (("a\tb", None), "a b\t\t", "a b"),
        ((None, None), "\t\t", "Usage"),
    ]
    saved = source(*({"Product Name": a, "REGION": b} for (a, b), _, _ in cases))
    rows = stage(**saved, line_columns=["product_name", "region"])
    assert [(row.line, row.description) for row in rows] == [case[1:] for case in cases]
    assert {(row.problem, row.quantity, row.terms) for row in rows} == {(None, None, None)}


def test_a_description_is_tidied_and_never_holds_a_bill(source, stage):
    given = ["Seats", None, "Two\nlines\u200b", "x" * 300]
    saved = source(*({"sku": "s1", "line_description": text} for text in given))
    rows = stage(**saved, line_columns=["sku"])
    assert [row.description for row in rows] == ["Seats", "s1", "Two lines", "x" * 252 + "..."]
    assert not any(row.problem for row in rows)


@pytest.mark.parametrize("value", ["a\u200bb", "x" * 256])
def test_a_line_that_only_looks_like_another_is_a_bad_row(source, stage, value):
    [row] = stage(**source({"sku": value}), line_columns=["sku"])
    assert "column sku: " in row.problem


@pytest.mark.parametrize("type_name", ["text", "numeric", "double precision"])
def test_a_quantity_is_exact(source, stage, type_name):
    given = ["0.1", "1.500", "-3", None, "0.00001", "NaN"]
    saved = source(*({"sku": "s", "quantity": text} for text in given), quantity=type_name)
    rows = stage(**saved, line_columns=["sku"])
    assert [row.quantity for row in rows[:5]] == [text and Decimal(text) for text in given[:5]]
    assert [bool(row.problem) for row in rows] == [False] * 5 + [True]
    assert "column quantity: 'NaN' is not a plain number" in rows[5].problem


@pytest.mark.parametrize(
    ("text", "digits"),
    [("1,5", "1.5"), ("1,234.5", "1234.5"), ("1.234,5", "1234.5"), ("1.0E7", "10000000")],
)
def test_spellings_of_a_quantity(text, digits):
    assert read_quantity(text) == digits


@pytest.mark.parametrize("text", ["1,500", "1.23E+11", "3 GB", "1e999", "1e-999", "inf"])
def test_a_quantity_is_never_guessed(text):
    with pytest.raises(BadValue):
        read_quantity(text)


@pytest.mark.parametrize("type_name", ["text", "date", "timestamptz"])
def test_the_period_column_can_tell_lines_apart(source, stage, type_name):
    midnight = "T00:00:00Z" if type_name == "timestamptz" else ""
    days = ["2026-11-05", "2026-11-5" if type_name == "text" else "2026-11-05", "2026-12-01"]
    saved = source(*({"billing_period": day + midnight} for day in days), billing_period=type_name)
    rows = stage(**saved, line_columns=["Billing Period"])
    assert [(row.line, row.description) for row in rows] == [("2026-11-05\t", "2026-11-05")] * 2


def test_other_types_read_as_a_file_would_have_them(source, stage):
    saved = source(
        {"day": "2026-11-05", "sku": 7, "trial": True}, day="date", sku="int", trial="bool"
    )
    [row] = stage(**saved, line_columns=["day", "sku", "trial"])
    assert row.line.lower() == "2026-11-05\t7\ttrue\t"


def test_terms_are_tidied_and_not_judged(source, stage):
    given = ["Net 30", " INVOICE ", "net\u00a07", "", None, "NULL", "When able"]
    saved = source(*({"Payment Terms": word, "quantity": "many"} for word in given))
    rows = stage(**saved, terms_column="payment_terms")
    assert [row.terms for row in rows] == ["net30", "invoice", "net7", None, None, None, "whenable"]
    assert {(row.problem, row.line) for row in rows} == {(None, None)}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"line_columns": ["sku", "day"]}, "has no column day. .* BILLONCE_LINE_COLUMNS"),
        ({"terms_column": "terms"}, "has no column terms. .* BILLONCE_TERMS_COLUMN"),
    ],
)
def test_a_named_column_must_be_there(source, stage, database, setting, message):
    saved = source({"sku": "s"})
    with pytest.raises(BadInput, match=message):
        stage(**saved, **setting)
    with pytest.raises(BadInput, match=message), database.connection() as connection:
        open_usage(**saved, **setting).check_readable(connection, NOVEMBER)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"line_columns": ["sku", "Amount Cents"]}, "cannot name Amount Cents"),
        ({"line_columns": ["sku", "SKU"]}, "each column once"),
        ({"line_columns": [f"c{n}" for n in range(21)]}, "more than 20"),
        ({"terms_column": "billing_period"}, "BILLONCE_TERMS_COLUMN cannot name"),
    ],
)
def test_settings_that_cannot_be_meant(setting, message):
    with pytest.raises(BadInput, match=message):
        open_usage("usage", **setting)


def find_differing_columns(database, saved, sample, **setting):
    with database.transaction() as connection:
        found = open_usage(**saved, **setting).find_differing_columns(connection, NOVEMBER, sample)
        connection.cursor().execute("SELECT 'the transaction is still usable'")
        return found


def test_the_columns_that_differ_within_the_month(source, database):
    ann = {"customer_id": "ann", "sku": "a", "region": "eu", "tier": "gold"}
    saved = source(
        ann | {"billing_period": "2026-10", "region": "us"},
        ann,
        {"customer_id": "bob", "tier": "free"},
        ann | {"sku": "b", "amount_cents": "5"},
        ann | {"billing_period": "2026-11-02"},
    )
    assert find_differing_columns(database, saved, {"ann": 3}) == {
        "ann": ["'sku'", "'billing_period'"]
    }
    assert find_differing_columns(database, saved, {"ann": 3}, line_columns=["sku"]) == {
        "ann": ["'billing_period'"]
    }


def test_a_column_that_fails_costs_only_the_hint(execute, database):
    execute(
        "CREATE VIEW usage AS SELECT 'ann' AS customer_id, 'cus_1' AS stripe_customer_id,"
        " '2026-11' AS billing_period, 1 AS amount_cents, 1 / n AS x FROM generate_series(0, 1) n"
    )
    assert find_differing_columns(database, {"location": "usage"}, {"ann": 2}) == {}


def test_a_slow_export_costs_only_the_hint(write, database, monkeypatch):
    rows = (json.dumps(ROW | {"customer_id": "ann", "sku": sku}) + "\n" for sku in "ab")
    saved = {"location": str(write("".join(rows)))}
    assert find_differing_columns(database, saved, {"ann": 2}) == {"ann": ["'sku'"]}
    monkeypatch.setattr(export, "MAXIMUM_SECONDS", -1)
    assert find_differing_columns(database, saved, {"ann": 2}) == {}
