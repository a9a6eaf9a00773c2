"""The message for each hold reason. The rules are in `ledger/queries/proposal/holds.sql`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from billonce.model.formatting import format_optional_money
from billonce.model.lines import format_line_name, suggest_line_columns
from billonce.model.record import Hold
from billonce.model.terms import TERMS_ADVICE

# Besides a hold: why `adjust --from-drift` leaves a customer to a person.
DRIFT_OBSTACLES = {
    "other_currency": "It was billed or adjusted in another currency than the usage table has now.",
    "other_id": "The usage of its Stripe customer may have moved to another id.",
    "never_paid": "It was never paid, so there is nothing to credit.",
    "voided_without_amount": "It was voided with no valid amount, so what it settled is not known.",
    "accepted": "Its drift was accepted before. Use `adjust --customer` for more.",
    "repaid": "Its payment has a refund or a dispute, or its invoice a credit note, so a credit"
    " could repay it twice.",
    "by_hand": "It was already adjusted by hand for this month, perhaps for the same change.",
    "rows_missing": "Another customer's paid usage has left the usage table, and may have moved"
    " here. First put that customer's row back, even as zero, or accept its difference.",
}
_MAX_LISTED_IDS = 5
CANNOT_TAX_DETAIL = "Stripe Tax cannot tell from its address where the customer is."
_CONFLICTS = {
    "date": "dates",
    "payer": "Stripe customers",
    "currency": "currencies",
    "amount": "amounts",
    "terms": "terms",
    "quantity": "quantities",
    "description": "descriptions",
}
# Rows that disagree on one of these may be separate lines.
LINE_CONFLICTS = ("date", "amount", "quantity", "description", "equal_rows")


@dataclass(frozen=True)
class HoldFacts:
    """The values that a plan recorded when it held a bill. Each hold uses only a few."""

    # As the usage table has them.
    stripe_customer_id: str | None = None
    currency: str | None = None
    usage_cents: int | None = None
    terms: str = ""
    source_rows: int = 0
    problem: str = ""
    # What the rows disagree on, and two of its values. Then their line, if they have one.
    conflict: Sequence[str] = ()
    # The source's columns that differ between such rows, in a sample of customers.
    differing_columns: Sequence[str] = ()
    # An unclaimed charge's `id`, `amount_cents`, `currency`, `refunded` and `status`.
    charge: Mapping[str, Any] | None = None
    # The other customers whom a rule found.
    other_ids: Sequence[str] = ()
    moved_from_id: str | None = None
    lookalike_id: str | None = None
    owner_id: str | None = None
    overdrawn_id: str | None = None
    # The payer's usage, and the sum of its bills, in this month and currency.
    payer_limit_cents: int | None = None
    payer_requested_cents: int | None = None
    # This bill's usage before the rise that matches a paid bill's fall.
    baseline_cents: int | None = None
    # This bill as it was attempted or released.
    recorded_stripe_customer_id: str | None = None
    recorded_currency: str | None = None
    committed_cents: int | None = None
    lapsed_cents: int | None = None
    # The earlier bill that this one was compared with.
    last_period: str | None = None
    last_currency: str | None = None
    last_cents: int | None = None

    @property
    def usage(self) -> str:
        return format_optional_money(self.usage_cents, self.currency)

    @property
    def committed(self) -> str:
        return format_optional_money(self.committed_cents, self.recorded_currency)

    @property
    def last(self) -> str:
        amount = format_optional_money(self.last_cents, self.last_currency)
        return f"{amount} on its bill for {self.last_period}"


def describe_hold(hold: Hold, facts: HoldFacts) -> str:
    return _SENTENCES[hold](facts)


def _describe_earlier_charge(facts: HoldFacts) -> str:
    assert facts.charge
    amount = format_optional_money(facts.charge["amount_cents"], facts.charge["currency"])
    sentence = f"Stripe already has a charge of {amount} for this month: {facts.charge['id']}."
    if facts.charge["refunded"]:
        sentence += " It was refunded in whole or part."
    if facts.charge["status"] == "authorized":
        sentence += " It is authorized and not captured."
    return sentence


def _describe_new_id(facts: HoldFacts) -> str:
    listed = ", ".join(facts.other_ids[:_MAX_LISTED_IDS])
    rest = " and others" if len(facts.other_ids) > _MAX_LISTED_IDS else ""
    return f"{facts.stripe_customer_id} also has or had {listed}{rest}, which may be this customer."


def _describe_payer_limit(facts: HoldFacts) -> str:
    requested = format_optional_money(facts.payer_requested_cents, facts.currency)
    limit = format_optional_money(facts.payer_limit_cents, facts.currency)
    return (
        f"The bills of {facts.stripe_customer_id} add up to {requested}, and its usage is {limit}."
        f" The bill of {facts.overdrawn_id} is more than the usage table has for that id."
    )


def _describe_drop(facts: HoldFacts) -> str:
    last_cents = facts.last_cents if facts.last_currency == facts.currency else None
    cents, reference = max(
        (facts.committed_cents or 0, f"{facts.committed} that this bill had"),
        (last_cents or 0, facts.last),
    )
    ratio = cents // (facts.usage_cents or 1)
    return f"Its usage of {facts.usage} is {ratio:,} times below the {reference}."


def _describe_conflicting_rows(facts: HoldFacts) -> str:
    conflict_kind, values, line = facts.conflict[0], facts.conflict[1:3], facts.conflict[3:]
    if conflict_kind == "subtotal":
        return "A row with empty line columns equals the sum of the others, as a subtotal does."
    if conflict_kind == "equal_rows":
        return (
            f"Its {facts.source_rows:,} rows repeat an amount. Most customers with several rows"
            " have different amounts in them, so these may be separate lines and not duplicates."
            + suggest_line_columns(facts.differing_columns)
        )
    if conflict_kind in ("terms", "quantity", "description"):
        values = [f"'{value}'" if value else "none" for value in values]
    shown = " and ".join(values)
    if conflict_kind == "amount":
        # The table's own numbers follow, so that the rows can be searched for.
        amounts = " and ".join(
            format_optional_money(int(value), facts.currency) for value in values
        )
        shown = f"{amounts} (written as {shown})"
    rows = (
        f"Rows for the line '{format_line_name(line[0])}'"
        if line
        else f"{facts.source_rows:,} rows"
    )
    hint = suggest_line_columns(facts.differing_columns) if conflict_kind in LINE_CONFLICTS else ""
    return f"{rows} have different {_CONFLICTS[conflict_kind]}: {shown}.{hint}"


def _describe_jump(facts: HoldFacts) -> str:
    compared = []
    if facts.committed_cents:
        compared.append((facts.committed_cents, f"{facts.committed} that this bill had"))
    if facts.last_cents and (facts.last_currency == facts.currency or not compared):
        compared.append((facts.last_cents, facts.last))
    cents, words = min(compared)
    return f"Its usage of {facts.usage} is {(facts.usage_cents or 0) // cents:,} times the {words}."


_SENTENCES: dict[Hold, Callable[[HoldFacts], str]] = {
    Hold.USAGE_MISSING: lambda facts: (
        f"This bill has usage of {facts.committed}, and the usage table no longer has a row for it."
    ),
    Hold.BILL_CHANGED: lambda facts: (
        f"This bill is {facts.committed} from {facts.recorded_stripe_customer_id}. The usage table"
        f" now has {facts.usage} from {facts.stripe_customer_id or 'an unknown Stripe customer'}."
    ),
    Hold.AMOUNT_LAPSED: lambda facts: (
        "An operator set its usage to"
        f" {format_optional_money(facts.lapsed_cents, facts.recorded_currency)}."
        f" Its rows in the usage table have changed since, and now have {facts.usage}."
    ),
    Hold.EARLIER_CHARGE: _describe_earlier_charge,
    Hold.REKEYED: _describe_new_id,
    Hold.PAYER_LIMIT: _describe_payer_limit,
    Hold.DROP: _describe_drop,
    Hold.BAD_ROW: lambda facts: facts.problem,
    Hold.CONFLICTING_ROWS: _describe_conflicting_rows,
    Hold.UNKNOWN_CURRENCY: lambda facts: f"'{facts.currency}' is not a known currency.",
    Hold.INVALID_AMOUNT: lambda facts: f"Stripe cannot charge {facts.usage}.",
    Hold.DUPLICATE_ID: lambda facts: (
        f"{facts.lookalike_id} has nearly the same id, and also owes {facts.usage}"
        f" as {facts.stripe_customer_id}."
    ),
    Hold.USAGE_MOVED: lambda facts: (
        f"Its usage rose from {format_optional_money(facts.baseline_cents, facts.currency)} to"
        f" {facts.usage}. The rise seems to have moved from {facts.moved_from_id}, who has already"
        " paid for it."
    ),
    Hold.CURRENCY_CHANGED: lambda facts: (
        f"Its usage of {facts.usage} is in another currency than the {facts.last}."
    ),
    Hold.PAYER_TAKEN: lambda facts: (
        f"Its Stripe customer is {facts.stripe_customer_id}, which may belong to {facts.owner_id}."
    ),
    Hold.JUMP: _describe_jump,
    Hold.UNKNOWN_TERMS: lambda facts: (
        f"'{facts.terms[:40]}' is not a known word for terms. Use {TERMS_ADVICE}."
    ),
    Hold.WAS_EXTERNAL: lambda facts: (
        f"It was to be collected outside Stripe, and its terms are now {facts.terms}."
    ),
    Hold.CANNOT_TAX: lambda facts: CANNOT_TAX_DETAIL,
}
