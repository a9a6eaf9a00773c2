"""A bill's terms: how the customer is asked to pay it."""

import re

# A bare PaymentIntent, paid from the saved method.
CHARGE = "charge"
# An invoice, paid from the saved method.
INVOICE = "invoice"
# Owed, and never sent to Stripe.
EXTERNAL = "external"
# An invoice that is emailed, is due after so many days, and is never charged.
NET_PATTERN = "net(0|[1-9][0-9]{0,2})"
# Python and Postgres read this alike.
TERMS_PATTERN = f"^({CHARGE}|{INVOICE}|{EXTERNAL}|{NET_PATTERN})$"
TERMS_ADVICE = "charge, invoice, external, or net and a number of days, such as net30"


def normalize_terms(word: str) -> str:
    return "".join(word.lower().split())


def parse_net_days(terms: str) -> int | None:
    """`None` unless they are net terms."""
    match = re.fullmatch(NET_PATTERN, terms)
    return int(match[1]) if match else None


def is_net(terms: str) -> bool:
    return parse_net_days(terms) is not None


def needs_invoice(terms: str) -> bool:
    return terms == INVOICE or is_net(terms)
