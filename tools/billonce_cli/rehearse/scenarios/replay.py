"""Idempotency keys."""

from billonce_cli.rehearse.bill import AMOUNT_CENTS, GOOD_CARD, Bill, assert_that
from billonce_cli.rehearse.scenario import Scenario

scenario = Scenario("replay")


@scenario.add_assumption(
    "lost-reply", "A create or confirm that is sent again gets its first answer."
)
def check_idempotent_replay(bill: Bill) -> None:
    bill.save_card(GOOD_CARD)
    bill.relay.loses_first_replies = True
    calls = bill.run(expect="paid")
    bill.require_intent("succeeded")
    bill.require_payments(1)
    replayed = [call for call in calls if call.replayed]
    assert_that(any(call.is_create for call in replayed), "Stripe did not replay the create.")
    assert_that(any(call.is_confirm for call in replayed), "Stripe did not replay the confirm.")


@scenario.add_assumption("changed-request", "An idempotency key is refused with another amount.")
def check_changed_request_rejected(bill: Bill) -> None:
    create = next(call for call in bill.relay.calls if call.is_create)
    refused = bill.resend_expecting_error(create, {"amount": str(AMOUNT_CENTS + 1)}, same_key=True)
    assert_that(refused.error.get("type") == "idempotency_error", str(refused))
