"""A period's usage against the previous period's, to detect a partial load."""

from collections.abc import Mapping
from dataclasses import dataclass

from billonce.model.money import format_money
from billonce.model.period import Period

DROP_PERCENT = 20
MISSING_PAYERS_PERCENT = 10
MINIMUM_MISSING_PAYERS = 3


def is_drop(value: int, baseline: int) -> bool:
    """Return whether `value` is at least `DROP_PERCENT` below a positive `baseline`."""
    return baseline > 0 and 100 * value <= (100 - DROP_PERCENT) * baseline


@dataclass(frozen=True)
class UsageComparison:
    """It compares usage and not payments, so declines, carries and terms do not affect it."""

    period: Period
    # By currency, without the customers that are held.
    previous_cents: Mapping[str, int]
    current_cents: Mapping[str, int]
    missing_payer_count: int
    # None if the query found `missing_payer_count` under a threshold without a full count.
    previous_payer_count: int | None

    def describe_drop(self, currency: str) -> str | None:
        previous = self.period.previous
        current_cents = self.current_cents.get(currency, 0)
        previous_cents = self.previous_cents.get(currency, 0)
        if not is_drop(current_cents * previous.days, previous_cents * self.period.days):
            return None
        current_daily = format_money(current_cents // self.period.days, currency)
        previous_daily = format_money(previous_cents // previous.days, currency)
        return (
            f"The daily usage of {current_daily} is at least {DROP_PERCENT}% below the"
            f" {previous_daily} of {previous}."
        )

    def describe_missing_payers(self) -> str | None:
        missing_count, previous_count = self.missing_payer_count, self.previous_payer_count
        if not previous_count or 100 * missing_count < MISSING_PAYERS_PERCENT * previous_count:
            return None
        return (
            f"{missing_count:,} of the {previous_count:,} payers of {self.period.previous}"
            " have no usage row."
        )
