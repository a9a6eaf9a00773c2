import json
import re

from billonce_cli.report import write_report
from tests.books import sweep_for_notices
from tests.environment import PERIOD
from tests.explain.seed_data import build_executor


def render_report(environment, tmp_path, period=PERIOD, **more):
    write_report(build_executor(environment), period, tmp_path / "report.html", **more)
    return (tmp_path / "report.html").read_text(encoding="utf-8")


def parse_totals(page):
    found = re.findall(r'data-(owed|collected|open|written_off)="(-?\d+)"', page)
    return [int(cents) for _, cents in found[:4]]


def parse_exception_rows(page):
    return json.loads(re.search(r'id="exception-rows">(.*?)</script>', page)[1])


def test_what_is_owed_is_collected_open_or_written_off(eventful, tmp_path):
    assert parse_totals(render_report(eventful, tmp_path)) == [209_300, 4900, 203_300, 1100]


def test_a_held_amount_below_zero_is_counted_and_in_no_figure(environment, tmp_path):
    environment.add_approved_usage({"ann": 4900})
    environment.add_usage({"odd": -30_000})
    environment.run_billing()
    page = render_report(environment, tmp_path)
    assert environment.read_record("odd").state == "held"
    assert parse_totals(page) == [4900, 4900, 0, 0]
    assert "without 1 unreadable amount" in page and 'data-cents="-' not in page


def test_each_thing_that_waits_has_a_name_an_amount_and_a_command(eventful, tmp_path):
    eventful.stripe.dispute(eventful.read_record("paid").charge_id, amount=300)
    sweep_for_notices(eventful)
    page = render_report(eventful, tmp_path, options={"--stack": "prod"})
    waiting = {(row[0], row[1]): row for row in parse_exception_rows(page) if row[7]}
    assert {("paid", "Duplicate"), ("paid", "Dispute"), ("none", "Failed")} <= waiting.keys()
    assert ("soft", "Declined") not in waiting
    assert all(row[6] and row[6][0].endswith("--stack prod") for row in waiting.values())
    at_the_top = page.partition('id="attention"')[2].partition("</section>")[0]
    assert "<strong>none</strong>, $11.00" in at_the_top
    assert "billonce retry --period 2026-11 --customer none --stack prod" in at_the_top


def test_a_flat_month_shows_no_growth_whoever_paid_by_wire_or_was_written_off(
    environment, tmp_path
):
    for name in ("wires", "bankrupt"):
        environment.stripe.add_customer(f"cus_{name}", None)
    for period in ("2026-10", PERIOD):
        environment.add_approved_usage({"ann": 4000, "wires": 1900, "bankrupt": 800}, period)
        environment.run_billing(period)
    environment.run_action("void", period="2026-10", customer_id="wires", paid_elsewhere=True)
    environment.run_action("void", period="2026-10", customer_id="bankrupt")
    assert "+0.0% on October" in render_report(environment, tmp_path)
    assert environment.run_command("report", period=PERIOD)["change"]["usd"]["previous"] == 5900


def test_the_chart_keeps_a_month_that_was_not_billed(environment, tmp_path):
    for period in ("2026-09", PERIOD):
        environment.add_approved_usage({"ann": 4000}, period)
        environment.run_billing(period)
    assert re.findall(r">(Sep|Oct|Nov)</text>", render_report(environment, tmp_path)) == [
        "Sep",
        "Oct",
        "Nov",
    ]


def test_a_large_month_has_its_exceptions_and_the_command_for_the_rest(
    billed, tmp_path, monkeypatch
):
    assert len(parse_exception_rows(render_report(billed, tmp_path))) == 3
    monkeypatch.setattr("billonce_cli.report.entries.MAX_BILLS", 2)
    page = render_report(billed, tmp_path)
    assert (
        parse_exception_rows(page) == []
        and "billonce status --period 2026-11 --customer ID" in page
    )


def test_lines_reach_the_page_however_they_are_paged(billed, tmp_path, monkeypatch):
    monkeypatch.setattr("billonce.admin.report._PAGE_ROWS", 1)
    lines = re.findall(r'\["Usage","","(.*?)"\]', render_report(billed, tmp_path))
    assert lines == ["$49.00", "$70.00", "$120.00"]
