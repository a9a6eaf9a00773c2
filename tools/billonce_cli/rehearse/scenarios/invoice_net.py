"""An invoice on net terms, for a customer whose card would pay it."""

from datetime import timedelta

from billonce_cli.rehearse.bill import AMOUNT_CENTS, GOOD_CARD, Bill, assert_that
from billonce_cli.rehearse.scenario import Scenario

scenario = Scenario("invoice-net", makes_invoices=True)

_RESTATED_CENTS = AMOUNT_CENTS - 100


@scenario.add_assumption(
    "sent", "An invoice on net terms is sent, is due in time, and is not charged."
)
def check_invoice_sent(bill: Bill) -> None:
    bill.use_invoices("net30")
    bill.save_card(GOOD_CARD)
    bill.run(expect="invoiced")
    invoice = bill.require_invoices("open")
    days = round(timedelta(seconds=invoice["due_date"] - invoice["created"]) / timedelta(days=1))
    assert_that(days == 30, f"It is due after {days} days.")
    assert_that(not invoice["auto_advance"], "Sending it turned auto_advance on.")
    bill.require_payments(0)


@scenario.add_assumption(
    "open-found", "An open invoice that the ledger has lost is found in the list."
)
def check_open_invoice_recovered(bill: Bill) -> None:
    bill.rebuild_ledger()
    calls = bill.run(expect="invoiced")
    # An idempotent replay would mask the miss, then duplicate the invoice once the key expires.
    is_recreated = any(call.is_write and call.path == "/v1/invoices" for call in calls)
    assert_that(not is_recreated, "The list did not show it.")
    bill.require_invoices("open")


@scenario.add_assumption("reissue", "A restated bill's invoice is voided, and another is sent.")
def check_invoice_reissued(bill: Bill) -> None:
    bill.set_usage({"Usage": _RESTATED_CENTS})
    bill.run(expect="invoiced")
    invoice = bill.require_invoices("void", "open")
    assert_that(invoice["total"] == _RESTATED_CENTS, "The new invoice is not for the new amount.")
    bill.require_reconciled()
