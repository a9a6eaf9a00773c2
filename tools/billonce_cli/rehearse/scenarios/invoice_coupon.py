"""A customer who has a coupon, which Stripe applies to every invoice unless told not to."""

import stripe

from billonce_cli.rehearse.bill import CURRENCY, GOOD_CARD, Bill, assert_that
from billonce_cli.rehearse.scenario import CheckSkippedError, Scenario

scenario = Scenario("invoice-coupon", makes_invoices=True)

# The last version in which a customer can be given a coupon.
_API_VERSION = "2025-02-24.acacia"


@scenario.add_assumption("no-discount", "The customer's coupon is left out of the invoice.")
def check_no_discount(bill: Bill) -> None:
    bill.use_invoices("invoice")
    _apply_coupon(bill)
    bill.save_card(GOOD_CARD)
    bill.run(expect="paid")
    assert_that(not bill.require_invoices("paid")["discounts"], "The invoice has a discount.")
    bill.require_payments(1)


def _apply_coupon(bill: Bill) -> None:
    call = bill.account.call
    half_price: stripe.params.CouponCreateParams = {"percent_off": 50, "duration": "forever"}
    coupon = call("POST", "/v1/coupons", half_price)["id"]
    try:
        call("POST", f"/v1/customers/{bill.customer}", {"coupon": coupon}, api_version=_API_VERSION)
    finally:
        # Deleting a coupon does not remove the customer's discount.
        call("DELETE", f"/v1/coupons/{coupon}")
    invoice_parameters: stripe.params.InvoiceCreateParams = {
        "customer": bill.customer,
        "currency": CURRENCY,
    }
    draft = call("POST", "/v1/invoices", invoice_parameters)
    call("DELETE", f"/v1/invoices/{draft['id']}")
    if not draft["discounts"]:
        raise CheckSkippedError("Even an ordinary invoice did not get the customer's coupon.")
