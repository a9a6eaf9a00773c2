import pytest

from billonce.model.errors import BadInput, Refused
from tests.environment import PERIOD
from tests.explain.seed_data import dump_ledger


def test_a_plan_changes_nothing_and_calls_nobody(environment):
    environment.add_approved_usage({"ann": 4900}, "2026-10")
    environment.run_billing("2026-10")
    environment.add_usage({"ann": 5000})
    before, requests = dump_ledger(environment), len(environment.stripe.requests)
    environment.env = {"DATABASE_URL": environment.url}

    plan = environment.run_command("plan", period=PERIOD)

    assert plan["budgets"]["usd"]["basis"] == "previous_month"
    assert (plan["objections"], plan["commands"]) == ([], [f"billonce run --period {PERIOD}"])
    assert (dump_ledger(environment), len(environment.stripe.requests)) == (before, requests)


def test_approving_what_a_plan_shows_bills_exactly_that(environment):
    environment.add_usage({"ann": 4900, "twice": 1000, "unsure": 2000, "small": 49, "idle": 0})
    environment.add_usage({"twice": 1000, "unsure": 3000})
    environment.add_usage({"yen": 80}, currency="jpy")

    plan = environment.run_command("plan", period=PERIOD)

    assert plan["to_approve"] == {"jpy": 80, "usd": 5900}
    assert plan["counts"] == {"planned": 3, "held": 1, "carried": 1, "zero": 1}
    assert [(hold["customer_id"], hold["reason"]) for hold in plan["holds"]] == [
        ("unsure", "conflicting_rows")
    ]
    assert len(plan["objections"]) == 2
    assert "1 customer has repeated rows" in plan["warnings"][0]
    environment.run_command("approve", period=PERIOD, expected_totals=plan["to_approve"])
    environment.run_billing()
    assert environment.get_paid_amounts() == {"ann": 4900, "twice": 1000, "yen": 80}


def test_a_plan_for_a_month_under_way_foretells_the_next_run(environment):
    environment.stripe.add_customer("cus_declined", "insufficient_funds")
    environment.stripe.add_customer("cus_pending", "bank_debit")
    environment.add_approved_usage({"paid": 5000, "declined": 5000, "pending": 5000})
    environment.run_billing()
    for customer_id in ("paid", "declined", "pending"):
        environment.restate_usage(customer_id, 4000)
    environment.add_usage({"late": 700})

    plan = environment.run_command("plan", period=PERIOD)

    assert plan["totals"] == {"usd": {"planned": 14700, "paid": 5000}}
    assert (
        environment.run_billing().as_dict()["totals"]["usd"]["planned"] == plan["to_approve"]["usd"]
    )


def test_the_change_against_the_month_before(environment):
    before = {"up": 1000, "down": 9000, "same": 500, "gone": 700, "jumps": 20000}
    environment.add_approved_usage(before, "2026-10")
    environment.run_billing("2026-10")
    environment.add_usage({"up": 1500, "down": 6000, "same": 500, "new": 800, "jumps": 2000000})

    change = environment.run_command("plan", period=PERIOD)["change"]["usd"]

    assert (change["previous"], change["current"]) == (31200, 8800)
    assert {kind: step["change"] for kind, step in change["steps"].items()} == {
        "up": 500, "down": -3000, "same": 0, "vanished": -700, "new": 800, "held_or_void": -20000,
    }  # fmt: skip
    named = {n: [row["customer_id"] for row in change[n]] for n in ("movers", "new", "vanished")}
    assert named == {"movers": ["down", "up"], "new": ["new"], "vanished": ["gone"]}


def test_holds_are_paged(environment):
    held = environment.add_usage(150, currency="xyz")
    first, second = (environment.run_command("plan", period=PERIOD, page=page) for page in (1, 2))
    assert (first["next_page"], second["next_page"]) == (2, None)
    assert [hold["customer_id"] for hold in first["holds"] + second["holds"]] == list(held)
    assert first["hold_counts"] == {"unknown_currency": 150}


def test_a_month_that_has_not_ended_is_previewed_with_a_warning(environment):
    environment.add_usage(1, "2026-12")
    assert "has not ended" in environment.run_command("plan", period="2026-12")["warnings"][0]


def test_refusals(billed):
    with pytest.raises(BadInput, match="no usage for 2026-10"):
        billed.run_command("plan", period="2026-10")
    billed.run_command("close", period=PERIOD, reason="Month end")
    with pytest.raises(Refused, match="closed"):
        billed.run_command("plan", period=PERIOD)
