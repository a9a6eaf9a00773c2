"""An invoice that two cards do not pay, and a third does."""

from billonce_cli.rehearse.bill import (
    AUTHENTICATION_CARD,
    DECLINED_CARD,
    GOOD_CARD,
    Bill,
    assert_that,
)
from billonce_cli.rehearse.scenario import Scenario

scenario = Scenario("invoice-decline", makes_invoices=True)


@scenario.add_assumption(
    "stays-payable", "A declined invoice stays open, and has a page to pay it on."
)
def check_payable_after_decline(bill: Bill) -> None:
    bill.use_invoices("invoice")
    bill.save_card(DECLINED_CARD)
    bill.run(expect="declined")
    _require_payable(bill)


@scenario.add_assumption("needs-customer", "So does one whose card needs authentication.")
def check_payable_after_authentication_error(bill: Bill) -> None:
    bill.save_card(AUTHENTICATION_CARD)
    bill.run_bill_command("retry")
    bill.run(expect="failed", reason="authentication_required")
    _require_payable(bill)


@scenario.add_assumption("same-invoice", "The customer's next card pays that same invoice.")
def check_retry_pays_same_invoice(bill: Bill) -> None:
    bill.save_card(GOOD_CARD)
    bill.run_bill_command("retry", again=True)
    bill.run(expect="paid")
    bill.require_invoices("paid")
    bill.require_payments(1)


def _require_payable(bill: Bill) -> None:
    invoice = bill.require_invoices("open")
    assert_that(not invoice["next_payment_attempt"], "Stripe means to try it again by itself.")
    bill.require_payments(0)
    record = bill.get_record()
    assert_that(record.invoice_url, record.invoice_url_error or "The invoice has no hosted page.")
