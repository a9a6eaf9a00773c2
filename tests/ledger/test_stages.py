"""Each stage of a proposal, in isolation."""

import pytest

from tests.ledger.rows import BILL, NOW, ROW, TERMS, USAGE, insert_period


@pytest.mark.parametrize(
    ("second_row", "cents", "conflict"),
    [
        ({}, 4900, None),
        ({"amount_cents": 5900}, None, ["amount", "4900", "5900"]),
        ({"currency": "eur"}, None, ["currency", "eur", "usd"]),
        ({"stripe_customer_id": "cus_b"}, None, ["payer", "cus_a", "cus_b"]),
        ({"period_value": "2026-11-02"}, None, ["date", "2026-11", "2026-11-02"]),
        ({"problem": "It is unreadable."}, None, None),
    ],
)
def test_rows_become_one_amount_only_if_they_agree(stages, second_row, cents, conflict):
    stages.insert_rows("usage_rows", ROW, ROW | second_row)
    [usage] = stages.run_stage("usage_by_customer")
    assert (usage.source_rows, usage.source_cents, usage.conflict) == (2, cents, conflict)


@pytest.mark.parametrize(
    ("words", "terms", "conflict"),
    [
        ([None, None], None, None),
        (["net30"], "net30", None),
        (["net30", "net30"], "net30", None),
        (["net30", "charge"], "?", ["terms", "charge", "net30"]),
        (["net30", None], "?", ["terms", "", "net30"]),
    ],
)
def test_rows_must_agree_on_the_terms(stages, words, terms, conflict):
    stages.insert_rows("usage_rows", *(ROW | {"terms": word} for word in words))
    [usage] = stages.run_stage("usage_by_customer")
    assert (usage.terms, usage.conflict) == (terms, conflict)


def test_the_text_that_stored_releases_depend_on_never_changes(stages):
    stages.insert_rows("usage_rows", ROW, ROW | {"amount_cents": 5900})
    assert stages.run_stage("usage_by_customer")[0].rows_seen == "cus_a usd 4900 10800 2"


def test_a_row_without_an_id_is_named_for_its_location(stages):
    stages.insert_rows("usage_rows", ROW | {"customer_id": None, "origin": "usage.csv line 2"})
    assert stages.run_stage("usage_by_customer")[0].customer_id == "(no id) cus_a usage.csv line 2"


@pytest.mark.parametrize(
    ("kind", "is_accepted", "state", "is_claimable"),
    [
        ("manual", False, "planned", True),
        ("manual", True, "declined", False),
        ("carry", True, "planned", True),
        ("carry", False, "planned", False),
    ],
)
def test_which_adjustments_a_bill_can_take(stages, kind, is_accepted, state, is_claimable):
    insert_period(stages, "2026-10", accepted_by_run=1 if is_accepted else None)
    months = {"from_period": "2026-10", "after_period": "2026-10"}
    stamps = {"created_at": NOW, "created_by": "test"}
    stages.insert_rows(
        "billonce.adjustments", TERMS | months | stamps | {"kind": kind, "amount_cents": 7}
    )
    stages.insert_rows("recorded_bills", BILL | {"state": state})
    assert bool(stages.run_stage("claimable_adjustments")) == is_claimable


@pytest.mark.parametrize(
    ("change", "ids"),
    [
        ({}, ["ch_1"]),
        ({"status": "failed"}, []),
        ({"claimed_by": "a"}, []),
        ({"unrelated": True}, []),
    ],
)
def test_which_charges_are_unclaimed(stages, change, ids):
    insert_period(stages, "2026-11")
    facts = {"period": "2026-11", "amount_cents": 1, "refunded": False, "descriptions": "{}"}
    charge = TERMS | facts | {"charge_id": "ch_1", "status": "succeeded"}
    stages.insert_rows("billonce.outside_charges", charge | change)
    assert [
        one["id"] for row in stages.run_stage("unclaimed_charges") for one in row.charges
    ] == ids


@pytest.mark.parametrize(
    ("released_rows", "cents", "released_holds"), [("rows", 5000, ["jump"]), ("others", 4900, [])]
)
def test_a_release_counts_only_for_the_rows_that_it_saw(
    stages, released_rows, cents, released_holds
):
    release = {"released_rows": released_rows, "released_holds": ["jump"], "stated_cents": 5000}
    stages.insert_rows("recorded_bills", BILL | release)
    stages.insert_rows("usage_by_customer", USAGE)
    [draft] = stages.run_stage("drafts")
    assert (draft.usage_cents, draft.released_holds) == (cents, released_holds)


def test_a_customer_with_only_an_adjustment_has_a_draft(stages):
    stages.insert_rows("claimable_adjustments", TERMS | {"id": 1, "amount_cents": 700})
    [draft] = stages.run_stage("drafts")
    assert (draft.stripe_customer_id, draft.currency, draft.usage_cents) == ("cus_a", "usd", 0)


def test_evidence_counts_only_adjustments_in_the_bills_currency(stages):
    stages.insert_rows("drafts", TERMS)
    for currency, cents in (("usd", 700), ("usd", -200), ("eur", 9_000)):
        stages.insert_rows(
            "claimable_adjustments", TERMS | {"currency": currency, "amount_cents": cents}
        )
    assert [row.claimable_cents for row in stages.run_stage("evidence")] == [500]


JUDGED = TERMS | {"usage_cents": 4900, "claimable_cents": 0, "minimum_cents": 50, "frozen": False}


@pytest.mark.parametrize(
    ("change", "state", "adjustment_cents"),
    [
        ({"claimable_cents": -4850}, "planned", -4850),
        ({"claimable_cents": -4851}, "carried", -4851),
        ({"claimable_cents": -4900}, "zero", -4900),
        ({"claimable_cents": -9000}, "carried", -9000),
        ({"claimable_cents": 700, "hold": "jump"}, "held", 0),
    ],
)
def test_a_bills_state_follows_from_its_amount(stages, change, state, adjustment_cents):
    stages.insert_rows("judged", JUDGED | change)
    [outcome] = stages.run_stage("outcomes")
    assert (outcome.state, outcome.adjustment_cents) == (state, adjustment_cents)


@pytest.mark.parametrize(
    ("state", "change", "step"),
    [
        (None, {}, "insert"),
        ("paid", {"usage_cents": 1, "frozen": True}, "frozen"),
        ("declined", {"must_cancel": True}, "keep"),
        ("declined", {"must_cancel": True, "usage_cents": 5000}, "cancel"),
        ("declined", {"must_cancel": True, "hold": "rekeyed"}, "cancel"),
        ("failed", {"usage_cents": 5000}, "follow"),
    ],
)
def test_what_a_plan_does_to_a_record(stages, state, change, step):
    recorded = {f"recorded_{name}": BILL[name] for name in BILL if name != "customer_id"}
    recorded |= {"terms": "charge", "recorded_terms": "charge"}
    stages.insert_rows("judged", JUDGED | recorded | {"recorded_state": state} | change)
    assert stages.run_stage("outcomes")[0].step == step
