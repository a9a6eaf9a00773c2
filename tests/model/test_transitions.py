from dataclasses import replace
from datetime import timedelta

import pytest

from billonce.model import transitions
from billonce.model.record import State
from tests.model.examples import NOVEMBER, NOW, build_decline, build_intent, build_record

DAY = timedelta(days=1)
WAITS = (3 * DAY, 5 * DAY)


def apply_intent(bill, observed_intent, reported_decline=None):
    return transitions.apply_intent_status(bill, observed_intent, NOW, WAITS, reported_decline)


def build_declined_record(decline_count, decline_reason=None):
    bill = build_record()
    for number in range(decline_count):
        bill = apply_intent(
            bill, build_intent(charge_id=f"ch_{number}", decline=decline_reason or build_decline())
        )
    return bill


@pytest.mark.parametrize("state", [state for state in State if state is not State.PAID])
def test_a_payment_is_recorded_from_any_state(state):
    paid = apply_intent(build_record(state=state, due_at=NOW), build_intent("succeeded", "ch_1"))
    assert (paid.state, paid.charge_id, paid.due_at) == (State.PAID, "ch_1", None)


@pytest.mark.parametrize("status", ["canceled", "processing", "requires_payment_method"])
def test_nothing_undoes_a_payment(status):
    paid = build_record(state=State.PAID, charge_id="ch_1")
    assert apply_intent(paid, build_intent(status, "ch_2", build_decline())) == paid


def test_an_intent_that_shows_nothing_leaves_the_attempt_in_flight():
    assert apply_intent(build_record(), build_intent()) == build_record()


def test_a_pending_payment_is_read_again_in_an_hour():
    pending = apply_intent(build_record(errors=2), build_intent("processing", "ch_1"))
    assert (pending.state, pending.errors) == (State.PROCESSING, 0)
    assert pending.due_at == NOW + timedelta(hours=1)


def test_a_pending_payment_that_fails_with_no_reason_is_a_decline():
    failed = apply_intent(build_record(state=State.PROCESSING, charge_id="ch_1"), build_intent())
    assert (failed.state, failed.reason) == (State.DECLINED, "payment_failed")
    assert (failed.charge_id, failed.declines) == (None, {"pm_1": 1})


@pytest.mark.parametrize("charge_id", ["ch_1", None])
def test_an_old_decline_does_not_end_a_new_attempt(charge_id):
    observed_intent = build_intent(
        charge_id=charge_id, decline=build_decline(has_charge=bool(charge_id))
    )
    first = apply_intent(build_record(), observed_intent)
    assert (first.state, first.declines) == (State.DECLINED, {"pm_1": 1})
    retried = transitions.mark_confirming(first, "pm_1")
    assert (retried.state, retried.confirms) == (State.CONFIRMING, 2)
    assert apply_intent(retried, observed_intent) == retried
    assert apply_intent(
        retried, observed_intent, reported_decline=observed_intent.decline
    ).declines == {"pm_1": 2}


def test_retries_follow_the_waits_and_then_end():
    assert [build_declined_record(decline_count).retry_at for decline_count in (1, 2, 3)] == [
        NOW + 3 * DAY,
        NOW + 5 * DAY,
        None,
    ]
    assert not transitions.is_method_exhausted(build_declined_record(2), "pm_1")
    assert transitions.is_method_exhausted(build_declined_record(3), "pm_1")
    assert not transitions.is_method_exhausted(build_declined_record(3), "pm_new")


def test_a_hard_decline_has_no_retry_and_is_due_at_once():
    bill = build_declined_record(1, build_decline("stolen_card"))
    assert (bill.retry_at, bill.due_at, bill.refused_methods) == (None, NOW, ["pm_1"])
    assert transitions.is_method_exhausted(
        build_record(dead_methods=["pm_2"], retry_at=NOW), "pm_2"
    )


def test_a_bill_has_nine_attempts_over_all_its_methods():
    observed_intent = build_intent(charge_id="ch_1", decline=build_decline())
    eighth, ninth = (
        apply_intent(build_record(declines={"pm_old": count}), observed_intent) for count in (7, 8)
    )
    assert (eighth.retry_at, ninth.retry_at) == (NOW + 3 * DAY, None)
    assert "9 attempts" in transitions.describe_exhausted_method(ninth, "pm_new")


def test_only_the_declined_method_waits_for_the_retry():
    bill = build_declined_record(1)
    assert transitions.should_defer_retry(bill, "pm_1", NOW + 3 * DAY - timedelta(seconds=1))
    assert not transitions.should_defer_retry(bill, "pm_1", NOW + 3 * DAY)
    assert not transitions.should_defer_retry(bill, "pm_new", NOW)
    assert not transitions.should_defer_retry(replace(bill, state=State.PLANNED), "pm_1", NOW)


def test_a_new_method_is_looked_for_daily_for_ninety_days():
    end = NOVEMBER.end + 90 * DAY
    assert build_declined_record(1).due_at == NOW + DAY
    assert transitions.schedule_next_check(build_record(), end - DAY).due_at == end
    assert transitions.schedule_next_check(build_record(), end).due_at is None
    assert (
        transitions.schedule_next_check(build_record(retry_at=end + DAY), end).due_at == end + DAY
    )


def test_a_canceled_intent_is_dropped_and_its_key_used_up():
    bill = apply_intent(build_declined_record(1), build_intent("canceled", "ch_0", build_decline()))
    assert (bill.state, bill.intent_id, bill.canceled_intent_id) == (State.PLANNED, None, "pi_1")
    assert (bill.creates, bill.declines, bill.declined_charge_id) == (1, {"pm_1": 1}, None)


@pytest.mark.parametrize(
    "change",
    [
        {"state": State.VOID},
        {"amount_cents": 4901},
        {"currency": "eur"},
        {"stripe_customer_id": "cus_other"},
        {"needs_plan": True},
    ],
)
def test_a_change_of_terms_makes_another_bill(change):
    assert transitions.is_same_bill(build_record(), build_record(version=2, due_at=NOW))
    assert not transitions.is_same_bill(build_record(), build_record(**change))
