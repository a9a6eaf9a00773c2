"""Helpers that set up invoiced customers and inspect the Stripe simulator's state."""

from collections import Counter

from tests.environment import PERIOD


def use_lines_and_terms(environment):
    environment.execute_sql(
        "ALTER TABLE usage_events_daily ADD product text, ADD quantity text, ADD terms text"
    )
    environment.env |= {"BILLONCE_LINE_COLUMNS": "product", "BILLONCE_TERMS_COLUMN": "terms"}
    return environment


def add_bill(environment, name, lines, terms="invoice", method="ok", period=PERIOD):
    """`lines` maps products to amounts, or is one amount. Returns the customer's method."""
    for product, cents in (lines if isinstance(lines, dict) else {"API": lines}).items():
        environment.execute_sql(
            "INSERT INTO usage_events_daily (customer_id, stripe_customer_id, billing_period,"
            " amount_cents, product, terms) VALUES (%s, %s, %s, %s, %s, %s)",
            *(name, f"cus_{name}", period, cents, product, terms),
        )
    if period != PERIOD:
        return None
    method_id = environment.stripe.add_customer(f"cus_{name}", method)
    environment.stripe.set_email(f"cus_{name}", f"{name}@example.com")
    return method_id


def approve_usage(environment, period=PERIOD):
    [(total,)] = environment.execute_sql(
        "SELECT sum(amount_cents) FROM usage_events_daily WHERE billing_period = %s", period
    )
    environment.approve_budget(int(total), period)


def approve_and_run(environment, period=PERIOD):
    approve_usage(environment, period)
    return environment.run_billing(period)


def set_terms(environment, name, terms):
    environment.execute_sql(
        "UPDATE usage_events_daily SET terms = %s WHERE customer_id = %s", terms, name
    )


def list_issued_invoices(environment, name, period=PERIOD):
    """The customer's invoices that are, or were, payable and are not void."""
    return [
        invoice
        for invoice in environment.stripe.list_invoices(f"cus_{name}")
        if invoice.status not in ("draft", "void") and invoice.metadata["billonce_period"] == period
    ]


def get_line_amounts(invoice):
    return {line.description: line.amount for line in invoice.lines}


def count_collections(environment):
    """Count the paid or payable invoices and standalone intents, by customer and period."""
    invoices = [
        each for each in environment.stripe.list_invoices() if each.status not in ("draft", "void")
    ]
    intents = [each for each in environment.stripe.list_intents() if each.status != "canceled"]
    return Counter(
        (each.metadata["billonce_customer_id"], each.metadata["billonce_period"])
        for each in [*invoices, *intents]
        if "billonce_period" in each.metadata
    )


def watch_duplicate_collections(environment):
    """Return a list to which each bill with two collections is added, after every request."""
    duplicated_bills = []

    def record_duplicates(request):
        duplicated_bills.extend(
            bill for bill, count in count_collections(environment).items() if count > 1
        )

    environment.stripe.after_request = record_duplicates
    return duplicated_bills


def read_bill_balance(environment, name, period=PERIOD):
    """Return the bill's owed, paid, written-off and open amounts from the ledger."""
    [row] = environment.execute_sql(
        "SELECT total_cents - credited_cents, paid_cents, written_off_cents, open_cents"
        " FROM billonce.balances WHERE period = %s AND customer_id = %s",
        *(period, name),
    )
    return tuple(row)


def list_differences(environment, period=PERIOD):
    result = environment.run_command("reconcile", period=period)
    return [(each["kind"], each["customer_id"]) for each in result["differences"]]
