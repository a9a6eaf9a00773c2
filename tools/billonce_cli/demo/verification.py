"""Compare expected bills with the simulator's payments, without reading the ledger."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from billonce.model.money import format_money
from billonce.model.results.base import Result
from billonce_cli.demo.printer import DemoPrinter
from billonce_cli.demo.sample_data import Customer
from billonce_cli.output import create_table
from billonce_sandbox.stripe import Charge
from billonce_sandbox.stripe.rules import MINIMUMS


class Bill(NamedTuple):
    period: str
    currency: str
    stripe_customer_id: str
    amount_cents: int


class MismatchedBill(Result):
    period: str
    currency: str
    stripe_customer_id: str
    amount_cents: int


class MonthTotal(Result):
    period: str
    currency: str
    owed: int
    declined: int
    taken: int


class Comparison(Result):
    ok: bool
    payments: int
    missed: list[MismatchedBill]
    not_owed: list[MismatchedBill]
    totals: list[MonthTotal]


def compute_expected_bills(
    customers: Sequence[Customer], months: Sequence[str]
) -> tuple[list[Bill], list[Bill]]:
    """Return the bills expected to be paid, and those expected to be declined."""
    payable: list[Bill] = []
    declined: list[Bill] = []
    for customer in customers:
        due = 0
        for index, month in enumerate(months):
            due += customer.usage_cents[index]
            if due >= MINIMUMS[customer.currency]:
                declines = customer.card_declines_in_second_month and index == 1
                bill = Bill(month, customer.currency, customer.stripe_id, due)
                (declined if declines else payable).append(bill)
                due = 0
    return payable, declined


def list_paid_bills(payments: Iterable[Charge]) -> list[Bill]:
    return [
        Bill(
            (payment.description or "")[-7:],
            payment.currency,
            payment.customer or "",
            payment.amount,
        )
        for payment in payments
    ]


def compare_bills(
    payable: Sequence[Bill], declined: Sequence[Bill], paid: Sequence[Bill]
) -> Comparison:
    """Compare individual bills, since two errors could cancel out in a total."""
    missed = Counter(payable) - Counter(paid)
    not_owed = Counter(paid) - Counter(payable)

    def sum_cents(bills: Iterable[Bill], group: tuple[str, str]) -> int:
        return sum(bill.amount_cents for bill in bills if bill[:2] == group)

    return Comparison(
        ok=not missed and not not_owed,
        payments=len(paid),
        missed=[MismatchedBill(**bill._asdict()) for bill in missed.elements()],
        not_owed=[MismatchedBill(**bill._asdict()) for bill in not_owed.elements()],
        totals=[
            MonthTotal(
                period=group[0],
                currency=group[1],
                owed=sum_cents([*payable, *declined], group),
                declined=sum_cents(declined, group),
                taken=sum_cents(paid, group),
            )
            for group in sorted({bill[:2] for bill in (*payable, *declined, *paid)})
        ],
    )


def show_comparison(narrator: DemoPrinter, comparison: Comparison) -> None:
    numeric_columns = ("Owed", "Card declined", "Stripe took", "Difference")
    table = create_table("Month", *numeric_columns, right=numeric_columns)
    for row in comparison.totals:
        difference = row.taken + row.declined - row.owed
        amounts = (row.owed, row.declined, row.taken, difference)
        table.add_row(row.period, *(format_money(cents, row.currency) for cents in amounts))
    narrator.print_table(table)
    narrator.console.print()
    for bills, label in (
        (comparison.missed, "Missed:"),
        (comparison.not_owed, "Taken, but not owed:"),
    ):
        for bill in bills:
            amount = format_money(bill.amount_cents, bill.currency)
            line = f"{amount} from {bill.stripe_customer_id} for {bill.period}"
            narrator.print_text(f"{label} {line}", "bold red")
    if comparison.ok:
        count = comparison.payments
        line = f"{count:,} payments, each for the right amount. None twice, and none missed."
        narrator.print_text(line, "bold green")
