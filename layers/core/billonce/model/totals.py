"""A period's records, counted and summed. Amounts in different currencies are never added."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from billonce.model.money import format_money
from billonce.model.record import COLLECTABLE, UNPAID, State
from billonce.model.usage_comparison import UsageComparison, is_drop
from billonce.model.vault import Budget


@dataclass(frozen=True)
class Tally:
    state: State
    currency: str
    records: int
    # Credits count as zero: they are carried forward, and never reduce the amount charged.
    amount_cents: int
    # What the source says now, less what records that cannot follow it were billed.
    drift_cents: int


@dataclass(frozen=True)
class Totals:
    tallies: Sequence[Tally]

    @property
    def counts(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for tally in self.tallies:
            counts[tally.state.value] += tally.records
        return dict(counts)

    @property
    def currencies(self) -> list[str]:
        return sorted({tally.currency for tally in self.tallies if tally.state in COLLECTABLE})

    def count(self, *states: State) -> int:
        return sum(tally.records for tally in self.tallies if tally.state in states)

    def sum_cents(self, currency: str, states: Collection[State]) -> int:
        return sum(
            tally.amount_cents
            for tally in self.tallies
            if tally.currency == currency and tally.state in states
        )

    def sum_by_currency(self, *states: State) -> dict[str, int]:
        """Sum the amounts in `states` by currency, omitting zero sums."""
        currencies = sorted({tally.currency for tally in self.tallies if tally.currency})
        return {code: cents for code in currencies if (cents := self.sum_cents(code, states))}

    def summarize_by_currency(self) -> dict[str, dict[str, int]]:
        return {
            currency: {
                "planned": self.sum_cents(currency, COLLECTABLE),
                "paid": self.sum_cents(currency, [State.PAID]),
            }
            for currency in self.currencies
        }

    def get_approval_totals(self, budgets: Mapping[str, Budget]) -> dict[str, int]:
        """A currency with only a budget, or only carried bills, has an approval total of zero."""
        carried = (tally.currency for tally in self.tallies if tally.state is State.CARRIED)
        currencies = sorted({*self.currencies, *budgets, *carried})
        return {currency: self.sum_cents(currency, COLLECTABLE) for currency in currencies}

    def list_approval_reasons(
        self, budgets: Mapping[str, Budget], comparison: UsageComparison | None = None
    ) -> list[str]:
        """Return the reasons why these totals require approval. Empty if they can be billed."""
        # Carries need no budget, but in a first month they may be amounts in the wrong unit.
        undecided = UNPAID if budgets else UNPAID | {State.CARRIED}
        found = []
        for currency, total in self.get_approval_totals(budgets).items():
            budget = budgets.get(currency)
            violation = self._describe_budget_violation(currency, total, budget) if budget else None
            if budget is None and self.sum_cents(currency, undecided):
                violation = "has nothing to be compared to"
            if violation:
                found.append(f"The total of {format_money(total, currency)} {violation}.")
        return found + (self._describe_shortfalls(budgets, comparison) if comparison else [])

    def describe_unapproved_excess(self, budgets: Mapping[str, Budget]) -> list[str]:
        """For a first month with shared payers. The excess may be a second id that nobody saw."""
        return [
            f"The total of {format_money(total, currency)} is above the approved"
            f" {format_money(budget.expected_cents, currency)}, and several ids share a Stripe"
            " customer. Check the plan's shared payers, since the approval confirms them."
            for currency, total in self.get_approval_totals(budgets).items()
            if (budget := budgets.get(currency)) and total > budget.expected_cents
        ]

    def _describe_shortfalls(
        self, budgets: Mapping[str, Budget], comparison: UsageComparison
    ) -> list[str]:
        """An approval covers a shortfall, unless the usage is far below the approved total too."""

        def is_approved(currency: str) -> bool:
            budget = budgets.get(currency)
            if budget is None or budget.basis != "approved":
                return False
            usage_cents = comparison.current_cents.get(currency, 0)
            cents = max(usage_cents, self.sum_cents(currency, COLLECTABLE))
            return not is_drop(
                cents + self.sum_cents(currency, [State.HELD]), budget.expected_cents
            )

        unapproved = [code for code in self.get_approval_totals(budgets) if not is_approved(code)]
        shortfalls = [comparison.describe_drop(currency) for currency in unapproved]
        if any(currency in self.currencies for currency in unapproved):
            shortfalls.append(comparison.describe_missing_payers())
        return [shortfall for shortfall in shortfalls if shortfall]

    def _describe_budget_violation(self, currency: str, total: int, budget: Budget) -> str | None:
        if (budget.basis, budget.expected_cents) == ("approved", total):
            return None
        limit = format_money(budget.limit_cents, currency)
        expected = format_money(budget.expected_cents, currency)
        to_collect = self.sum_cents(currency, UNPAID)
        if to_collect and total > budget.limit_cents:
            return f"is over the budget of {limit}"
        held = self.sum_cents(currency, [State.HELD])
        held_text = f", and {format_money(held, currency)} is held" if held else ""
        # A person's figure may include external bills. A derived one never does.
        excluded_states = [
            State.VOID,
            State.RECEIVED,
            *([State.EXTERNAL] if budget.basis == "approved" else []),
        ]
        accounted = total + self.sum_cents(currency, excluded_states)
        # Holds explain a low total only if their own amounts look right.
        holds_explain = budget.expected_cents <= 2 * (accounted + held) <= 2 * budget.limit_cents
        if 2 * accounted < budget.expected_cents and not holds_explain:
            return f"is under half of the expected {expected}{held_text}"
        if to_collect and total + held > budget.limit_cents and self._is_mostly_held(currency):
            # If every amount is too large, the few that escaped a hold are wrong as well.
            return f"leaves out most customers{held_text}, against a budget of {limit}"
        restated = accounted + held + self._sum_drift_cents(currency)
        if 2 * restated < budget.expected_cents and self.count(*UNPAID, State.CARRIED, State.ZERO):
            now = format_money(restated, currency)
            return f"is {now} in the source now, under half of the expected {expected}"
        return None

    def _is_mostly_held(self, currency: str) -> bool:
        own = Totals([tally for tally in self.tallies if tally.currency == currency])
        return own.count(State.HELD) > own.count(*COLLECTABLE)

    def _sum_drift_cents(self, currency: str) -> int:
        return sum(
            tally.drift_cents
            for tally in self.tallies
            if tally.currency == currency and tally.state in COLLECTABLE
        )


def is_mostly_failed(counts: Mapping[str, int]) -> bool:
    """Each failure is a normal outcome, but so many suggest another account's key."""
    failed = counts.get(State.FAILED, 0)
    return failed > 1 and 2 * failed > sum(counts.get(state, 0) for state in COLLECTABLE)
