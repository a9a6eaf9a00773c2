"""The boundary values and the message of each hold rule."""

import json
from dataclasses import fields

import pytest

from billonce.model.holds import HoldFacts, describe_hold
from billonce.model.record import Hold

SOUND = {
    "customer_id": "a", "stripe_customer_id": "cus_a", "currency": "usd", "source_rows": 1,
    "source_cents": 49_000, "usage_cents": 49_000, "released_holds": "{}", "frozen": False,
    "minimum_cents": 50, "step_cents": 1, "maximum_cents": 99_999_999, "half_dollar_cents": 50,
}  # fmt: skip
CHARGE = json.dumps(
    {
        "id": "ch_1",
        "amount_cents": 1250,
        "currency": "usd",
        "refunded": False,
        "status": "succeeded",
    }
)
JUMPED = {"last_period": "2026-08", "last_currency": "usd", "last_cents": 9_800}
CONFLICT = {"conflict": ["amount", "4900", "5900"], "source_rows": 2, "usage_cents": None}
COMMITTED = {
    "committed_cents": 20_000, "recorded_currency": "usd", "recorded_stripe_customer_id": "cus_a",
}  # fmt: skip
MISSING = COMMITTED | {"source_rows": 0, "source_cents": 0, "usage_cents": 0}
NEW_ID = {"other_ids": ["old"], "has_other_payer": False}
OVER_LIMIT = {"payer_requested_cents": 98_000, "payer_limit_cents": 49_000, "overdrawn_id": "old"}
DROPPED = JUMPED | {"last_cents": 2_450_000, "last_is_accepted": True}
WAS_YEN = JUMPED | {"last_currency": "jpy"}

HELD = {
    Hold.USAGE_MISSING: (
        MISSING,
        "This bill has usage of $200.00, and the usage table no longer has a row for it.",
    ),
    Hold.BILL_CHANGED: (
        COMMITTED | {"currency": "jpy"},
        "This bill is $200.00 from cus_a. The usage table now has ¥49,000 from cus_a.",
    ),
    Hold.AMOUNT_LAPSED: (
        COMMITTED | {"lapsed_cents": 20_000},
        "An operator set its usage to $200.00."
        " Its rows in the usage table have changed since, and now have $490.00.",
    ),
    Hold.DUPLICATE_ID: (
        {"lookalike_id": "A"},
        "A has nearly the same id, and also owes $490.00 as cus_a.",
    ),
    Hold.USAGE_MOVED: (
        {"moved_from_id": "b", "baseline_cents": 20_000},
        "Its usage rose from $200.00 to $490.00."
        " The rise seems to have moved from b, who has already paid for it.",
    ),
    Hold.CURRENCY_CHANGED: (
        WAS_YEN,
        "Its usage of $490.00 is in another currency than the ¥9,800 on its bill for 2026-08.",
    ),
    Hold.PAYER_TAKEN: ({"owner_id": "b"}, "Its Stripe customer is cus_a, which may belong to b."),
    Hold.EARLIER_CHARGE: (
        {"charge": CHARGE},
        "Stripe already has a charge of $12.50 for this month: ch_1.",
    ),
    Hold.REKEYED: (
        NEW_ID,
        "cus_a also has or had old, which may be this customer.",
    ),
    Hold.PAYER_LIMIT: (
        OVER_LIMIT,
        "The bills of cus_a add up to $980.00, and its usage is $490.00."
        " The bill of old is more than the usage table has for that id.",
    ),
    Hold.DROP: (
        DROPPED,
        "Its usage of $490.00 is 50 times below the $24,500.00 on its bill for 2026-08.",
    ),
    Hold.BAD_ROW: ({"problem": "It is unreadable."}, "It is unreadable."),
    Hold.CONFLICTING_ROWS: (
        CONFLICT,
        "2 rows have different amounts: $49.00 and $59.00 (written as 4900 and 5900).",
    ),
    Hold.UNKNOWN_CURRENCY: (
        {"currency": "xyz", "minimum_cents": None},
        "'xyz' is not a known currency.",
    ),
    Hold.INVALID_AMOUNT: ({"usage_cents": 10**8}, "Stripe cannot charge $1,000,000.00."),
    Hold.JUMP: (JUMPED, "Its usage of $490.00 is 5 times the $98.00 on its bill for 2026-08."),
    Hold.UNKNOWN_TERMS: (
        {"terms": "wire"},
        "'wire' is not a known word for terms."
        " Use charge, invoice, external, or net and a number of days, such as net30.",
    ),
    Hold.WAS_EXTERNAL: (
        {"was_committed": True, "recorded_state": "zero"}
        | {"recorded_terms": "external", "terms": "net30"},
        "It was to be collected outside Stripe, and its terms are now net30.",
    ),
    Hold.CANNOT_TAX: (
        {"recorded_state": "held", "recorded_reason": "cannot_tax"},
        "Stripe Tax cannot tell from its address where the customer is.",
    ),
}


def evaluate_hold_rules(stages, evidence):
    stages.insert_rows("evidence", SOUND | evidence)
    [row] = stages.run_stage("judged")
    return row.hold


@pytest.mark.parametrize("hold", Hold)
def test_each_hold_has_a_rule_and_a_sentence(stages, hold):
    evidence, sentence = HELD[hold]
    assert evaluate_hold_rules(stages, evidence) == hold
    stages.insert_rows("judged", SOUND | evidence | {"hold": hold.value})
    facts = stages.run_stage("outcomes")[0].hold_facts
    assert facts.keys() <= {field.name for field in fields(HoldFacts)}
    assert describe_hold(hold, HoldFacts(**facts)) == sentence


@pytest.mark.parametrize(
    "evidence",
    [
        {},
        {"charge": CHARGE, "recorded_state": "paid"},
        OVER_LIMIT | {"payer_limit_cents": 98_000},
        OVER_LIMIT | {"recorded_state": "processing"},
        DROPPED | {"last_cents": 2_449_999},
        DROPPED | {"last_is_accepted": False},
        DROPPED | {"source_cents": 0, "usage_cents": 0},
        DROPPED | {"released_holds": ["drop"]},
        JUMPED | {"last_cents": 981, "last_is_first": True},
        {"problem": "It is unreadable.", "stated_cents": 100},
        CONFLICT | {"stated_cents": 100},
        {"usage_cents": 99_999_999},
        JUMPED | {"last_cents": 9_801},
        JUMPED | {"source_cents": 10_000, "last_cents": 1},
        JUMPED | {"released_holds": ["jump"]},
        JUMPED | {"stated_cents": 49_000},
        JUMPED | COMMITTED | {"recorded_state": "paid"},
        COMMITTED,
        COMMITTED | {"source_cents": 0, "usage_cents": 0},
        MISSING | {"committed_cents": None},
        MISSING | {"stated_cents": 20_000},
        {"recorded_currency": "jpy", "recorded_stripe_customer_id": "cus_b"},
        {"lookalike_id": "A", "usage_cents": 0},
        {"lookalike_id": "A", "released_holds": ["duplicate_id"]},
        {"moved_from_id": "b", "released_holds": ["usage_moved"]},
        WAS_YEN | {"usage_cents": 0},
        WAS_YEN | {"released_holds": ["currency_changed"]},
        {"owner_id": "b", "usage_cents": 0},
        {"owner_id": "b", "released_holds": ["payer_taken"]},
    ],
    ids=str,
)
def test_what_falls_just_short_of_a_hold(stages, evidence):
    assert evaluate_hold_rules(stages, evidence) is None


def test_no_release_lifts_the_payers_limit(stages):
    released = {"released_holds": [hold.value for hold in Hold], "stated_cents": 49_000}
    assert evaluate_hold_rules(stages, OVER_LIMIT | released) == Hold.PAYER_LIMIT


def test_fifty_times_a_new_customers_first_bill_is_a_jump(stages):
    assert (
        evaluate_hold_rules(stages, JUMPED | {"last_cents": 980, "last_is_first": True})
        == Hold.JUMP
    )


def test_the_first_hold_in_order_is_shown(stages):
    assert evaluate_hold_rules(stages, JUMPED | NEW_ID) == Hold.REKEYED
