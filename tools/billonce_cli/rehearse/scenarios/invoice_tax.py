"""Stripe Tax, if the account has set it up."""

from billonce_cli.rehearse.account import Json, StripeRefused
from billonce_cli.rehearse.bill import AMOUNT_CENTS, GOOD_CARD, Bill, assert_that
from billonce_cli.rehearse.scenario import CheckSkippedError, Scenario

scenario = Scenario("invoice-tax", makes_invoices=True)

# Stripe Tax needs more than the country for these.
_NEED_POSTAL_CODE = ("US", "CA")


@scenario.add_assumption("no-address", "A customer with no address is held, and gets no invoice.")
def check_missing_address_held(bill: Bill) -> None:
    _find_taxable_address(bill)
    bill.use_invoices("invoice", taxed=True)
    bill.save_card(GOOD_CARD)
    bill.run(expect="held", reason="cannot_tax", ending="incomplete")
    bill.require_invoices()


@scenario.add_assumption("taxed", "With an address, tax is added on top of the bill, and is paid.")
def check_tax_collected(bill: Bill) -> None:
    address = _find_taxable_address(bill)
    bill.account.call("POST", f"/v1/customers/{bill.customer}", {"address": address})
    bill.set_usage({"API": AMOUNT_CENTS + 100, "Credit": -100})
    bill.run(expect="paid")
    invoice = bill.require_invoices("paid")
    status = invoice["automatic_tax"]["status"]
    assert_that(status == "complete", f"The invoice's tax is {status or 'off'}.")
    tax_cents = sum(tax["amount"] for tax in invoice["total_taxes"] or ())
    bill.require_payments(1, AMOUNT_CENTS + tax_cents)
    assert_that(bill.get_record().tax_cents == tax_cents, "The ledger has another amount of tax.")
    bill.require_reconciled()
    if not tax_cents:
        raise CheckSkippedError(
            f"The invoice was paid, but Stripe found no tax in {address['country']}."
        )


@scenario.add_assumption("tax-reads", "The key passes the doctor's checks of Stripe Tax.")
def check_tax_read_access(bill: Bill) -> None:
    _find_taxable_address(bill)
    bill.require_doctor_passes("stripe tax")


def _find_taxable_address(bill: Bill) -> Json:
    """Return an address in a country with a tax registration, or else the head office address."""
    try:
        settings = bill.account.call("GET", "/v1/tax/settings")
        if settings["status"] != "active":
            raise CheckSkippedError("Stripe Tax is not active on this account.")
        registrations = bill.account.call("GET", "/v1/tax/registrations", {"status": "active"})
    except StripeRefused as error:
        if error.status != 403:
            raise
        raise CheckSkippedError("The set-up key cannot read the account's tax settings.") from None
    if not registrations["data"]:
        raise CheckSkippedError("The account has no tax registration.")
    for registration in registrations["data"]:
        if registration["country"] not in _NEED_POSTAL_CODE:
            return {"country": registration["country"]}
    return {name: value for name, value in settings["head_office"]["address"].items() if value}
