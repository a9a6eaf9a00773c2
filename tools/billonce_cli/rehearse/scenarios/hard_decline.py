"""A decline that is final.

Stripe's lost and stolen test cards cannot be attached to a customer. The card that always needs
authentication can, and with nobody present that is a hard decline too.
"""

from billonce_cli.rehearse.bill import AUTHENTICATION_CARD, Bill, assert_that
from billonce_cli.rehearse.scenario import Scenario

scenario = Scenario("hard-decline")


@scenario.add_assumption("authentication", "A card that needs authentication is declined at once.")
def check_authentication_decline(bill: Bill) -> None:
    bill.save_card(AUTHENTICATION_CARD)
    bill.run(expect="failed", reason="authentication_required")
    confirm = bill.get_last_confirm()
    status = confirm.reply.get("status")
    assert_that(
        confirm.status == 402, f"The confirm got {confirm.status}, with the intent {status}."
    )
    bill.require_payments(0)


@scenario.add_assumption("no-retry", "A hard decline ends with the intent canceled, and no retry.")
def check_no_retry(bill: Bill) -> None:
    # With a reason, this would overrule the decline.
    bill.run_bill_command("retry")
    calls = bill.run(expect="failed")
    assert_that(not any(call.is_confirm for call in calls), "The card was tried again.")
    bill.require_intent("canceled")
