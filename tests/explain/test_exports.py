import csv
from collections import Counter

import pytest

from billonce.model.errors import BadInput, Refused
from billonce_cli.report import write_csv, write_movements
from tests.books import issue_refund, record_receipt, sweep_for_notices
from tests.cli.conftest import Shell
from tests.environment import PERIOD
from tests.explain.seed_data import build_executor
from tests.invoicing import add_bill, approve_and_run, use_lines_and_terms


@pytest.fixture
def moved(environment):
    """Payments on 1 December, a refund and a dispute on the 4th, and a wire dated the 2nd."""
    use_lines_and_terms(environment)
    environment.env["BILLONCE_AUTOMATIC_TAX"] = "true"
    environment.stripe.set_tax({"DE": 19})
    for name, terms in {"taxed": "invoice", "disputes": "invoice", "wires": "external"}.items():
        add_bill(environment, name, 10_000, terms)
        environment.stripe.set_address(f"cus_{name}", "DE" if name == "taxed" else "FR")
    add_bill(environment, "negative", -300, "invoice")
    environment.approve_budget(20_000)
    environment.run_billing()
    environment.clock.advance(days=3)
    issue_refund(environment, "taxed", 1000)
    environment.stripe.dispute(environment.read_record("disputes").charge_id, amount=2500)
    sweep_for_notices(environment)
    record_receipt(environment, "wires", 4000, "=WIRE", date="2026-12-02")
    return environment


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def export_movements(environment, tmp_path, execute=None, **chosen):
    write_movements(execute or build_executor(environment), tmp_path / "moved.csv", **chosen)
    rows = read(tmp_path / "moved.csv")
    return [(row["date"], row["kind"], int(row["collected_cents"])) for row in rows]


def test_the_bills_export_gains_columns_after_those_that_were_released(moved, tmp_path):
    write_csv(build_executor(moved), PERIOD, tmp_path / "bills.csv")
    rows = {row["customer_id"]: row for row in read(tmp_path / "bills.csv")}
    columns = list(rows["taxed"])
    assert columns[14:19] == [
        *("updated_at", "paid_at", "tax_cents", "refunded_cents", "disputed_cents")
    ]
    paid_at = "2026-12-01T02:00:00+00:00"
    assert {name: [row[each] for each in columns[15:23]] for name, row in rows.items()} == {
        "taxed": [paid_at, "1900", "1190", "0", "10710", "10710", "0", "0"],
        "disputes": [paid_at, "0", "0", "2500", "10000", "7500", "2500", "0"],
        "wires": ["", "0", "0", "0", "10000", "4000", "6000", "0"],
        "negative": ["", *"0000000"],
    }


@pytest.mark.parametrize("page_rows", [1, 2, 5000])
def test_movements_come_by_date_and_sum_to_the_views(moved, tmp_path, monkeypatch, page_rows):
    monkeypatch.setattr("billonce.admin.movements._PAGE_ROWS", page_rows)
    rows = export_movements(moved, tmp_path)
    assert [row[:2] for row in rows] == [
        *[("2026-12-01", "payment")] * 2,
        ("2026-12-02", "outside_payment"),
        ("2026-12-04", "refund"),
        ("2026-12-04", "dispute"),
    ]
    [(collected,)] = moved.execute_sql("SELECT sum(collected_cents) FROM billonce_reporting.bills")
    assert sum(row[2] for row in rows) == collected == moved.stripe.get_account_balance() + 4000
    assert read(tmp_path / "moved.csv")[2]["reference"] == "'=WIRE"


@pytest.mark.unpooled
def test_both_days_of_a_range_count_and_are_utc(moved, tmp_path, monkeypatch):
    monkeypatch.setenv("PGTZ", "America/Los_Angeles")

    def count_rows_by_day(**chosen):
        return Counter(row[0][-2:] for row in export_movements(moved, tmp_path, **chosen))

    assert count_rows_by_day(from_date="2026-12-02", to_date="2026-12-04") == {"02": 1, "04": 2}
    assert count_rows_by_day(to_date="2026-12-01") == {"01": 2}
    assert count_rows_by_day(from_date="2026-12-05") == {}
    moved.clock.advance(days=31)
    add_bill(moved, "taxed", 10_000, period="2026-12")
    approve_and_run(moved, "2026-12")
    assert (
        count_rows_by_day().total(),
        count_rows_by_day(period=PERIOD).total(),
        count_rows_by_day(period="2026-12"),
    ) == (*(6, 5, {"04": 1}),)


def test_what_is_recorded_during_an_export_is_left_out(moved, tmp_path, monkeypatch):
    monkeypatch.setattr("billonce.admin.movements._PAGE_ROWS", 2)
    before = export_movements(moved, tmp_path)

    def execute(name, arguments):
        reply = moved.run_command(name, **arguments)
        record_receipt(moved, "wires", 100, "LATE")
        return reply

    assert export_movements(moved, tmp_path, execute) == before != export_movements(moved, tmp_path)


def test_a_movement_that_commits_late_stops_the_export(moved, tmp_path, monkeypatch):
    monkeypatch.setattr("billonce.admin.movements._PAGE_ROWS", 4)

    def execute(name, arguments):
        if "page" in arguments:
            moved.execute_sql(
                "INSERT INTO billonce.movements OVERRIDING SYSTEM VALUE VALUES"
                " (0, %s, 'wires', 'outside_payment', 'usd', 1, '2027-01-01', 'operator', '', '')",
                PERIOD,
            )
        return moved.run_command(name, **arguments)

    with pytest.raises(Refused, match="changed while"):
        export_movements(moved, tmp_path, execute)
    assert not (tmp_path / "moved.csv").exists()


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ({"from_date": "01/12/2026"}, "--from is not valid"),
        ({"from_date": "2026-12-02", "to_date": "2026-12-01"}, "is after --to"),
        ({"page": "7"}, "not a `next_page`"),
        ({"period": "2020-01"}, "has not been opened"),
    ],
)
def test_a_range_that_cannot_be_right_is_refused(environment, given, error):
    with pytest.raises((BadInput, Refused), match=error):
        environment.run_command("report_movements", **given)


def test_the_command_writes_the_file_and_says_its_sum(moved, tmp_path):
    billonce = Shell(tmp_path, moved.env, [moved.stripe.secret_key])
    done = billonce("report", "--movements", "--from", "2026-12-02", "--to", "2026-12-31")
    assert done.out.strip() == "Wrote 3 movements to billonce-movements.csv. Collected: $3.10."
    assert len(read(tmp_path / "billonce-movements.csv")) == 3
    assert billonce("report", "--from", "2026-12-02").status == 2
