import csv
import json
import re

import pytest

from billonce.model.errors import BadInput, Refused
from billonce_cli.report import write_csv, write_report
from tests.environment import PERIOD
from tests.explain.seed_data import HOSTILE_IDS, build_executor, insert_failed_records


def parse_bridge(page, currency):
    section = page.partition(f'id="{currency}"')[2].partition("</table>")[0]
    rows = re.findall(r'scope="row">(.*?)<.*?data-cents="(-?\d+)"', section, re.DOTALL)
    return {label: int(cents) for label, cents in rows}


def test_usage_is_bridged_to_the_cash_that_stripe_kept(eventful, tmp_path):
    write_report(build_executor(eventful), PERIOD, tmp_path / "report.html")

    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert parse_bridge(page, "usd") == {
        "Usage": 212310,
        "From earlier months": -4980,
        "Held for a decision": -200000,
        "Carried to next month": 1970,
        "Written off": -1100,
        "Declined, to be retried": -1100,
        "Failed": -1100,
        "Bank debits pending": -1100,
        "Collected": 4900,
        "Other payments at Stripe": 4900,
        "Refunded": -900,
        "Cash, before Stripe&#39;s fees": 8900,
    }
    assert list(parse_bridge(page, "jpy").values()) == [80, 80, 80]
    assert "leave out 3 records" in page
    assert "<img" not in page and "<b>" not in page


def test_the_timeline_joins_runs_that_ended_alike(eventful):
    report = eventful.run_command("report", period=PERIOD)
    assert [(e["what"], e["status"], e["times"]) for e in report["timeline"]] == [
        ("approve", None, 2),
        ("manual", "halted", 3),
        ("seen", None, 1),
        ("resolved", None, 1),
        ("manual", "incomplete", 1),
        ("void", None, 1),
    ]
    assert list(report["trend"]) == ["2026-10", PERIOD]


def test_a_quiet_month_and_a_waiver_are_put_in_words(environment, tmp_path):
    for period in ("2026-10", PERIOD):
        environment.add_approved_usage({"ann": 4900}, period)
        environment.run_billing(period)
    environment.run_command("waive", alert_id="stale", until="2026-12-05T18:00", reason="Old")

    write_report(build_executor(environment), PERIOD, tmp_path / "report.html")

    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "No customer's usage changed." in page and '<table class="movers">' not in page
    assert "stale until 2026-12-05 18:00 UTC: Old" in page


def test_cash_is_left_out_unless_the_reconciliation_is_current(billed, tmp_path):
    path = tmp_path / "report.html"
    assert (
        "not been reconciled" in write_report(build_executor(billed), PERIOD, path)["warnings"][0]
    )
    billed.run_command("reconcile", period=PERIOD)
    billed.add_usage({"late": 600})
    billed.run_billing()
    write_report(build_executor(billed), PERIOD, path)
    assert parse_bridge(path.read_text("utf-8"), "usd") == {"Usage": 24500, "Collected": 24500}


def test_a_month_with_no_records_has_a_report(environment, tmp_path):
    environment.run_billing()
    write_report(build_executor(environment), PERIOD, tmp_path / "report.html")
    assert "No usage has been planned" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_csv_has_every_record_and_no_formula(eventful, tmp_path):
    insert_failed_records(eventful, 5100)
    eventful.run_command("void", period=PERIOD, customer_id="many1", reason="Gone;=1+1\n@SUM(A1)")

    result = write_csv(build_executor(eventful), PERIOD, tmp_path / "all.csv")

    with (tmp_path / "all.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {row["customer_id"]: row for row in csv.DictReader(file)}
    assert len(rows) == result["records"] == 5112
    assert {HOSTILE_IDS[0], "'=HYPERLINK(1)"} <= rows.keys()
    assert rows["many1"]["detail"] == "Gone;'=1+1\n'@SUM(A1)"
    assert rows["credited"]["amount_cents"] == "-2000"


def test_a_page_of_long_rows_fits_a_lambdas_reply(billed):
    insert_failed_records(billed, 700)
    billed.execute_sql("UPDATE billonce.billing_records SET detail = repeat('😀', 1000)")
    page, rows = None, 0
    while page is not None or not rows:
        reply = billed.run_command("report_records", period=PERIOD, page=page)
        assert len(json.dumps(reply)) < 6_000_000
        page, rows = reply["next_page"], rows + len(reply["rows"])
    assert rows == 703


def test_every_difference_reaches_the_page(billed, tmp_path, monkeypatch):
    monkeypatch.setattr("billonce.admin.report._PAGE_ROWS", 2)
    billed.add_usage(5)
    billed.run_command("reconcile", period=PERIOD)
    assert write_report(build_executor(billed), PERIOD, tmp_path / "report.html")["exceptions"] == 5


@pytest.mark.parametrize("write", [write_report, write_csv])
def test_a_failure_spoils_no_file(billed, tmp_path, write):
    path = tmp_path / "earlier"
    path.write_text("kept")
    with pytest.raises(Refused, match="has not been opened"):
        write(build_executor(billed), "2026-10", path)
    assert path.read_text() == "kept"
    with pytest.raises(BadInput, match="Cannot write"):
        write(build_executor(billed), PERIOD, tmp_path / "no" / "folder")
