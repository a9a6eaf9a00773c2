"""A run that stops just before it finalizes an invoice."""

from billonce_cli.rehearse.bill import GOOD_CARD, Bill, assert_that
from billonce_cli.rehearse.scenario import Scenario

scenario = Scenario("invoice-draft", makes_invoices=True)


@scenario.add_assumption("inert", "A draft has no page, and Stripe does not mean to finalize it.")
def check_draft_not_finalized(bill: Bill) -> None:
    bill.use_invoices("invoice")
    bill.save_card(GOOD_CARD)
    bill.relay.refuses = "/finalize"
    bill.run(expect="prepared", ending="halted")
    draft = bill.require_invoices("draft")
    assert_that(not draft["hosted_invoice_url"], "The draft has a hosted page.")
    is_scheduled = draft["auto_advance"] or draft.get("automatically_finalizes_at")
    assert_that(not is_scheduled, "Stripe will finalize it.")


@scenario.add_assumption(
    "remade", "The next run deletes the draft, and its lines reach no other invoice."
)
def check_draft_recreated(bill: Bill) -> None:
    draft = bill.get_record().invoice_id
    bill.relay.refuses = None
    bill.run(expect="paid")
    assert_that(bill.require_invoices("paid")["id"] != draft, "The draft itself was paid.")
    bill.require_payments(1)
