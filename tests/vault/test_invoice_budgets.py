"""What last month's invoices add to a derived budget."""

import pytest

from billonce.model.period import Period
from billonce.model.tags import Tags
from tests.vault.test_books import list_everything
from tests.vault.test_invoices import create_draft, issue_invoice, pay_invoice


@pytest.fixture
def october(rig):
    rig.set_limit(100_000, "2026-10")
    return rig.create_caller("2026-10")


def get_expected_cents(rig):
    return rig.budgets.get_budgets(Period(2026, 11))["usd"].expected_cents


def test_each_customers_finalized_invoice_counts_before_tax_and_no_draft_does(rig, october):
    def build_metadata_params(customer_id):
        return {"metadata": Tags(customer_id, "2026-10", "billing").as_metadata()}

    rig.stripe.set_tax({"DE": 19})
    rig.stripe.set_address("cus_ok", "DE")
    issue_invoice(october, 3000, **build_metadata_params("open"))
    pay_invoice(
        october,
        issue_invoice(
            october, 2000, automatic_tax={"enabled": True}, **build_metadata_params("paid")
        ),
    )
    create_draft(october, 500, **build_metadata_params("draft"))
    october.v1.invoices.delete(create_draft(october, 70, **build_metadata_params("deleted")))
    list_everything(october)
    assert get_expected_cents(rig) == 5000


def test_an_intent_and_the_invoice_that_replaces_it_count_once(rig, october):
    intent = october.create(3000, customer="cus_insufficient_funds")
    assert rig.expect_error(october.confirm, intent)[1] == "card_declined"
    october.v1.payment_intents.cancel(intent.id)
    invoice_id = issue_invoice(october, 3100)
    assert get_expected_cents(rig) == 3100
    rig.stripe.pay_hosted(invoice_id)
    list_everything(october)
    assert october.v1.invoices.retrieve(invoice_id).status == "paid"
    assert get_expected_cents(rig) == 3100


@pytest.mark.parametrize("reissued", [2000, 4000])
def test_an_invoice_that_was_voided_and_reissued_counts_once(rig, october, reissued):
    october.v1.invoices.void_invoice(issue_invoice(october, 3000))
    # Like a declined intent that was canceled, it was billed until another takes its place.
    assert get_expected_cents(rig) == 3000
    issue_invoice(october, reissued)
    october.v1.invoices.list()
    assert get_expected_cents(rig) == reissued
