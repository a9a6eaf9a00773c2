"""What a plan shows of each customer: changed terms, adoptions, and the export."""

import csv

import pytest

from billonce.model.errors import Refused
from billonce_cli.report import write_plan_csv
from tests.environment import PERIOD
from tests.explain.seed_data import (
    HOSTILE_IDS,
    add_legacy_charge,
    build_executor,
    dump_ledger,
    hold_hostile_ids,
)


def test_every_change_of_payer_or_currency_is_shown(environment, monkeypatch):
    environment.add_approved_usage({"same": 1000, "payer": 1000, "money": 1000}, "2026-09")
    environment.run_billing("2026-09")
    environment.add_usage({"same": 1000, "payer": 1000, "new": 1000})
    environment.add_usage({"money": 1000}, currency="eur")
    environment.execute_sql(
        "UPDATE usage_events_daily SET stripe_customer_id = 'cus_x' WHERE customer_id = 'payer'"
    )
    monkeypatch.setattr("billonce.admin.paging.PAGE_SIZE", 1)

    pages = [environment.run_command("plan", period=PERIOD, page=page) for page in (1, 2)]

    assert [(each["changed_bills_count"], each["next_page"]) for each in pages] == [
        (2, 2),
        (2, None),
    ]
    assert [tuple(row.values()) for each in pages for row in each["changed_bills"]] == [
        ("money", "2026-09", "cus_money", "usd", "cus_money", "eur", 1000, "currency_changed"),
        ("payer", "2026-09", "cus_payer", "usd", "cus_x", "usd", 1000, None),
    ]


def test_a_paid_bills_new_payer_is_shown(environment, billed):
    environment.execute_sql(
        "UPDATE usage_events_daily SET stripe_customer_id = 'cus_x' WHERE customer_id = 'cy'"
    )
    [row] = environment.run_command("plan", period=PERIOD)["changed_bills"]
    assert (row["customer_id"], row["previous_period"], row["hold"]) == ("cy", PERIOD, None)


def dump_ledger_without_vault(environment):
    return {name: rows for name, rows in dump_ledger(environment).items() if "_vault." not in name}


def get_adopted_charge_ids(plan):
    return {row["customer_id"]: row["charge_id"] for row in plan["adoptions"]}


def test_a_plan_foretells_what_a_run_adopts(environment):
    environment.add_approved_usage({"adjusted": 1000}, "2026-10")
    environment.run_billing("2026-10")
    environment.run_action("adjust", period="2026-10", customer_id="adjusted", amount_cents=300)
    environment.add_approved_usage(
        dict.fromkeys(["equal", "adjusted", "unequal", "refunded", "worded", "new"], 1000)
    )
    for name, cents in {"equal": 1000, "adjusted": 1300, "unequal": 999, "refunded": 1000}.items():
        add_legacy_charge(environment, name, cents)
    environment.stripe.refund(environment.stripe.list_charges()[-1].id, 1)
    environment.stripe.add_charge(
        "cus_worded", 1000, description=f"Support plan billing for {PERIOD}"
    )
    assert environment.run_command("plan", period=PERIOD)["adoptions"] == []
    before, seen = dump_ledger_without_vault(environment), len(environment.stripe.requests)

    plan = environment.run_command("plan", period=PERIOD, adoptions=True)

    assert dump_ledger_without_vault(environment) == before
    assert {request.operation for request in environment.stripe.requests[seen:]} == {"charge.list"}
    assert (plan["adoption_count"], plan["adoption_totals"]) == (2, {"usd": 2300})
    environment.run_billing()
    environment.run_billing()
    assert get_adopted_charge_ids(plan) == {
        name: environment.read_record(name).charge_id for name in ("equal", "adjusted")
    }
    assert environment.get_paid_amounts() == {"new": 1000}
    assert environment.run_command("plan", period=PERIOD, adoptions=True)["adoptions"] == []


def test_a_charge_that_the_ledger_knows_is_shown_without_asking_stripe(environment):
    environment.add_approved_usage({"ann": 1000, "bob": 9000})
    add_legacy_charge(environment, "ann", 1200)
    environment.run_billing()
    environment.restate_usage("ann", 1200)
    seen = len(environment.stripe.requests)
    [charge_id] = get_adopted_charge_ids(environment.run_command("plan", period=PERIOD)).values()
    assert len(environment.stripe.requests) == seen
    environment.stripe.refund(charge_id, 1200)
    assert environment.run_command("plan", period=PERIOD, adoptions=True)["adoptions"] == []


def export_plan_csv(execute, path, adoptions=False):
    write_plan_csv(execute, PERIOD, path, adoptions=adoptions)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["customer_id"]: row for row in csv.DictReader(file)}


def test_the_export_has_what_a_run_then_charges_and_no_formula(environment, tmp_path, monkeypatch):
    monkeypatch.setattr("billonce.admin.plan._BILLS_PER_PAGE", 3)
    environment.add_approved_usage({"ann": 4900, "bob": 7000, "old": 500, "small": 20, "idle": 0})
    add_legacy_charge(environment, "old", 500)
    hold_hostile_ids(environment)

    rows = export_plan_csv(build_executor(environment), tmp_path / "plan.csv", adoptions=True)

    assert len(rows) == 8
    assert rows[f"'{HOSTILE_IDS[1]}"]["reason"] == "conflicting_rows"
    environment.run_billing()
    assert environment.get_paid_amounts() == {
        name: int(row["amount_cents"])
        for name, row in rows.items()
        if row["state"] == "planned" and not row["adopts_charge_id"]
    }
    assert rows["old"]["adopts_charge_id"] == environment.read_record("old").charge_id


def test_an_export_of_bills_that_change_between_pages_leaves_no_file(
    environment, tmp_path, monkeypatch
):
    monkeypatch.setattr("billonce.admin.plan._BILLS_PER_PAGE", 1)
    environment.add_usage({"ann": 4900, "bob": 7000})

    def execute(name, arguments):
        page = environment.run_command(name, **arguments)
        environment.restate_usage("ann", 5000)
        return page

    with pytest.raises(Refused, match="changed"):
        export_plan_csv(execute, tmp_path / "plan.csv")
    assert not (tmp_path / "plan.csv").exists()
