"""Each period's spending limit: an approved total, or else derived from the previous period."""

import json
from collections.abc import Mapping

from billonce.db import Connection, Database
from billonce.db.clock import require_clocks_agree
from billonce.model.clock import Clock
from billonce.model.errors import BadInput, Refused
from billonce.model.money import format_money, get_currency
from billonce.model.period import Period
from billonce.model.vault import DEFAULT_GROWTH_LIMIT_PERCENT, DEFAULT_HEADROOM_PERCENT, Budget
from billonce.vault.schema import QUERIES, call_with_one_retry

# Together these keep a limit inside a Postgres bigint.
_MAX_TOTAL_CENTS = 10**15
_MAX_HEADROOM_PERCENT = 10_000
_MAX_GROWTH_PERCENT = 100_000


class Budgets:
    def __init__(
        self,
        database: Database,
        clock: Clock,
        *,
        headroom_percent: int = DEFAULT_HEADROOM_PERCENT,
        growth_limit_percent: int = DEFAULT_GROWTH_LIMIT_PERCENT,
    ) -> None:
        if not 100 <= headroom_percent <= _MAX_HEADROOM_PERCENT:
            raise BadInput(
                f"The headroom is a percentage of the expected total, from 100 to"
                f" {_MAX_HEADROOM_PERCENT}, not {headroom_percent}."
            )
        if not 100 <= growth_limit_percent <= _MAX_GROWTH_PERCENT:
            raise BadInput(
                f"The growth limit is a percentage of the last approved total, from 100 to"
                f" {_MAX_GROWTH_PERCENT}, not {growth_limit_percent}."
            )
        self._database = database
        self._clock = clock
        self._headroom_percent = headroom_percent
        self._growth_limit_percent = growth_limit_percent

    def require_ended(self, period: Period) -> None:
        """Raise unless `period` has ended by both the host clock and the database clock."""
        call_with_one_retry(lambda: require_clocks_agree(period, self._database, self._clock))
        if not period.has_ended(self._clock()):
            raise BadInput(f"{period} has not ended in UTC, so the vault lends no key for it.")

    def get_budgets(self, period: Period) -> dict[str, Budget]:
        """Return the budgets that a key minted now would get, by currency. Read-only."""
        return call_with_one_retry(lambda: self._query_budgets(period))

    def freeze_budgets(self, period: Period) -> dict[str, Budget]:
        """Store the derived budgets, so that later payments for `period.previous` raise none."""
        with self._database.connection() as connection:
            if not QUERIES.can_write_budgets(connection):
                QUERIES.request_budget_freeze(connection, period=str(period), now=self._clock())
                return self._read_stored_budgets(connection, period)
            for currency, budget in self._derive_budgets(connection, period).items():
                QUERIES.freeze_derived_budget(
                    connection,
                    period=str(period),
                    currency=currency,
                    expected_cents=budget.expected_cents,
                    limit_cents=budget.limit_cents,
                    now=self._clock(),
                )
            return self._read_stored_budgets(connection, period)

    def approve_budgets(
        self, period: Period, expected_cents: Mapping[str, int], *, actor: str
    ) -> dict[str, Budget]:
        """Set the budgets in `expected_cents` atomically. Returns all budgets of `period`."""
        totals = _validate_totals(expected_cents)
        with self._database.transaction() as connection:
            for currency, expected in sorted(totals.items()):
                row = {"period": str(period), "currency": currency}
                limit = self._compute_limit(expected)
                reserved = QUERIES.lock_total(connection, **row)
                if limit < reserved:
                    raise Refused(
                        f"{period} already has {format_money(reserved, currency)} paid or reserved,"
                        f" so its limit cannot be {format_money(limit, currency)}."
                        " Approve a larger total."
                    )
                QUERIES.approve_budget(
                    connection,
                    **row,
                    expected_cents=expected,
                    limit_cents=limit,
                    actor=actor,
                    now=self._clock(),
                )
        return self.get_budgets(period)

    def _query_budgets(self, period: Period) -> dict[str, Budget]:
        with self._database.connection() as connection:
            # In this order, a budget that is frozen between the two reads is not missed.
            return self._derive_budgets(connection, period) | self._read_stored_budgets(
                connection, period
            )

    def _compute_limit(self, expected_cents: int) -> int:
        return expected_cents * self._headroom_percent // 100

    def _read_stored_budgets(self, connection: Connection, period: Period) -> dict[str, Budget]:
        return {
            row.currency: Budget(row.expected_cents, row.limit_cents, row.reserved_cents, row.basis)
            for row in QUERIES.list_stored_budgets(connection, period=str(period))
        }

    def _derive_budgets(self, connection: Connection, period: Period) -> dict[str, Budget]:
        billed = self._get_billed_totals(period.previous)
        rows = QUERIES.derive_budgets(
            connection,
            period=str(period),
            headroom_percent=self._headroom_percent,
            growth_limit_percent=self._growth_limit_percent,
            billed=None if billed is None else json.dumps(billed),
        )
        return {
            row.currency: Budget(
                row.expected_cents, row.limit_cents, row.reserved_cents, "previous_month"
            )
            for row in rows
        }

    def _get_billed_totals(self, period: Period) -> dict[str, int] | None:
        """By currency. `None` means: use the attempts that the proxy recorded, paid or declined."""
        return None


def _validate_totals(expected_cents: Mapping[str, int]) -> dict[str, int]:
    totals: dict[str, int] = {}
    for name, cents in expected_cents.items():
        currency = get_currency(name).code
        if currency in totals:
            raise BadInput(f"The expected total in {currency} is given twice.")
        if type(cents) is not int or not 0 <= cents <= _MAX_TOTAL_CENTS:
            raise BadInput(
                f"The expected total in {currency} must be a whole number of its smallest unit,"
                f" from 0 to {_MAX_TOTAL_CENTS:,}."
            )
        totals[currency] = cents
    return totals
