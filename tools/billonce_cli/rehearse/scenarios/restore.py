"""The database is restored to a time before the payment."""

from billonce_cli.rehearse.bill import GOOD_CARD, Bill, assert_that
from billonce_cli.rehearse.scenario import Scenario

scenario = Scenario("restore")


@scenario.add_assumption(
    "catch-up", "A payment that the ledger has lost is found in Stripe's lists."
)
def check_payment_recovered(bill: Bill) -> None:
    bill.save_card(GOOD_CARD)
    bill.run(expect="paid")
    bill.rebuild_ledger()
    calls = bill.run(expect="paid")
    bill.require_payments(1)
    # An idempotent replay would mask the miss, then charge again once the key expires.
    resent = any(call.is_create or call.is_confirm for call in calls)
    assert_that(not resent, "The lists did not show it, and the payment was sent again.")
