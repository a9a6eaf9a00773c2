"""A decline that may be tried again."""

from billonce_cli.rehearse.bill import DECLINED_CARD, GOOD_CARD, Bill, assert_that
from billonce_cli.rehearse.scenario import Scenario

scenario = Scenario("soft-decline")


@scenario.add_assumption(
    "decline", "A declined card takes nothing, and leaves the intent open to retry."
)
def check_soft_decline(bill: Bill) -> None:
    bill.save_card(DECLINED_CARD)
    bill.run(expect="declined")
    bill.require_intent("requires_payment_method")
    bill.require_payments(0)
    assert_that(bill.get_record().retry_at, "No retry was set.")


@scenario.add_assumption("new-card", "The customer's next card pays that same intent.")
def check_retry_with_new_card(bill: Bill) -> None:
    bill.save_card(GOOD_CARD)
    bill.run_bill_command("retry")
    bill.run(expect="paid")
    bill.require_intent("succeeded")
    bill.require_payments(1)
