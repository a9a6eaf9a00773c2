"""An invoice with many lines, paid from the saved card."""

from billonce.services.stripe.invoice_calls import LINES_PER_CALL
from billonce_cli.rehearse.bill import AMOUNT_CENTS, GOOD_CARD, Bill, assert_that
from billonce_cli.rehearse.scenario import Scenario

scenario = Scenario("invoice-paid", makes_invoices=True)

# Enough lines for one full batch of `LINES_PER_CALL` and a partial second batch.
_LINES = {f"Item {number}": 10 for number in range(LINES_PER_CALL)} | {"Credit": -100}
_LINES["API"] = AMOUNT_CENTS - sum(_LINES.values())


@scenario.add_assumption("itemised", "An invoice shows each line once, and the saved card pays it.")
def check_invoice_lines(bill: Bill) -> None:
    bill.use_invoices("invoice")
    bill.set_usage(_LINES)
    bill.save_card(GOOD_CARD)
    bill.run(expect="paid")
    invoice = bill.require_invoices("paid")
    bill.require_payments(1)
    lines = bill.account.call("GET", f"/v1/invoices/{invoice['id']}/lines", {"limit": 100})["data"]
    actual = sorted((line["description"], line["amount"]) for line in lines)
    expected = sorted((f"{name} ({bill.period})", cents) for name, cents in _LINES.items())
    assert_that(
        actual == expected, f"Its {len(actual)} lines are not the {len(expected)} that were sent."
    )


@scenario.add_assumption(
    "its-payment", "A paid invoice names the intent and the charge that paid it."
)
def check_payment_ids(bill: Bill) -> None:
    record, intent = bill.get_record(), bill.fetch_intent()
    recorded_ids = (record.intent_id, record.charge_id)
    assert_that(
        recorded_ids == (intent["id"], intent["latest_charge"]), f"The ledger has {recorded_ids}."
    )


@scenario.add_assumption("second-pay", "A paid invoice cannot be paid again, even with a new key.")
def check_second_pay_rejected(bill: Bill) -> None:
    refused = bill.resend_expecting_error(bill.get_last_call("/pay"))
    bill.require_payments(1)
    assert_that(refused.status == 400, str(refused))


@scenario.add_assumption("invoice-reads", "The key can reconcile invoices, and passes the doctor.")
def check_invoice_read_access(bill: Bill) -> None:
    bill.require_reconciled()
    bill.require_doctor_passes("stripe invoices")


@scenario.add_assumption(
    "paid-found", "A paid invoice that the ledger has lost is found in the list."
)
def check_paid_invoice_recovered(bill: Bill) -> None:
    bill.rebuild_ledger()
    calls = bill.run(expect="paid")
    assert_that(not any(call.is_write for call in calls), "The list did not show it.")
    bill.require_payments(1)
