"""A seeded model of a usage-billed business whose data is always correct.

The parameters are assumptions, chosen before the first measurement. They are not fitted to any
company's data, and must not be adjusted to meet a target.
"""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass

from billonce.model.period import Period

# Account sizes are log-normal: a median of $200 a month, and a 99th percentile of $5,200.
_MEDIAN_CENTS = 20_000
_SIZE_SIGMA = 1.4
# Each account has one sigma for its independent log-normal noise in each month.
_NOISE_SIGMAS = (0.1, 0.25, 0.5)
_NOISE_WEIGHTS = (50, 35, 15)
# Each account's size is a geometric random walk with this monthly mean and sigma.
_GROWTH_RATE = 0.015
_GROWTH_SIGMA = 0.05
# A sinusoid that multiplies all metered usage.
_SEASONAL_AMPLITUDE = 0.15
_PEAK_MONTH = 11
_CHURN_RATE = 0.02
# Monthly signups, as a fraction of the initial account count.
_SIGNUP_RATE = 0.025
_FLAT_PRICE_FRACTION = 0.05
_SUB_ACCOUNT_FRACTION = 0.05
# Flat prices and subscriptions use the same prices, so some subscription charges equal a bill.
_PRICES_CENTS = (4900, 9900, 29_900)
_FIRST_DAY_RENEWAL_FRACTION = 0.5
_DECLINE_RATE = 0.03
# The fraction of declined payers whose first retry succeeds. Every retry of the others fails.
_RECOVERY_FRACTION = 0.9


@dataclass(frozen=True)
class Payer:
    id: str
    subscription_cents: int
    renewal_day: int


@dataclass
class Account:
    id: str
    payer: Payer
    is_sub_account: bool
    monthly_cents: float
    # None for a flat price.
    noise_sigma: float | None


@dataclass(frozen=True)
class UsageRow:
    customer_id: str
    payer_id: str
    amount_cents: int


@dataclass(frozen=True)
class Month:
    period: Period
    usage_rows: list[UsageRow]
    # The payers that still have an account when the period ends.
    subscribed_payers: list[Payer]
    new_sub_account_ids: set[str]
    declined_payer_ids: set[str]
    recovered_payer_ids: set[str]


class CustomerModel:
    def __init__(self, seed: int, account_count: int) -> None:
        self._random = random.Random(seed)
        self._initial_count = account_count
        self._created_count = 0
        self._accounts: list[Account] = []
        for _ in range(account_count):
            self._add_account()

    def generate_months(self, period: Period, month_count: int) -> Iterator[Month]:
        for _ in range(month_count):
            yield self._generate_month(period)
            period = period.next

    def _add_account(self) -> Account:
        rng = self._random
        self._created_count += 1
        account_id = f"account_{self._created_count:05d}"
        is_sub_account = bool(self._accounts) and rng.random() < _SUB_ACCOUNT_FRACTION
        if is_sub_account:
            payer = rng.choice(self._accounts).payer
        else:
            renewal_day = 1 if rng.random() < _FIRST_DAY_RENEWAL_FRACTION else rng.randint(1, 28)
            payer = Payer(f"cus_{account_id}", rng.choice(_PRICES_CENTS), renewal_day)
        if rng.random() < _FLAT_PRICE_FRACTION:
            monthly_cents, noise_sigma = float(rng.choice(_PRICES_CENTS)), None
        else:
            monthly_cents = rng.lognormvariate(math.log(_MEDIAN_CENTS), _SIZE_SIGMA)
            [noise_sigma] = rng.choices(_NOISE_SIGMAS, _NOISE_WEIGHTS)
        self._accounts.append(
            Account(account_id, payer, is_sub_account, monthly_cents, noise_sigma)
        )
        return self._accounts[-1]

    def _generate_month(self, period: Period) -> Month:
        rng = self._random
        churned_ids = {account.id for account in self._accounts if rng.random() < _CHURN_RATE}
        signup_count = rng.binomialvariate(self._initial_count, _SIGNUP_RATE)
        signups = [self._add_account() for _ in range(signup_count)]
        partial_ids = churned_ids | {account.id for account in signups}
        usage_rows = []
        for account in self._accounts:
            day_count = rng.randint(1, period.days) if account.id in partial_ids else period.days
            amount_cents = self._sample_usage(account, period, day_count)
            usage_rows.append(UsageRow(account.id, account.payer.id, amount_cents))
        payer_ids = sorted({row.payer_id for row in usage_rows})
        declined_ids = [payer_id for payer_id in payer_ids if rng.random() < _DECLINE_RATE]
        self._accounts = [account for account in self._accounts if account.id not in churned_ids]
        return Month(
            period,
            usage_rows,
            subscribed_payers=list(dict.fromkeys(account.payer for account in self._accounts)),
            new_sub_account_ids={account.id for account in signups if account.is_sub_account},
            declined_payer_ids=set(declined_ids),
            recovered_payer_ids={
                payer_id for payer_id in declined_ids if rng.random() < _RECOVERY_FRACTION
            },
        )

    def _sample_usage(self, account: Account, period: Period, day_count: int) -> int:
        """Return cents for `day_count` days, and advance a metered account's random walk."""
        if account.noise_sigma is None:
            return round(account.monthly_cents * day_count / period.days)
        account.monthly_cents *= (1 + _GROWTH_RATE) * self._sample_factor(_GROWTH_SIGMA)
        phase = math.tau * (period.start.month - _PEAK_MONTH) / 12
        daily_cents = account.monthly_cents * 12 / 365 * (1 + _SEASONAL_AMPLITUDE * math.cos(phase))
        return round(daily_cents * day_count * self._sample_factor(account.noise_sigma))

    def _sample_factor(self, sigma: float) -> float:
        """Return a log-normal sample with a mean of 1."""
        return self._random.lognormvariate(-(sigma**2) / 2, sigma)
