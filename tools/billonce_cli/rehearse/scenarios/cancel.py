"""A bill that an operator voids."""

from billonce_cli.rehearse.bill import DECLINED_CARD, Bill, assert_that
from billonce_cli.rehearse.scenario import Scenario

scenario = Scenario("cancel")


@scenario.add_assumption("void", "Voiding a declined bill cancels its intent.")
def check_void_cancels_intent(bill: Bill) -> None:
    bill.save_card(DECLINED_CARD)
    bill.run(expect="declined")
    bill.run_bill_command("void", reason="Rehearsal")
    bill.require_intent("canceled")


@scenario.add_assumption("late-confirm", "A canceled intent cannot be confirmed.")
def check_late_confirm_rejected(bill: Bill) -> None:
    refused = bill.resend_expecting_error(bill.get_last_confirm())
    bill.require_payments(0)
    assert_that(refused.error.get("code") == "payment_intent_unexpected_state", str(refused))
