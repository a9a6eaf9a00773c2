"""How a plan's bills divide by terms."""

import csv

import pytest

from billonce.model.errors import Refused
from billonce.model.results.plan import PlanResult
from billonce_cli.explain.plan_view import show_plan
from billonce_cli.output import create_console
from billonce_cli.report.files import write_plan_csv
from tests.environment import PERIOD
from tests.invoicing import add_bill, approve_and_run, set_terms, use_lines_and_terms

BILLS = {
    "a": (4900, None),
    "b": (1000, "invoice"),
    "c": (2000, "Net 30"),
    "d": (3500, "net30"),
    "e": (90_000, "external"),
    "held": (700, "wire"),
    "small": (20, "invoice"),
}
DIVISION = [("external", 1, 90_000), ("net30", 2, 5500), ("charge", 1, 4900), ("invoice", 1, 1000)]


@pytest.fixture
def environment(environment):
    use_lines_and_terms(environment)
    for name, (cents, terms) in BILLS.items():
        add_bill(environment, name, cents, terms)
    return environment


def list_totals_by_terms(environment):
    rows = environment.run_command("plan", period=PERIOD)["by_terms"]
    return [(row["terms"], row["bills"], row["amount_cents"]) for row in rows]


def render_plan(environment, capsys):
    show_plan(create_console(), PlanResult.read(environment.run_command("plan", period=PERIOD)))
    return " ".join(capsys.readouterr().out.split())


def test_the_division_leaves_out_what_is_held_or_carried(environment, capsys):
    assert list_totals_by_terms(environment) == DIVISION
    assert environment.run_command("plan", period=PERIOD)["to_approve"] == {"usd": 11_400}
    text = render_plan(environment, capsys)
    assert "net30 2 $55.00 an emailed invoice" in text
    assert "external 1 $900.00 you, outside Stripe and the total" in text


def test_a_paid_or_emailed_bill_is_shown_on_the_terms_that_it_keeps(environment):
    approve_and_run(environment)
    set_terms(environment, "a", "net30")
    set_terms(environment, "c", "charge")
    assert list_totals_by_terms(environment) == DIVISION


def test_with_only_bare_charges_there_is_no_table(environment, capsys):
    del environment.env["BILLONCE_TERMS_COLUMN"]
    assert [terms for terms, _, _ in list_totals_by_terms(environment)] == ["charge"]
    assert "Collected by" not in render_plan(environment, capsys)


def test_the_export_has_the_terms(environment, tmp_path):
    path = tmp_path / "plan.csv"
    write_plan_csv(
        lambda name, given: environment.run_command(name, **given), PERIOD, path, adoptions=False
    )
    with path.open(encoding="utf-8-sig", newline="") as file:
        terms = [row["terms"] for row in csv.DictReader(file)]
    assert terms == ["charge", "invoice", "net30", "net30", "external", "", "invoice"]


def test_terms_that_change_between_pages_leave_no_export(environment, tmp_path, monkeypatch):
    monkeypatch.setattr("billonce.admin.plan._BILLS_PER_PAGE", 4)

    def execute(name, arguments):
        page = environment.run_command(name, **arguments)
        set_terms(environment, "a", "net7")
        return page

    with pytest.raises(Refused, match="changed"):
        write_plan_csv(execute, PERIOD, tmp_path / "plan.csv", adoptions=False)
