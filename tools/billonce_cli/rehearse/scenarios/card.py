"""An ordinary payment, and the commands that only read."""

from billonce_cli.rehearse.bill import GOOD_CARD, Bill, assert_that
from billonce_cli.rehearse.scenario import Scenario

scenario = Scenario("card")


@scenario.add_assumption("success", "A saved card is charged with nobody present.")
def check_card_charged(bill: Bill) -> None:
    bill.save_card(GOOD_CARD)
    bill.run(expect="paid")
    bill.require_payments(1)


@scenario.add_assumption(
    "second-confirm", "A paid intent cannot be confirmed again, even with a new key."
)
def check_second_confirm_rejected(bill: Bill) -> None:
    refused = bill.resend_expecting_error(bill.get_last_confirm())
    bill.require_payments(1)
    assert_that(refused.error.get("code") == "payment_intent_unexpected_state", str(refused))


@scenario.add_assumption(
    "reconcile", "The key can reconcile, and the charge carries its intent's tags."
)
def check_reconciliation(bill: Bill) -> None:
    bill.require_reconciled()
    tags = bill.fetch_intent()["metadata"]
    for charge in bill.account.list_objects("charges", bill.customer):
        assert_that(charge["metadata"] == tags, f"The charge's metadata is {charge['metadata']}.")


@scenario.add_assumption("doctor", "The key passes the doctor's checks of Stripe.")
def check_doctor_passes(bill: Bill) -> None:
    bill.require_doctor_passes("stripe")
