"""POST /v1/charges, as an existing script sends it."""

from billonce.model.period import Period
from billonce_sandbox.stripe import Fault

OVER_BUDGET = (402, "spend_cap_exceeded")
UNKNOWN = (502, "stripe_unreachable")


def make_charge_fault(kind):
    return Fault(kind, "charge.create")


def test_charges_share_the_budget_and_count_once(rig, caller):
    caller.pay(4000)
    caller.charge(3000, metadata={"plan": "pro"}, description="Billing for 2026-11")
    first = caller.charge(3000, "k", metadata=caller.build_metadata())
    assert caller.charge(3000, "k", metadata=caller.build_metadata()).id == first.id
    caller.v1.charges.list()
    assert rig.expect_error(caller.charge, 50) == OVER_BUDGET
    assert rig.get_collected_cents() == rig.get_reserved_cents() == 10_000
    assert rig.budgets.get_budgets(Period(2026, 12))["usd"].expected_cents == 10_333


def test_a_key_reused_after_stripe_forgot_it_counts_again(rig, caller):
    caller.charge(4000, "k")
    rig.clock.advance(hours=23.5)
    caller.charge(4000, "k")
    assert rig.get_collected_cents() == rig.get_reserved_cents() == 4000
    # An hour after the last replay, but more than a day after the charge.
    rig.clock.advance(hours=1)
    caller.pay(2001)
    assert rig.expect_error(caller.charge, 4000, "k") == OVER_BUDGET
    rig.set_limit(20_000)
    caller.charge(4000, "k")
    assert rig.get_collected_cents() == rig.get_reserved_cents() == 10_001


def test_a_definite_refusal_frees_the_reservation(rig, caller):
    assert rig.expect_error(caller.charge, 9000, "a", "cus_insufficient_funds") == (
        402,
        "card_declined",
    )
    assert rig.expect_error(caller.charge, 9000, "b", "cus_missing")[1] == "resource_missing"
    rig.stripe.inject_fault(make_charge_fault("rate_limited"))
    assert rig.expect_error(caller.charge, 9000, "c") == (429, "rate_limit")
    assert rig.get_reserved_cents() == 0
    caller.charge(9000, "c")
    assert rig.expect_error(caller.charge, 1000, "c")[0] == 400
    assert rig.get_collected_cents() == rig.get_reserved_cents() == 9000


def test_a_rejected_resend_says_nothing_of_the_lost_reply_before_it(rig, caller):
    rig.stripe.inject_fault(make_charge_fault("lost_reply"))
    assert rig.expect_error(caller.charge, 9000, "k") == UNKNOWN
    rig.stripe.inject_fault(make_charge_fault("rate_limited"))
    assert rig.expect_error(caller.charge, 9000, "k") == (429, "rate_limit")
    assert rig.get_reserved_cents() == 9000
    caller.charge(9000, "k")
    assert rig.get_collected_cents() == rig.get_reserved_cents() == 9000


def test_a_replayed_decline_settles_the_lost_reply_before_it(rig, caller):
    rig.stripe.inject_fault(make_charge_fault("lost_reply"))
    assert rig.expect_error(caller.charge, 9000, "k", "cus_insufficient_funds") == UNKNOWN
    assert (
        rig.expect_error(caller.charge, 9000, "k", "cus_insufficient_funds")[1] == "card_declined"
    )
    assert rig.get_reserved_cents() == 0


def test_an_unknown_outcome_counts_for_ever(rig, caller):
    rig.stripe.inject_fault(make_charge_fault("stored_500_after_effect"))
    for _ in range(2):
        assert rig.expect_error(caller.charge, 4000, "k")[0] == 500
    assert rig.get_reserved_cents() == 4000
    rig.clock.advance(hours=25)
    caller.charge(4000, "k")
    assert rig.get_collected_cents() == rig.get_reserved_cents() == 8000


def test_a_charge_cannot_be_tagged_for_another_period(rig, caller):
    for tags in (rig.create_caller("2026-10").build_metadata(), {"billonce_period": "2026-10"}):
        assert rig.expect_error(caller.charge, 100, metadata=tags) == (403, "vault_forbidden")
