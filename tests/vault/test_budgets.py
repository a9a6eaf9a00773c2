from datetime import UTC, datetime

import pytest

from billonce.model.errors import BadInput, Refused
from billonce.model.period import Period
from billonce.model.tags import Tags
from billonce.model.vault import Budget

NOVEMBER = Period(2026, 11)


def test_case_11_flat_daily_usage_from_february_to_march_needs_no_approval(rig):
    rig.clock.now = datetime(2027, 4, 1, 2, tzinfo=UTC)
    rig.set_limit(28_000, "2027-02")
    rig.create_caller("2027-02").pay(28_000)
    march = rig.create_caller("2027-03")
    assert march.key.budgets == {"usd": Budget(31_000, 34_100, 0, "previous_month")}
    assert march.pay(31_000).status == "succeeded"


def test_a_budget_derives_from_what_is_paid_or_pending_and_is_never_scaled_down(rig):
    rig.set_limit(10_000, "2026-10")
    october = rig.create_caller("2026-10")
    october.pay(1000)
    assert october.pay(2000, customer="cus_bank_debit").status == "processing"
    october.create(300)
    assert (
        rig.expect_error(october.pay, 400, customer="cus_insufficient_funds")[1] == "card_declined"
    )
    assert rig.budgets.get_budgets(NOVEMBER) == {"usd": Budget(3000, 3300, 0, "previous_month")}


def test_the_first_mint_that_finds_books_fixes_the_budget_and_a_read_does_not(rig):
    rig.set_limit(10_000, "2026-10")
    october = rig.create_caller("2026-10")
    assert rig.create_caller().key.budgets == {}
    october.pay(1000)
    assert rig.budgets.get_budgets(NOVEMBER)["usd"].limit_cents == 1100
    october.pay(1000)
    rig.create_caller().pay(500)
    october.pay(5000)
    fixed = {"usd": Budget(2000, 2200, 500, "previous_month")}
    assert rig.create_caller().key.budgets == rig.budgets.get_budgets(NOVEMBER) == fixed
    approved = rig.budgets.approve_budgets(NOVEMBER, {"usd": 1000}, actor="test")
    assert (
        rig.create_caller().key.budgets == approved == {"usd": Budget(1000, 1100, 500, "approved")}
    )


def test_approval_works_in_advance_allows_zero_and_keeps_a_history(rig):
    rig.budgets.approve_budgets(Period(2027, 6), {"USD": 999, "jpy": 0}, actor="first")
    assert rig.budgets.approve_budgets(Period(2027, 6), {"usd": 101}, actor="second") == {
        "jpy": Budget(0, 0, 0, "approved"),
        "usd": Budget(101, 111, 0, "approved"),
    }
    history = rig.execute_sql(
        "SELECT actor, expected_cents FROM billonce_vault.approvals ORDER BY id"
    )
    assert history == [("first", 0), ("first", 999), ("second", 101)]


def test_a_limit_under_what_is_reserved_is_refused_and_no_currency_changes(rig, caller):
    caller.pay(5000)
    before = rig.budgets.get_budgets(NOVEMBER)
    with pytest.raises(Refused, match=r"\$50.00 paid or reserved"):
        rig.budgets.approve_budgets(NOVEMBER, {"eur": 100, "usd": 4000}, actor="test")
    assert rig.budgets.get_budgets(NOVEMBER) == before


def test_a_total_that_is_not_a_whole_amount_is_refused(rig):
    for totals in ({"usd": -1}, {"usd": 1.5}, {"usd": 10**19}, {"xyz": 1}, {"usd": 1, "USD": 2}):
        with pytest.raises(BadInput):
            rig.budgets.approve_budgets(NOVEMBER, totals, actor="test")
    assert rig.budgets.get_budgets(NOVEMBER) == {}


def test_declined_bills_count_once_for_each_customer_and_never_past_the_limit(rig):
    rig.set_limit(1000, "2026-10")
    october = rig.create_caller("2026-10")

    def create_declined_intent(customer_id, cents):
        tags = Tags(customer_id, "2026-10", "billing").as_metadata()
        intent = october.create(cents, customer="cus_insufficient_funds", metadata=tags)
        assert rig.expect_error(october.confirm, intent)[1] == "card_declined"
        return intent.id

    first, second = create_declined_intent("a", 400), create_declined_intent("a", 400)
    assert rig.budgets.get_budgets(NOVEMBER)["usd"].expected_cents == 400
    for intent_id in (first, second):
        october.v1.payment_intents.cancel(intent_id)
    assert rig.budgets.get_budgets(NOVEMBER)["usd"].expected_cents == 400
    create_declined_intent("b", 900)
    assert rig.budgets.get_budgets(NOVEMBER)["usd"].expected_cents == 1000
