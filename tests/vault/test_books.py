"""A payment is known by its intent, and only captured money is paid."""

import json

import pytest
import stripe

from billonce.model.period import Period
from billonce_sandbox.stripe import Fault
from tests.vault.test_forwarding import StubUpstream, send_request

OVER_BUDGET = (402, "spend_cap_exceeded")


def list_vault_payments(rig):
    return [
        tuple(row)
        for row in rig.execute_sql("SELECT state, amount_cents FROM billonce_vault.payments")
    ]


def list_everything(caller):
    caller.v1.charges.list()
    caller.v1.payment_intents.list()


def authorize_payment(rig, caller, amount):
    payment = {
        "amount": amount,
        "currency": "usd",
        "customer": "cus_ok",
        "metadata": caller.build_metadata(),
    }
    method = {"payment_method": rig.methods["cus_ok"], "off_session": True}
    return rig.direct.payment_intents.create(
        payment | method | {"confirm": True, "capture_method": "manual"}
    ).latest_charge


def authorize_with_no_intent(rig, caller, amount):
    return rig.stripe.add_charge("cus_ok", amount, metadata=caller.build_metadata(), captured=False)


def test_a_pending_card_with_no_charge_counts_once_across_a_restore(rig, caller):
    rig.stripe.pending_cards_have_charge = False
    rig.methods["cus_slow"] = rig.stripe.add_customer("cus_slow", "pending_card")
    rig.back_up()
    assert caller.pay(6000, customer="cus_slow").latest_charge is None
    assert list_vault_payments(rig) == [("pending", 6000)]
    rig.restore()
    list_everything(caller)
    assert rig.expect_error(caller.pay, 4001) == OVER_BUDGET
    rig.clock.advance(hours=27)
    list_everything(caller)
    assert rig.get_collected_cents() == rig.get_reserved_cents() == 6000


def test_a_decline_with_no_charge_stays_reserved_until_its_intent_is_canceled(rig, caller):
    rig.stripe.declines_have_charge = False
    intent = caller.create(6000, customer="cus_insufficient_funds")
    rig.stripe.inject_fault(Fault("stored_500_after_effect"))
    assert rig.expect_error(caller.confirm, intent)[0] == 500
    assert rig.expect_error(caller.confirm, intent) == (402, "card_declined")
    list_everything(caller)
    assert (rig.stripe.list_charges(), list_vault_payments(rig), rig.get_reserved_cents()) == (
        [],
        [("reserved", 6000)],
        6000,
    )
    caller.v1.payment_intents.cancel(intent.id)
    assert rig.get_reserved_cents() == 0


def test_a_400_with_no_code_keeps_one_reservation_for_the_next_method(rig, caller):
    rig.methods["cus_gone"] = rig.stripe.add_customer("cus_gone", "detached")
    repaired, abandoned = (caller.create(5000, customer="cus_gone") for _ in range(2))
    for intent in (repaired, abandoned, repaired):
        assert rig.expect_error(caller.confirm, intent) == (400, None)
    assert rig.get_reserved_cents() == 10_000
    caller.v1.payment_intents.cancel(abandoned.id)
    rig.methods["cus_gone"] = rig.stripe.set_method("cus_gone", "ok")
    caller.confirm(repaired)
    assert rig.get_collected_cents() == rig.get_reserved_cents() == 5000


def test_a_scripts_error_on_requires_action_is_for_stripe_to_refuse(rig, caller):
    parameters = {"payment_method": rig.methods["cus_ok"], "error_on_requires_action": True}
    with pytest.raises(stripe.InvalidRequestError, match="automatic payment methods"):
        caller.v1.payment_intents.confirm(caller.create(100).id, parameters)


@pytest.mark.parametrize("hold", [authorize_payment, authorize_with_no_intent])
def test_an_authorization_is_reserved_and_is_paid_only_once_captured(rig, caller, hold):
    charge_id = hold(rig, caller, 6000)
    list_everything(caller)
    assert (list_vault_payments(rig), rig.get_reserved_cents()) == ([("reserved", 6000)], 6000)
    rig.stripe.capture_charge(charge_id)
    caller.v1.charges.list()
    assert list_vault_payments(rig) == [("paid", 6000)]
    assert rig.get_collected_cents() == rig.get_reserved_cents() == 6000


@pytest.mark.parametrize("hold", [authorize_payment, authorize_with_no_intent])
def test_a_released_authorization_is_freed(rig, caller, hold):
    charge_id = hold(rig, caller, 6000)
    list_everything(caller)
    assert rig.expect_error(caller.pay, 4001) == OVER_BUDGET
    rig.stripe.release_authorization(charge_id)
    for _ in range(2):
        list_everything(caller)
    assert rig.get_reserved_cents() == 0


def test_an_authorization_does_not_raise_the_next_months_budget(rig):
    rig.set_limit(10_000, "2026-10")
    october = rig.create_caller("2026-10")
    october.pay(1000)
    authorize_payment(rig, october, 6000)
    list_everything(october)
    assert rig.budgets.get_budgets(Period(2026, 11))["usd"].expected_cents == 1000


def test_of_a_partial_capture_only_that_part_is_paid(rig, caller):
    payment = {
        "amount": 6000,
        "currency": "usd",
        "status": "succeeded",
        "metadata": caller.build_metadata(),
    }
    charge = {"object": "charge", "id": "ch_1", "payment_intent": "pi_1", "captured": True}
    intent = {"object": "payment_intent", "id": "pi_1"}
    for shown, booked in (
        (charge | {"amount_captured": 2000}, ("reserved", 6000)),
        (intent | {"amount_received": 2000}, ("paid", 2000)),
    ):
        send_request(rig, caller, StubUpstream(200, json.dumps(payment | shown).encode()))
        assert (list_vault_payments(rig), rig.get_reserved_cents()) == ([booked], booked[1])
