from dataclasses import replace

import pytest

from billonce.model.tags import Tags
from tests.model.examples import NOVEMBER, build_decline, build_intent


@pytest.mark.parametrize(
    ("why", "is_hard", "kills_method"),
    [
        (build_decline("insufficient_funds"), False, False),
        (build_decline("a_code_that_is_new"), False, False),
        (build_decline("generic_decline", advice="do_not_try_again"), True, False),
        (build_decline("authentication_required"), True, False),
        (build_decline("stolen_card"), True, True),
        (build_decline("account_closed"), True, True),
        (build_decline("insufficient_funds", method_type="us_bank_account"), False, False),
        (build_decline("generic_decline", method_type="us_bank_account"), True, False),
    ],
)
def test_which_declines_end_the_bills_retries_and_which_the_method(why, is_hard, kills_method):
    assert (why.is_hard, why.is_final(1), why.kills_method) == (is_hard, is_hard, kills_method)


def test_an_ach_debit_is_sent_three_times_at_most():
    ach = build_decline(method_type="us_bank_account")
    assert [ach.is_final(count) for count in (2, 3)] == [False, True]
    assert not build_decline(method_type="card").is_final(3)


@pytest.mark.parametrize(
    ("status", "can_be_confirmed", "charge"),
    [
        ("requires_payment_method", True, None),
        ("requires_confirmation", True, None),
        ("requires_action", True, None),
        ("requires_capture", False, ("authorized", False)),
        ("processing", False, ("pending", True)),
        ("succeeded", False, ("succeeded", True)),
        ("canceled", False, None),
    ],
)
def test_what_each_status_of_an_intent_means(status, can_be_confirmed, charge):
    seen = build_intent(status, "ch_1")
    found = seen.as_charge()
    assert seen.can_be_confirmed == can_be_confirmed
    assert (found and (found.status, found.is_payment)) == charge


def test_a_pending_payment_with_no_charge_is_known_by_its_intent():
    charge = build_intent("processing").as_charge()
    assert (charge.id, charge.charge_id, charge.amount_cents) == ("pi_1", None, 4900)


@pytest.mark.parametrize(
    ("changes", "holds", "is_adoptable"),
    [
        ({}, True, True),
        ({"description": "Billing for 2026-11 and a setup fee"}, True, False),
        ({"id": "pi_1"}, True, False),
        ({"description": "Billing for 2026-10"}, False, False),
        ({"description": None}, False, False),
        ({"tags": Tags("acme", "2026-11", "any")}, False, False),
    ],
)
def test_which_charges_are_an_earlier_scripts(changes, holds, is_adoptable):
    charge = build_intent("succeeded", "ch_1").as_charge()
    charge = replace(charge, **{"description": "Billing for 2026-11"} | changes)
    wordings = ["Billing for {period}"]
    assert bool(charge.find_matching_templates(NOVEMBER, wordings)) == holds
    assert bool(charge.find_exact_templates(NOVEMBER, wordings)) == is_adoptable
