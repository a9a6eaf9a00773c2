"""Invoices whose collection depends on what else the Stripe account has or lacks."""

from billonce.model.result import Cause
from billonce_sandbox.stripe import payments
from tests.books import sweep_for_notices
from tests.invoicing import add_bill, approve_and_run, list_issued_invoices


def test_an_inactive_account_halts_with_a_remedy_and_emails_after_activation(environment):
    for name in "ab":
        add_bill(environment, name, 4900, "net30")
    environment.stripe.set_activated(False)
    result = approve_and_run(environment)
    assert result.cause is Cause.STRIPE_REFUSED
    assert "Activate the Stripe account" in str(result.reason)
    environment.stripe.set_activated(True)
    environment.run_billing()
    assert [
        each.times_sent for name in "ab" for each in list_issued_invoices(environment, name)
    ] == [
        1,
        1,
    ]


def test_an_invoice_is_not_charged_while_another_payment_is_processing(environment):
    add_bill(environment, "a", 4900, "invoice", "insufficient_funds")
    approve_and_run(environment)
    environment.stripe.debit_days = 30
    debit_method = environment.stripe.set_method("cus_a", "bank_debit")
    with environment.stripe._lock_account() as account:
        parameters = {"amount": 4900, "currency": "usd", "customer": "cus_a"}
        intent = payments.create_intent(account, parameters)
        payments.confirm_intent(
            account, intent, {"payment_method": debit_method, "off_session": True}
        )
    assert intent.status == "processing"
    environment.stripe.attach_pending_intent(
        list_issued_invoices(environment, "a")[0].id, intent.id
    )
    environment.stripe.set_method("cus_a")
    sweep_for_notices(environment, days=4)
    assert (environment.read_record("a").state, len(environment.list_requests("invoice.pay"))) == (
        "processing",
        1,
    )
