"""The usage names a customer whom Stripe no longer has."""

from billonce_cli.rehearse.bill import Bill
from billonce_cli.rehearse.scenario import Scenario

scenario = Scenario("deleted-customer")


@scenario.add_assumption(
    "missing", "A deleted customer fails their own bill, and does not halt the run."
)
def check_missing_customer(bill: Bill) -> None:
    bill.account.remove_customer(bill.customer)
    bill.run(expect="failed", reason="customer_missing")
