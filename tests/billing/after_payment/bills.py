"""The bills that these tests start from, and the next month's."""

from tests.books import sweep_for_notices
from tests.invoicing import add_bill, approve_and_run, list_issued_invoices

DECEMBER = "2026-12"


def create_billed_customers(environment, terms, method="ok"):
    add_bill(environment, "a", 10_000, terms, method)
    add_bill(environment, "b", 10_000, "charge")
    approve_and_run(environment)


def bill_december_usage(environment, cents=10_000):
    environment.clock.advance(days=31)
    add_bill(environment, "a", cents, "charge", period=DECEMBER)
    add_bill(environment, "b", 10_000, "charge", period=DECEMBER)
    approve_and_run(environment, DECEMBER)
    return environment.read_record("a", DECEMBER).amount_cents


def credit_note(environment, cents=2500):
    environment.stripe.credit_invoice(list_issued_invoices(environment, "a")[0].id, cents)
    sweep_for_notices(environment)
