"""Invoices with `--stack`, through real boto3 and the real handlers."""

import pytest

from billonce.model.results.runs import RunSummary
from billonce_cli.output import create_console
from billonce_cli.run_view import show_run
from tests.operations.test_stack_client import moto_url, stack  # noqa: F401

SETTINGS = {
    "BILLONCE_TERMS_COLUMN": "terms",
    "BILLONCE_LINE_COLUMNS": "product",
    "BILLONCE_COLLECTION": "invoice",
    "BILLONCE_FALLBACK": "net7",
    "BILLONCE_AUTOMATIC_TAX": "true",
}


@pytest.fixture
def invoicing(stack, monkeypatch):  # noqa: F811
    """Of ten customers, one is on net terms, one is external and one has no card."""
    stack.site.run_sql("""
        ALTER TABLE analytics.usage ADD terms text, ADD product text DEFAULT 'API';
        UPDATE analytics.usage
        SET terms = CASE customer_id WHEN 'c1' THEN 'net30' WHEN 'c2' THEN 'external' END
    """)
    stripe = stack.site.stripe
    stripe.set_tax({"DE": 19})
    for number in range(1, 11):
        stripe.add_customer(f"cus_{number}", None if number == 3 else "ok")
        stripe.set_email(f"cus_{number}", f"c{number}@example.com")
        stripe.set_address(f"cus_{number}", "DE")
    for name, value in SETTINGS.items():
        monkeypatch.setenv(name, value)
    return stack


def test_a_month_is_planned_invoiced_and_reconciled(invoicing, capsys):
    execute, stripe = invoicing.backend.execute, invoicing.site.stripe
    plan = execute("plan", {"period": "2026-11"})
    assert {row["terms"]: row["bills"] for row in plan["by_terms"]} == {
        "invoice": 8, "net30": 1, "external": 1,
    }  # fmt: skip

    result = invoicing.run()

    assert result["status"] == "complete"
    assert result["counts"] == {"paid": 7, "invoiced": 2, "external": 1}
    assert [payment.amount for payment in stripe.payments()] == [1190] * 7
    show_run(create_console(), RunSummary.read(result))
    shown = " ".join(capsys.readouterr().out.split())
    assert "Customers: 7 paid, 2 invoiced, 1 external." in shown
    assert "not yet paid, before tax: $20.00. Owed outside Stripe" in shown

    [record] = execute("status", {"period": "2026-11", "customer": "c3"})["records"]
    stripe.pay_hosted(record["invoice_url"])
    assert invoicing.run()["counts"]["paid"] == 8
    assert execute("reconcile", {"period": "2026-11"})["is_clean"]
    assert "invoice.stripe.invalid" not in shown + capsys.readouterr().out


def test_the_functions_own_database_roles_are_enough(invoicing, monkeypatch):
    site = invoicing.site
    with site.create_app(database_url=site.get_role_url("proxy")) as proxy_host:
        monkeypatch.setenv("BILLONCE_PROXY_URL", proxy_host.stripe.proxy_url)
        monkeypatch.setenv("DATABASE_URL", site.get_role_url("billing"))
        monkeypatch.setenv("BILLONCE_VAULT_DATABASE_URL", site.get_role_url("minting"))
        result = invoicing.invoke_billing({"period": "2026-11"})
    assert result["counts"] == {"paid": 7, "invoiced": 2, "external": 1}
