import signal
from pathlib import Path

import pytest
import typer

from billonce.model.period import Period
from billonce_cli.commands.demo import demo
from billonce_cli.demo import sample_data, scenario
from billonce_cli.demo.verification import Bill, compare_bills

HEADER = "customer_id,stripe_customer_id,billing_period,amount_cents\n"


def test_the_demo_pays_each_bill_once_and_ignores_the_users_settings(billonce, environment):
    done = billonce(
        "demo",
        "--json",
        BILLONCE_PROXY_URL=environment.env["STRIPE_API_BASE"],
        billonce_first_period="2999-01",
        http_proxy=environment.env["STRIPE_API_BASE"],
        PGSSLMODE="require",
    )
    assert (done.status, done.err) == (0, "")
    assert done.json["comparison"]["ok"] and done.json["reconciled"]
    assert done.json["comparison"]["payments"] == 395
    statuses = [run["status"] for run in done.json["runs"]]
    assert statuses[:5] == ["needs_approval", "halted", "complete", "busy", "incomplete"]
    report = Path(done.json["report"]).read_text()
    declined = [
        each for each in sample_data.generate_customers() if each.card_declines_in_second_month
    ]
    assert [each.id in report for each in declined] == [True, True]
    assert not [secret for secret in billonce.secrets if secret in report]

    assert (environment.stripe.requests, environment.montecarlo.requests) == ([], [])
    assert environment.execute_sql("SELECT * FROM billonce.periods") == []


@pytest.mark.parametrize(
    ("paid", "missed", "not_owed"),
    [
        ([("a", 100), ("b", 200), ("a", 100)], 0, 1),
        ([("a", 100)], 1, 0),
        ([("a", 200), ("b", 100)], 2, 2),
        ([("a", 100), ("b", 200), ("declined", 300)], 0, 1),
    ],
)
def test_the_comparison_finds_each_kind_of_mistake(paid, missed, not_owed):
    def build_bills(*pairs):
        return [Bill("2026-11", "usd", *pair) for pair in pairs]

    found = compare_bills(
        build_bills(("a", 100), ("b", 200)), build_bills(("declined", 300)), build_bills(*paid)
    )
    assert (found["ok"], len(found["missed"]), len(found["not_owed"])) == (False, missed, not_owed)


def test_a_payment_that_was_not_owed_fails_the_demo(monkeypatch, tmp_path, capsys):
    customer = sample_data.Customer("a", "cus_a", "usd", (100, 100))
    monkeypatch.setattr(sample_data, "generate_customers", lambda: [customer])

    def bill_and_overcharge(self):
        for month in self.months:
            self.stage.execute("approve", period=month, expected_totals={"usd": 100})
            self.stage.run(month)
        self.stage.stripe.add_charge("cus_a", 100, description="By hand in 2020-01")

    for simulation in (
        "run_fan_out_step",
        "run_incident_step",
        "run_crash_step",
        "run_race_step",
        "run_hold_step",
    ):
        monkeypatch.setattr(scenario.DemoScenario, simulation, lambda self: None)
    monkeypatch.setattr(scenario.DemoScenario, "run_idempotency_step", bill_and_overcharge)
    with pytest.raises(typer.Exit) as ended:
        demo(report=tmp_path / "report.html")
    assert ended.value.exit_code == 1
    assert "Taken, but not owed: $1.00 from cus_a" in capsys.readouterr().out


def test_a_file_is_billed_for_every_ended_month_with_its_bad_rows_held(bare, month):
    last = Period.parse(month)
    (bare.directory / "usage").write_text(
        HEADER.replace("amount_cents", "total")
        + f"a,cus_a,{last.previous},4900\n"
        + f"a,cus_a,{last},5000\n"
        + f"[b]old,cus_b,{last},19.99\n"
        + f"a,cus_a,{last.next.next},1\n"
    )
    arguments = ("demo", "--usage", "usage", "--columns", "amount_cents=total")

    done = bare(*arguments, "--json")
    assert (done.status, done.json["status"]) == (3, "incomplete")
    assert done.json["periods"] == [str(last.previous), month]
    assert done.json["stripe"] == {"payments": 2, "totals": {"usd": 9900}}
    [hold] = done.json["runs"][1]["holds"]
    assert (hold["customer_id"], hold["reason"]) == ("[b]old", "bad_row")

    shown = bare(*arguments, "--period", month).out
    assert "[b]old" in shown and "line 4" in shown and "1 payment, for $50.00" in shown


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "usage.csv"),
        ("who,owes\na,1\n", "--columns"),
        (HEADER + "a,cus_a,2999-01,1", "ended"),
    ],
)
def test_a_file_that_cannot_be_billed_gets_one_line(bare, content, cause):
    if content:
        (bare.directory / "usage.csv").write_text(content)
    failed = bare("demo", "--usage", "usage.csv")
    assert (failed.status, len(failed.err.splitlines())) == (2, 1)
    assert cause in failed.err


def test_ctrl_c_ends_the_demo(bare):
    with bare.start("demo") as process:
        assert any(line.startswith("2. ") for line in process.stdout)
        process.send_signal(signal.SIGINT)
        stopped = bare.finish(process)
    assert stopped.status == 3
    assert stopped.err == "billonce: The demo was stopped, and its sandbox removed.\n"
