"""Lines in `plan`, `status --customer` and the report."""

import pytest

from billonce.model.clock import read_system_clock
from billonce.model.errors import Refused
from billonce.model.period import Period
from tests.cli.conftest import Shell

MONTH = str(Period.from_datetime(read_system_clock()).previous)
MARKUP = "<script>[bold]x</script>"


@pytest.fixture
def clock():
    return read_system_clock


@pytest.fixture
def itemised(environment):
    """Ann has 130 lines, Bob has two, and Cy is held."""
    environment.env["BILLONCE_LINE_COLUMNS"] = "tier"
    environment.execute_sql(
        "ALTER TABLE usage_events_daily ADD quantity numeric DEFAULT 1000.50;"
        "INSERT INTO usage_events_daily SELECT 'ann', 'cus_ann', %s, n, 'usd', 'p' || (1000 + n)"
        " FROM generate_series(1, 130) n",
        MONTH,
    )
    environment.add_usage({"bob": 5000, "cy": -9000}, MONTH, tier=MARKUP)
    environment.add_usage({"bob": 70}, MONTH, tier="p1130")
    return environment


def test_totals_are_bounded_and_lose_nothing(itemised):
    planned = itemised.run_command("plan", period=MONTH)["line_totals"]
    totals = planned["usd"]
    assert totals["largest"][:2] == [
        {"description": MARKUP, "customers": 1, "quantity": "1000.5", "amount_cents": 5000},
        {"description": "p1130", "customers": 2, "quantity": "2001", "amount_cents": 200},
    ]
    assert (len(totals["largest"]), totals["other_descriptions"]) == (20, 111)
    assert itemised.execute_sql("SELECT * FROM billonce.bill_lines") == []
    itemised.approve_budget(13585, MONTH)
    itemised.run_billing(MONTH)
    shown = sum(row["amount_cents"] for row in totals["largest"]) + totals["other_cents"]
    assert shown == sum(itemised.get_paid_amounts(MONTH).values()) == 13585
    assert itemised.run_command("report", period=MONTH)["line_totals"] == planned
    assert itemised.run_command("plan", period=MONTH)["line_totals"] == planned


def test_one_customers_lines_are_paged(itemised):
    def fetch_pages(name):
        return [itemised.run_command(name, period=MONTH, customer="ann", page=n) for n in (1, 2)]

    plans = fetch_pages("plan")
    itemised.run_billing(MONTH)
    stories = fetch_pages("status")
    assert [page["next_page"] for page in plans + stories] == [2, None] * 2
    assert [page["customer"]["lines"] for page in plans] == [page["lines"] for page in stories]
    amounts = [line["amount_cents"] for page in stories for line in page["lines"]]
    assert amounts == list(range(1, 131))
    with pytest.raises(Refused, match="no usage and no bill"):
        itemised.run_command("plan", period=MONTH, customer="nobody")


def test_descriptions_stay_text(itemised, tmp_path):
    billonce = Shell(tmp_path, itemised.env, [itemised.stripe.secret_key])
    itemised.run_billing(MONTH)
    for command in (["plan"], ["plan", "--customer", "bob"], ["status", "--customer", "bob"]):
        rows = [line.split() for line in billonce(*command).out.splitlines()]
        assert any(row[:1] == [MARKUP] and row[-2:] == ["1,000.5", "$50.00"] for row in rows)
    assert billonce("report", "month.html").status == 0
    page = (tmp_path / "month.html").read_text()
    assert "<td>&lt;script&gt;[bold]x&lt;/script&gt;</td>" in page
    assert "111 others" in page
