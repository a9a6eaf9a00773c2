"""Result types of a rehearsal."""

from typing import Literal

from billonce.model.results.base import AdviceText, Result

Outcome = Literal["held", "failed", "skipped"]


class Finding(Result):
    scenario: str
    name: str
    assumption: str
    outcome: Outcome
    # The observed behaviour if failed, or the reason if skipped.
    detail: str | None


class RehearsalResult(Result):
    ok: bool
    assumptions: list[Finding]
    customers_left: list[str]
    warnings: list[str]
    next_step: AdviceText | None = None
