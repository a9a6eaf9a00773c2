"""What a close says is open or written off, when Stripe shows more than the bill."""

import pytest

from billonce.model.errors import Refused
from billonce_sandbox.stripe.invoices import closing
from tests.billing.after_payment.bills import create_billed_customers, credit_note
from tests.invoicing import add_bill, approve_and_run, list_issued_invoices


def test_close_says_what_is_open_after_a_credit_note(environment):
    create_billed_customers(environment, "net30")
    credit_note(environment)
    assert (
        "Still open: 1 invoiced or external bill ($75.00)"
        in environment.run_action("close")["message"]
    )


def test_close_does_not_call_a_bill_written_off_that_was_paid_meanwhile(environment):
    add_bill(environment, "c", 7000, "charge", "insufficient_funds")
    create_billed_customers(environment, "invoice", "insufficient_funds")
    [invoice] = list_issued_invoices(environment, "a")

    def pay_first(request):
        if request.operation == "invoice.void":
            environment.stripe.before_request = None
            environment.stripe.pay_hosted(invoice.id)

    environment.stripe.before_request = pay_first
    written_off = environment.run_action("close", write_off=True)["written_off"]
    assert written_off == {"count": 1, "totals": {"usd": 7000}}
    assert [environment.read_record(name).state for name in ("a", "c")] == ["paid", "void"]


def test_close_writes_off_nothing_while_an_invoice_is_paid_in_part(environment):
    add_bill(environment, "a", 7000, "charge", "insufficient_funds")
    add_bill(environment, "b", 10_000, "invoice", "insufficient_funds")
    approve_and_run(environment)
    with environment.stripe._lock_invoice(list_issued_invoices(environment, "b")[0].id) as (
        account,
        invoice,
    ):
        closing.apply_external_payment(account, invoice, account.generate_id("pr"), 4000)
    with pytest.raises(Refused, match="paid in part"):
        environment.run_action("close", write_off=True)
    assert [environment.read_record(name).state for name in "ab"] == ["declined", "declined"]
