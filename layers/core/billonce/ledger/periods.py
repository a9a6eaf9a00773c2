"""Periods, and the runs made on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from psycopg2.extras import Json

from billonce.db import Connection
from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.model.errors import Refused
from billonce.model.period import Period
from billonce.model.result import Cause, RunResult
from billonce.model.usage_comparison import (
    MINIMUM_MISSING_PAYERS,
    MISSING_PAYERS_PERCENT,
    UsageComparison,
)

_sql = load_ledger_queries("periods")
# The sweep's backoff after Stripe refuses a run. Refusals are rarely transient, so retries end.
_REFUSAL_RETRY_DELAYS = [timedelta(hours=hours) for hours in (0, 1, 3, 8, 12, 24, 24, 24)]


@dataclass(frozen=True)
class OpenedPeriod:
    period: Period
    namespace: str
    opened_at: datetime
    source: str | None
    cause: Cause | None
    reason: str | None
    warnings: Sequence[str]
    # A continuation need not plan again.
    plan_is_current: bool
    # A payment was adopted since the last plan.
    found_payment: bool
    descriptions: Sequence[str]
    catch_up: Mapping[str, Any]
    # The circuit-breaker rules that Monte Carlo is running for this month.
    rule_runs: Sequence[str] | None
    breakers_started_at: datetime | None
    collecting_since: datetime | None
    totals_accepted: bool
    completed_at: datetime | None
    closed_at: datetime | None
    last_run_at: datetime | None = None
    # Set while the last invocation of a chain is billing it.
    chain_ends_at: datetime | None = None


def _to_opened_period(row: Any) -> OpenedPeriod:
    values = {name: getattr(row, name) for name in OpenedPeriod.__dataclass_fields__}
    values.update(period=Period.parse(row.period), cause=row.cause and Cause(row.cause))
    return OpenedPeriod(**values)


class Periods(Repository):
    def get(self, period: Period) -> OpenedPeriod | None:
        return next(map(_to_opened_period, self._run_query(_sql.list_periods, period=period)), None)

    def require(self, period: Period) -> OpenedPeriod:
        opened = self.get(period)
        if opened is None:
            raise Refused(f"{period} has not been opened. Run `billonce run --period {period}`.")
        return opened

    def require_unclosed(self, period: Period) -> OpenedPeriod:
        opened = self.require(period)
        if opened.closed_at:
            raise Refused(
                f"{period} is closed. To correct it, use `billonce adjust --period {period}"
                " --from-drift --reason TEXT`."
            )
        return opened

    def list_periods(self) -> list[OpenedPeriod]:
        return [_to_opened_period(row) for row in self._run_query(_sql.list_periods, period=None)]

    def list_periods_with_work(self) -> list[Period]:
        """Periods that are unfinished, or have a retry or a pending debit that is due."""
        return [Period.parse(row.period) for row in self._run_query(_sql.list_periods_with_work)]

    def open_period(self, period: Period, namespace: str, pinned_source: str | None = None) -> None:
        self._run_query(
            _sql.open_period, period=period, namespace=namespace, pinned_source=pinned_source
        )

    def save_descriptions(self, period: Period, own: Sequence[str]) -> None:
        """Requires no lock, and `period` need not be open."""
        self._run_query(_sql.save_descriptions, period=period, own=list(own))

    def start_run(self, period: Period, trigger: str) -> int:
        return int(self._run_query(_sql.start_run, period=period, trigger=trigger))

    def finish_run(self, run_id: int, result: RunResult) -> None:
        self._run_query(
            _sql.finish_run,
            run_id=run_id,
            period=result.period,
            result=Json(result.as_dict()),
            cause=result.cause and result.cause.value,
            reason=result.reason,
            warnings=list(result.warnings),
            refused=result.cause in (Cause.STRIPE_REFUSED, Cause.KEY_REJECTED),
            waits=_REFUSAL_RETRY_DELAYS,
        )

    def save_catch_up(self, period: Period, **entries: object) -> None:
        self._run_query(_sql.save_catch_up, period=period, position=Json(entries))

    def reset_intent_cursor(self, period: Period) -> None:
        """Relist intents, which releases what a restored vault reserves for canceled ones."""
        self.save_catch_up(period, intents={})

    def save_chain_deadline(self, period: Period, ends_at: datetime | None) -> None:
        self._run_query(_sql.save_chain_deadline, period=period, ends_at=ends_at)

    def save_rule_runs(self, period: Period, jobs: Sequence[str] | None) -> None:
        self._run_query(_sql.save_rule_runs, period=period, jobs=jobs and list(jobs))

    def is_stripe_live(self) -> bool | None:
        """Return whether this ledger has billed in live mode, or `None` if it has not billed."""
        live: bool | None = self._run_query(_sql.is_stripe_live)
        return live

    def save_stripe_mode(self, period: Period, *, live: bool) -> None:
        self._run_query(_sql.save_stripe_mode, period=period, live=live)

    def save_source(self, within: Connection, period: Period, source: str) -> None:
        self._run_query(_sql.save_source, within, period=period, source=source)

    def pin_source(self, period: Period, source: str) -> None:
        self._run_query(_sql.pin_source, period=period, source=source)

    def get_pinned_source(self, period: Period) -> str | None:
        source: str | None = self._run_query(_sql.get_pinned_source, period=period)
        return source

    def compare_usage(self, within: Connection, period: Period) -> UsageComparison | None:
        """Compare the temporary table `proposal` with `period.previous`, if that was billed."""
        _sql.analyze_proposal(within)
        fields = self._run_query(
            _sql.compare_usage,
            within,
            period=period,
            previous_period=period.previous,
            minimum_missing_payers=MINIMUM_MISSING_PAYERS,
            missing_payers_percent=MISSING_PAYERS_PERCENT,
        )
        return UsageComparison(period, **fields) if fields else None

    def save_usage_comparison(
        self, within: Connection, period: Period, comparison: UsageComparison | None
    ) -> None:
        fields = None
        if comparison:
            fields = Json({k: v for k, v in vars(comparison).items() if k != "period"})
        self._run_query(_sql.save_usage_comparison, within, period=period, comparison=fields)

    def get_usage_comparison(self, period: Period) -> UsageComparison | None:
        """Return the comparison that the latest plan saved."""
        fields = self._run_query(_sql.get_usage_comparison, period=period)
        return UsageComparison(period, **fields) if fields else None

    def accept_totals(self, period: Period) -> None:
        self._run_query(_sql.accept_totals, period=period)

    def close_period(self, within: Connection, period: Period) -> None:
        self._run_query(_sql.close_period, within, period=period)
        self._run_query(_sql.end_method_checks, within, period=period)
