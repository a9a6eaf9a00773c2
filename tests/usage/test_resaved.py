"""The examples, as spreadsheets and other tools save them again, give the same plan."""

import bz2
import csv
import gzip
import io
import json
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from billonce.services.usage.lines import zstd

EXAMPLES = Path(__file__).parents[2] / "examples"
HEADER, *ROWS = csv.reader((EXAMPLES / "usage.csv").read_text().splitlines())
OBJECTS = [json.loads(line) for line in (EXAMPLES / "usage.jsonl").read_text().splitlines()]


def build_csv(header=HEADER, rows=ROWS, *, period="2026-11", amount=str, **dialect):
    text = io.StringIO()
    changed = [[*row[:2], period, amount(int(row[3])), row[4]] for row in rows]
    csv.writer(text, **dialect).writerows([header, *changed])
    return text.getvalue()


def build_json_lines(change, ending="\n"):
    return "".join(json.dumps(change(each)) + ending for each in OBJECTS)


def convert_to_parquet(text):
    """With the types that a data frame would infer."""
    file = io.BytesIO()
    pq.write_table(pyarrow.csv.read_csv(io.BytesIO(text.encode())), file)
    return file.getvalue()


FORMS = {
    "usage.csv": {
        "Excel's UTF-8 CSV": "\ufeff" + build_csv(period="Nov-2026"),
        "a German spreadsheet": build_csv(
            period="30.11.2026", amount="{},00".format, delimiter=";"
        ),
        "a report": "Usage for November,,,,\r\n,,,,\r\n" + build_csv() + ",,,,\r\n" * 3,
        "tabs, in another order": build_csv(rows=ROWS[::-1], delimiter="\t"),
        "a data frame": build_csv(period="2026-11-01 00:00:00", amount=float),
        "a data frame with a blank": build_csv(period="202611.0", amount=float),
        "Parquet": convert_to_parquet(build_csv(period="2026-11-01")),
        "Parquet from a data frame": convert_to_parquet(
            build_csv(period="2026-11-01 00:00:00", amount=float)
        ),
        "Athena's": zstd.compress(
            build_csv(period="2026-11-01 00:00:00.000 America/Denver").encode()
        ),
        "a month's last moment": bz2.compress(
            build_csv(period="2026-11-30 23:59:59.999 -0800").encode()
        ),
        "a warehouse's unload": gzip.compress(
            build_csv(
                [name.upper() for name in HEADER],
                period="2026-11-01 00:00:00.000 Z",
                amount="{}.000000".format,
                quoting=csv.QUOTE_ALL,
            ).encode(),
            mtime=0,
        ),
    },
    "usage.jsonl": {
        "Windows": "\ufeff" + build_json_lines(dict, "\r\n\r\n"),
        "numbers": build_json_lines(lambda row: row | {"amount_cents": float(row["amount_cents"])}),
        "milliseconds": build_json_lines(lambda row: row | {"billing_period": 1793491200000}),
        "other keys": build_json_lines(
            lambda row: {k.upper(): row[k] for k in sorted(row)} | {"n": []}
        ),
    },
}


@pytest.mark.parametrize("example", FORMS)
def test_a_resaved_example_gives_the_same_plan(environment, stage, write, example):
    def plan_from_file(path):
        environment.env["BILLONCE_USAGE"] = str(path)
        bills = [(r.customer_id, r.stripe_customer_id, r.amount_cents) for r in stage(path)]
        return environment.run_command("plan", period="2026-11") | {"source": None, "bills": bills}

    clean = plan_from_file(EXAMPLES / example)
    assert set(clean["counts"]) == {"planned"}
    for form, content in FORMS[example].items():
        assert plan_from_file(write(content)) == clean, form


def test_a_formatted_amount_or_a_total_row_is_held_and_never_billed(environment, write):
    environment.env["BILLONCE_USAGE"] = str(
        write(build_csv(amount="{:,}".format) + "Total,,,260004,\r\n")
    )
    plan = environment.run_command("plan", period="2026-11")
    assert plan["counts"] == {"planned": 1, "held": 8}
    assert plan["totals"]["usd"]["planned"] == 780
    assert "line 2, column amount_cents: '4,900' is ambiguous" in json.dumps(plan["holds"])
