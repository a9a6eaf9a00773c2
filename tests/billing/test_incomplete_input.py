"""Input that is incomplete or ambiguous is held, refused or sent for approval."""

import json
import os
from datetime import timedelta

import pytest

from billonce.admin.commands import execute
from billonce.billing.run import run
from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.model.result import Cause
from billonce.wiring.app import App
from tests.environment import PERIOD, serve_application

HEADER = "customer_id,stripe_customer_id,billing_period,amount_cents"
NOVEMBER, DECEMBER = Period(2026, 11), Period(2026, 12)


def write_export(environment, path, *rows, header=HEADER):
    path.write_text("".join(f"{line}\n" for line in (header, *rows)))
    os.utime(path, (environment.clock().timestamp(),) * 2)
    return str(path)


@pytest.mark.parametrize("source", ["table", "remote_table", "files"])
def test_a_row_without_a_currency_is_held_if_other_rows_have_one(environment, tmp_path, source):
    if source == "files":
        write_export(environment, tmp_path / "1.csv", "b,cus_b,2026-11,900")
        row = {"customer_id": "a", "stripe_customer_id": "cus_a", "billing_period": PERIOD}
        (tmp_path / "2.json").write_text(json.dumps(row | {"amount_cents": 900, "currency": "usd"}))
        environment.env["BILLONCE_USAGE"] = str(tmp_path)
    else:
        environment.add_usage({"a": 900})
        environment.add_usage({"b": 900}, currency=None)
    if source == "remote_table":
        environment.env["BILLONCE_USAGE_DATABASE_URL"] = environment.url
    environment.approve_budget(1800)
    environment.run_billing()
    assert environment.get_paid_amounts() == {"a": 900}
    assert "currency: the value is missing" in environment.read_record("b").detail


def test_the_default_currency_applies_if_no_row_has_one(environment):
    environment.add_usage({"a": 900}, currency=None)
    environment.approve_budget(900)
    environment.run_billing()
    assert environment.get_paid_amounts() == {"a": 900}


def test_a_row_with_an_extra_field_refuses_the_file(environment, tmp_path):
    rows = "a,cus_a,2026-11,900", "b,cus_b,2026-11,1,999"
    environment.env["BILLONCE_USAGE"] = write_export(environment, tmp_path / "usage.csv", *rows)
    environment.approve_budget(900)
    with pytest.raises(BadInput, match="line 3: the row has 5 fields"):
        environment.run_billing()
    assert environment.get_paid_amounts() == {}


@pytest.mark.parametrize("line_columns", [None, "tier"])
@pytest.mark.parametrize(("second_amount", "expected"), [(700, {}), (900, {"a": 900, "b": 900})])
def test_equal_rows_are_held_if_most_repeats_differ(
    environment, second_amount, expected, line_columns
):
    if line_columns:
        environment.env["BILLONCE_LINE_COLUMNS"] = line_columns
    environment.add_usage({"a": 900, "b": 900, "c": 900, "single": 900}, tier="api")
    environment.add_usage({"a": 900, "b": second_amount, "c": 700}, tier="api")
    environment.approve_budget(900 + sum(expected.values()))
    environment.run_billing()
    assert environment.get_paid_amounts() == expected | {"single": 900}
    assert ("may be separate lines" in (environment.read_record("a").detail or "")) == (
        not expected
    )


def bill_november(environment, amounts):
    environment.add_approved_usage(amounts)
    environment.run_billing()
    environment.clock.now = DECEMBER.end + timedelta(hours=2)


def test_a_partial_load_needs_one_approval(environment):
    environment.stripe.add_customer("cus_b", "insufficient_funds")
    bill_november(environment, {"a": 30_000, "b": 30_000})
    environment.add_usage({"a": 20_000, "b": 20_000}, "2026-12")
    [objection] = environment.run_command("plan", period="2026-12")["objections"]
    assert "20% below" in objection
    result = environment.run_billing("2026-12")
    assert (result.cause, result.reason) == (Cause.NEEDS_APPROVAL, objection)

    # An estimate that the load is also far below does not cover it.
    environment.approve_budget(60_000, "2026-12")
    assert environment.run_billing("2026-12").cause is Cause.NEEDS_APPROVAL
    assert environment.get_paid_amounts("2026-12") == {}

    environment.approve_budget(40_000, "2026-12")
    environment.run_billing("2026-12")
    assert environment.get_paid_amounts("2026-12") == {"a": 20_000}
    environment.restate_usage("b", 19_000, "2026-12")
    environment.clock.advance(days=4)
    assert environment.run_billing("2026-12").status == "complete"


@pytest.mark.parametrize(
    ("payer_count", "missing_count", "cause"),
    [(4, 2, None), (30, 3, Cause.NEEDS_APPROVAL), (31, 3, None)],
)
def test_missing_payers_need_approval(environment, payer_count, missing_count, cause):
    amounts = {"large": 90_000} | {f"c{index}": 100 for index in range(payer_count - 1)}
    bill_november(environment, amounts)
    environment.add_usage(dict(list(amounts.items())[:-missing_count]), "2026-12")
    result = environment.run_billing("2026-12")
    assert result.cause is cause
    assert bool(environment.get_paid_amounts("2026-12")) == (cause is None)
    assert cause is None or "3 of the 30 payers" in result.reason


def test_holds_and_external_bills_are_not_a_shortfall(environment):
    environment.env["BILLONCE_TERMS_COLUMN"] = "tier"
    bill_november(environment, {"a": 55_000, "held": 25_000, "external": 20_000})
    environment.add_usage({"a": 55_000, "held": None}, "2026-12")
    environment.add_usage({"external": 20_000}, "2026-12", tier="external")
    assert environment.run_billing("2026-12").cause is Cause.HOLDS
    assert environment.get_paid_amounts("2026-12") == {"a": 55_000}


@pytest.mark.parametrize(
    ("events", "is_stale"),
    [
        ("open export fix", True),
        ("open export fix export", False),
        ("open fix export comment", False),
        ("open run fix export comment", False),
        ("export open fix", False),
        ("export open run fix", True),
        ("open export dismiss", False),
        ("open export fix waive", False),
    ],
)
def test_an_export_is_stale_if_it_predates_the_fix(environment, tmp_path, events, is_stale):
    environment.env["BILLONCE_USAGE"] = str(tmp_path / "usage.csv")
    environment.approve_budget(900)
    for event in events.split():
        match event:
            case "open":
                alert_id = environment.montecarlo.open_alert()
            case "export":
                write_export(environment, tmp_path / "usage.csv", "a,cus_a,2026-11,900")
            case "fix":
                environment.montecarlo.resolve_alert(alert_id, "FIXED")
            case "dismiss":
                environment.montecarlo.resolve_alert(alert_id, "FALSE_POSITIVE")
            case "comment":
                environment.montecarlo.add_comment(alert_id)
            case "waive":
                environment.run_command(
                    "waive", alert_id=alert_id, until="2026-12-05", reason="Checked."
                )
            case "run":
                environment.run_billing()
        environment.clock.advance(minutes=30)
    assert environment.run_billing().cause is (Cause.STALE_EXPORT if is_stale else None)
    assert environment.get_paid_amounts() == ({} if is_stale else {"a": 900})


def run_with_override(environment, location):
    with (
        environment.open_app() as base,
        App(
            base.settings,
            actor="test",
            clock=environment.clock,
            host=serve_application,
            usage_override=location,
        ) as app,
    ):
        return run(app.billing, NOVEMBER)


def test_a_period_keeps_its_usage_override(environment, tmp_path, monkeypatch):
    environment.add_usage({"from_table": 900})
    write_export(environment, tmp_path / "first.csv", "a,cus_a,2026-11,900")
    environment.approve_budget(900)
    environment.run_command("pause", reason="Halts the run before it plans.")
    monkeypatch.chdir(tmp_path)
    run_with_override(environment, "first.csv")
    monkeypatch.chdir(tmp_path.parent)
    environment.run_command("resume", reason="Checked.")
    environment.run_sweep()
    assert environment.get_paid_amounts() == {"a": 900}
    with environment.open_app() as app:
        assert execute(app, "plan", {"period": PERIOD})["source"] == str(tmp_path / "first.csv")

    rows = "a,cus_a,2026-11,900", "b,cus_b,2026-11,700"
    run_with_override(environment, write_export(environment, tmp_path / "second.csv", *rows))
    environment.approve_budget(1600)
    environment.run_billing()
    assert environment.get_paid_amounts() == {"a": 900, "b": 700}
