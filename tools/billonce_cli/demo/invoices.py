"""The invoicing demo, which uses three customers and a separate sandbox."""

from contextlib import closing
from typing import NamedTuple

from psycopg2.extras import execute_values
from pydantic import SecretStr

from billonce.db import connect
from billonce.model.errors import BillonceError
from billonce.model.money import format_money
from billonce.model.results.base import Result
from billonce.model.results.reconcile import ReconcileResult
from billonce.model.results.story import CustomerStatus
from billonce_cli.demo.printer import DemoPrinter
from billonce_cli.demo.sandbox import DemoSandbox, open_demo_sandbox
from billonce_cli.output import create_table

_SETTINGS = {
    "BILLONCE_LINE_COLUMNS": "product",
    "BILLONCE_TERMS_COLUMN": "terms",
    "BILLONCE_AUTOMATIC_TAX": "true",
}
_CURRENCY, _COUNTRY, _VAT_PERCENT = "eur", "DE", 19


class _Customer(NamedTuple):
    id: str
    terms: str
    card: str
    # Product, quantity and amount.
    lines: list[tuple[str, int, int]]

    @property
    def stripe_id(self) -> str:
        return f"cus_{self.id.title().replace('-', '')}"

    @property
    def usage_cents(self) -> int:
        return sum(cents for _, _, cents in self.lines)

    @property
    def cents_with_vat(self) -> int:
        return self.usage_cents * (100 + _VAT_PERCENT) // 100


_PAYS_BY_CARD = _Customer(
    "alder-tools",
    "invoice",
    "ok",
    [("API calls", 1_240_000, 49_600), ("Storage (GB)", 850, 17_000), ("Seats", 12, 18_000)],
)
_PAYS_BY_TRANSFER = _Customer("basalt-rail", "net30", "ok", [("API calls", 53_000_000, 2_120_000)])
_MUST_AUTHENTICATE = _Customer(
    "cedar-games", "invoice", "authentication_required", [("Seats", 8, 12_000)]
)
_CUSTOMERS = (_PAYS_BY_CARD, _PAYS_BY_TRANSFER, _MUST_AUTHENTICATE)


class InvoicesOutcome(Result):
    ok: bool
    # Simulator state, keyed by Stripe customer id: invoice statuses and payment amounts.
    statuses: dict[str, list[str]]
    taken: dict[str, list[int]]


def run_invoice_demo(narrator: DemoPrinter, month: str) -> InvoicesOutcome:
    narrator.print_heading("Another company sends invoices: lines, tax, net terms and 3-D Secure")
    with open_demo_sandbox(_SETTINGS) as stage:
        _seed_sandbox(stage, month)
        _run_billing(stage, narrator, month)
        _show_itemised_invoice(stage, narrator)
        _show_net_terms(stage, narrator, month)
        _pay_hosted_invoice(stage, narrator, month)
        return _verify_invoices(stage, narrator, month)


def _seed_sandbox(stage: DemoSandbox, month: str) -> None:
    stage.stripe.set_tax({_COUNTRY: _VAT_PERCENT})
    for customer in _CUSTOMERS:
        stage.stripe.add_customer(customer.stripe_id, customer.card)
        stage.stripe.set_email(customer.stripe_id, f"billing@{customer.id}.example")
        stage.stripe.set_address(customer.stripe_id, _COUNTRY)
    rows = [
        (customer.id, customer.stripe_id, month, _CURRENCY, customer.terms, *line)
        for customer in _CUSTOMERS
        for line in customer.lines
    ]
    url = SecretStr(stage.database_url)
    with closing(connect(url)) as connection, connection.cursor() as cursor:
        cursor.execute(
            "CREATE TABLE usage_events_daily (customer_id text, stripe_customer_id text,"
            " billing_period text, currency text, terms text, product text, quantity bigint,"
            " amount_cents bigint)"
        )
        execute_values(cursor, "INSERT INTO usage_events_daily VALUES %s", rows)
    total = sum(customer.usage_cents for customer in _CUSTOMERS)
    stage.execute("approve", period=month, expected_totals={_CURRENCY: total})


def _run_billing(stage: DemoSandbox, narrator: DemoPrinter, month: str) -> None:
    narrator.print_command(f"run --period {month}")
    narrator.report_run(stage.run(month), "complete")


def _show_itemised_invoice(stage: DemoSandbox, narrator: DemoPrinter) -> None:
    [invoice] = stage.stripe.list_invoices(_PAYS_BY_CARD.stripe_id)
    table = create_table(
        f"Invoice {invoice.number} to {_PAYS_BY_CARD.id}", "Amount", right=("Amount",)
    )
    for line in invoice.lines:
        table.add_row(line.description, _format_euros(line.amount))
    table.add_row("VAT, by Stripe Tax", _format_euros(invoice.total - invoice.subtotal))
    table.add_row(f"Total, {invoice.status}", _format_euros(invoice.total), style="bold")
    narrator.print_table(table)
    narrator.console.print()


def _show_net_terms(stage: DemoSandbox, narrator: DemoPrinter, month: str) -> None:
    customer = _PAYS_BY_TRANSFER
    [record] = _get_customer_status(stage, customer, month).records
    narrator.print_text(
        f"{customer.id} is on {record.terms}. Its invoice for"
        f" {_format_euros((record.amount_cents or 0) + record.tax_cents)}"
        " was emailed, and is due on"
        f" {(record.invoice_due_at or '')[:10]}. The card that it has on file is never charged."
    )


def _pay_hosted_invoice(stage: DemoSandbox, narrator: DemoPrinter, month: str) -> None:
    customer = _MUST_AUTHENTICATE
    narrator.print_text(f"The card of {customer.id} needs 3-D Secure, so its invoice stays open.")
    narrator.print_command(f"status --period {month} --customer {customer.id}")
    [record] = _get_customer_status(stage, customer, month).records
    if record.invoice_url is None:
        raise BillonceError(f"The demo failed: {customer.id} has no invoice to pay.")
    narrator.print_text(f"{record.state}: {record.reason}. It can be paid at {record.invoice_url}")
    stage.stripe.pay_hosted(record.invoice_url)
    narrator.print_text("The customer opens the link, authenticates and pays.")
    _run_billing(stage, narrator, month)


def _verify_invoices(stage: DemoSandbox, narrator: DemoPrinter, month: str) -> InvoicesOutcome:
    statuses, taken, failures = {}, {}, []
    for customer in _CUSTOMERS:
        stripe_id = customer.stripe_id
        invoices = stage.stripe.list_invoices(stripe_id)
        statuses[stripe_id] = [invoice.status for invoice in invoices]
        taken[stripe_id] = [p.amount for p in stage.stripe.payments() if p.customer == stripe_id]
        owed = [customer.cents_with_vat]
        expected = (["open"], []) if customer is _PAYS_BY_TRANSFER else (["paid"], owed)
        totals = [invoice.total for invoice in invoices]
        if totals != owed or (statuses[stripe_id], taken[stripe_id]) != expected:
            failures.append(f"{customer.id} was not invoiced and charged as it should be.")
    reconciliation = ReconcileResult.read(stage.execute("reconcile", period=month))
    if not reconciliation.is_clean:
        failures.append(reconciliation.summary)
    for failure in failures:
        narrator.print_text(failure, "bold red")
    if not failures:
        narrator.print_text(
            "One invoice each, for the usage plus VAT. The month reconciles.", "green"
        )
    return InvoicesOutcome(ok=not failures, statuses=statuses, taken=taken)


def _get_customer_status(stage: DemoSandbox, customer: _Customer, month: str) -> CustomerStatus:
    return CustomerStatus.read(stage.execute("status", period=month, customer=customer.id))


def _format_euros(cents: int) -> str:
    return format_money(cents, _CURRENCY)
