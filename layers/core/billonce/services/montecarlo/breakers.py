"""Evaluates the jobs of circuit-breaker rules. A completed job has not necessarily passed."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from billonce.model.alerts import BreakerState
from billonce.services.montecarlo.replies import JobNode, sanitize_text

_OUTCOMES_BY_SEVERITY = ("breached", "error", "waiting")


def evaluate_breaker_jobs(job_ids: Sequence[str], jobs: Iterable[JobNode]) -> BreakerState:
    """The outcome is `passed` only if every job in `job_ids` completed with `breach_count` 0."""
    reported = {job.job_execution_uuid: job for job in jobs}
    states = [_evaluate_job(job_id, reported.get(job_id)) for job_id in job_ids]
    for outcome in _OUTCOMES_BY_SEVERITY:
        if matching := [state for state in states if state.outcome == outcome]:
            return BreakerState(matching[0].outcome, "; ".join(state.detail for state in matching))
    return BreakerState("passed")


def _evaluate_job(job_id: str, job: JobNode | None) -> BreakerState:
    if job is None or job.status not in ("PROCESSING_COMPLETE", "HAS_ERROR"):
        return BreakerState("waiting", f"job {job_id} has not finished")
    payload = _parse_last_payload(job.log)
    if job.status == "HAS_ERROR" or payload.get("error"):
        cause = sanitize_text(payload.get("error") or "no cause was given")
        return BreakerState("error", f"job {job_id} failed: {cause}")
    count = payload.get("breach_count")
    if type(count) is not int or count < 0:
        return BreakerState("error", f"job {job_id} finished with no count of breaches")
    if count:
        noun = "breach" if count == 1 else "breaches"
        return BreakerState("breached", f"job {job_id} found {count} {noun}")
    return BreakerState("passed")


def _parse_last_payload(log: str | None) -> dict[str, Any]:
    try:
        entries = json.loads(log or "[]")
    except ValueError, RecursionError:
        return {}
    for entry in reversed(entries if isinstance(entries, list) else []):
        if isinstance(entry, dict) and "payload" in entry:
            return entry["payload"] if isinstance(entry["payload"], dict) else {}
    return {}
