"""Synthetic customers and their usage for two periods."""

import random
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import product

from psycopg2.extras import execute_values
from pydantic import SecretStr

from billonce.db import connect
from billonce_sandbox.stripe import StripeSimulator

_FIRST_WORDS = (
    "amber birch cobalt delta ember fjord granite harbor indigo juniper"
    " kestrel lumen meadow nimbus onyx pine quartz river slate tundra"
)
_SECOND_WORDS = "analytics bio cloud energy foods freight labs media robotics works"


@dataclass(frozen=True)
class Customer:
    id: str
    stripe_id: str
    currency: str
    # The correct usage for each of the two periods.
    usage_cents: tuple[int, int]
    # A join on plan history returns the row twice, with a different tier.
    fanned_out: bool = False
    # A second row for the second month, with another amount.
    wrong_cents: int | None = None
    card_declines_in_second_month: bool = False


def generate_customers() -> list[Customer]:
    """Generate a deterministic list of customers."""
    rng = random.Random(1)
    names = ["-".join(words) for words in product(_FIRST_WORDS.split(), _SECOND_WORDS.split())]
    customers = []
    for index, name in enumerate(names):
        first = 500 + int(rng.lognormvariate(9, 0.9))
        usage = (first, first * rng.randint(85, 122) // 100)
        # Special cases: below Stripe's minimum charge, a churned customer, and a new one.
        usage = {17: (35, 140), 64: (first, 0), 131: (0, first)}.get(index, usage)
        customers.append(
            Customer(
                id=name,
                stripe_id=f"cus_{name.title().replace('-', '')}",
                currency={3: "eur", 8: "eur", 13: "jpy"}.get(index % 20, "usd"),
                usage_cents=usage,
                fanned_out=index % 5 == 0,
                wrong_cents=usage[1] + 1000 if index == 76 else None,
                card_declines_in_second_month=index in (42, 159),
            )
        )
    return customers


def register_customers(customers: Sequence[Customer], stripe: StripeSimulator) -> dict[str, str]:
    """Create each customer in `stripe` with a card. Return card ids keyed by customer id."""
    return {customer.id: stripe.add_customer(customer.stripe_id) for customer in customers}


def load_usage(customers: Sequence[Customer], months: Sequence[str], database_url: str) -> None:
    rows = []
    for customer, (index, month) in product(customers, enumerate(months)):
        cents = customer.usage_cents[index]
        amounts = {"standard": cents} if cents else {}
        if customer.fanned_out and index == 0:
            amounts["legacy"] = cents
        if customer.wrong_cents and index == 1:
            amounts["legacy"] = customer.wrong_cents
        rows += [
            (customer.id, customer.stripe_id, month, amount, customer.currency, tier)
            for tier, amount in amounts.items()
        ]
    with closing(connect(SecretStr(database_url))) as connection, connection.cursor() as cursor:
        cursor.execute(
            "CREATE TABLE usage_events_daily (customer_id text, stripe_customer_id text,"
            " billing_period text, amount_cents bigint, currency text, tier text)"
        )
        execute_values(cursor, "INSERT INTO usage_events_daily VALUES %s", rows)
