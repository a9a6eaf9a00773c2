"""State that the billing function uses to deduplicate notifications."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.model.period import Period
from billonce.model.record import State

_sql = load_ledger_queries("notices")
_MAX_LISTED_CUSTOMERS = 5


@dataclass(frozen=True)
class CompletionCheck:
    # The number of attempts started since the last finished check.
    attempts: int = 0
    # The last finished check's result. `differences` is a digest of the unexplained differences.
    is_clean: bool | None = None
    summary: str | None = None
    differences: str | None = None
    # The start time and the error of the last attempt.
    began_at: datetime | None = None
    failure: str | None = None


@dataclass(frozen=True)
class BillGroup:
    """A month's bills that share a state and a reason."""

    state: str
    reason: str | None
    bills: int
    first_customers: Sequence[str]
    # A digest of all customer ids in the group.
    digest: str


class Notices(Repository):
    def get_last_fingerprint(self, period: Period, subject: str) -> str:
        """Return an empty string if no notice was sent for `subject`."""
        return str(self._run_query(_sql.get_last_fingerprint, period=period, subject=subject) or "")

    def was_sent(self, period: Period, subject: str, fingerprint: str) -> bool:
        return self.get_last_fingerprint(period, subject) == fingerprint

    def mark_sent(self, period: Period, subject: str, fingerprint: str) -> None:
        self._run_query(_sql.mark_sent, period=period, subject=subject, fingerprint=fingerprint)

    def get_last_run_result(self, period: Period) -> dict[str, Any] | None:
        result: dict[str, Any] | None = self._run_query(_sql.get_last_run_result, period=period)
        return result

    def has_run_since(self, period: Period, moment: datetime) -> bool:
        started_at = self._run_query(_sql.get_last_run_start_time, period=period)
        return started_at is not None and started_at >= moment

    def get_oldest_unknown_outcome_time(self) -> datetime | None:
        since: datetime | None = self._run_query(_sql.get_oldest_unknown_outcome_time)
        return since

    def list_bill_groups(self, period: Period, states: Collection[State]) -> list[BillGroup]:
        params = {"states": [state.value for state in states], "named": _MAX_LISTED_CUSTOMERS}
        return [
            BillGroup(*row)
            for row in self._run_query(_sql.list_bill_groups, period=period, **params)
        ]

    def get_completion_check(self, period: Period) -> CompletionCheck:
        return CompletionCheck(*self._run_query(_sql.get_completion_check, period=period) or ())

    def begin_check(self, period: Period) -> None:
        self._run_query(_sql.begin_check, period=period)

    def pause_check(self, period: Period) -> None:
        self._run_query(_sql.pause_check, period=period)

    def end_check(self, period: Period, is_clean: bool | None, summary: str) -> None:
        """If the check failed, `is_clean` is `None` and `summary` says why."""
        if is_clean is None:
            self._run_query(_sql.fail_check, period=period, failure=summary)
        else:
            self._run_query(_sql.finish_check, period=period, is_clean=is_clean, summary=summary)
