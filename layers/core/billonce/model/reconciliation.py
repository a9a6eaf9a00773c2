"""What a comparison of usage, the ledger and Stripe found."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from billonce.model.differences import Difference
from billonce.model.formatting import format_amounts, format_count
from billonce.model.period import Period
from billonce.model.results.reconcile import KindTotal, ReconciliationSummary, Sums


@dataclass(frozen=True)
class KindTally:
    kind: str
    currency: str | None
    explained: bool
    differences: int
    amount_cents: int


@dataclass(frozen=True)
class Reconciliation:
    period: Period
    checked_at: datetime
    usage_compared: bool
    # By currency, then by `SUM_NAMES`.
    sums: Mapping[str, Mapping[str, int]]
    # These count every difference. `differences` is one page of them.
    tallies: Sequence[KindTally]
    differences: Sequence[Difference]
    adopted: int = 0

    @property
    def is_clean(self) -> bool:
        """A difference whose amount is unknown is not clean either."""
        return all(tally.explained for tally in self.tallies)

    @property
    def unexplained(self) -> dict[str, int]:
        """By currency: the sum of the differences' sizes, whichever way each goes."""
        cents = dict.fromkeys(self.sums, 0)
        for tally in self.tallies:
            if tally.currency and not tally.explained:
                cents[tally.currency] = cents.get(tally.currency, 0) + tally.amount_cents
        return dict(sorted(cents.items()))

    @property
    def summary(self) -> str:
        if self.is_clean:
            parties = "Usage, the ledger" if self.usage_compared else "The ledger"
            return f"{parties} and Stripe agree for {self.period}. Nothing is unexplained."
        kinds: Counter[str] = Counter()
        for tally in self.tallies:
            if not tally.explained:
                kinds[tally.kind.replace("_", " ")] += tally.differences
        listed = ", ".join(f"{kind}: {count:,}" for kind, count in kinds.items())
        total = format_amounts({code: cents for code, cents in self.unexplained.items() if cents})
        return (
            f"{self.period} has {total or 'an unknown amount'} unexplained,"
            f" in {format_count(kinds.total(), 'difference')} ({listed})."
        )

    def as_result(self) -> ReconciliationSummary:
        no_usage = f"The usage table has no rows for {self.period}, so usage was not compared."
        return ReconciliationSummary(
            period=str(self.period),
            checked_at=self.checked_at.astimezone(UTC).isoformat(timespec="seconds"),
            is_clean=self.is_clean,
            summary=self.summary,
            unexplained=self.unexplained,
            adopted=self.adopted,
            usage_compared=self.usage_compared,
            sums={currency: Sums.read(sums) for currency, sums in sorted(self.sums.items())},
            kinds=[KindTotal.read(asdict(tally)) for tally in self.tallies],
            differences=[difference.as_result(self.period) for difference in self.differences],
            warnings=[] if self.usage_compared else [no_usage],
        )

    def as_dict(self) -> dict[str, Any]:
        return self.as_result().as_dict()
