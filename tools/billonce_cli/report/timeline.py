"""Timeline entries for runs, incidents and operator commands."""

import re
from dataclasses import dataclass

from billonce.model.formatting import format_count
from billonce.model.result import Cause
from billonce.model.results.report import TimelineEvent

# As in the audit entry of a waiver.
_ISO_TIME = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d:\d\d):[\d.]+\+00:00")
_RUN_LABELS = {
    "schedule": "Scheduled run",
    "manual": "Run",
    "webhook": "Run prompted by Monte Carlo",
}
_STATUS_LABELS = {
    "complete": ("completed", "good"),
    "incomplete": ("left work open", "warn"),
    "needs_approval": ("stopped for approval", "warn"),
    "halted": ("halted", "bad"),
}
_COMMAND_LABELS = {
    "accept": "Difference accepted",
    "adjust": "Adjustment made",
    "adopt": "Payment adopted",
    "approve": "Total approved",
    "close": "Month closed",
    "pause": "Billing paused",
    "release": "Hold released",
    "rename": "Customer renamed",
    "resume": "Billing resumed",
    "retry": "Retry asked for",
    "void": "Bill voided",
    "waive": "Alert waived",
    "write_off": "Bill written off",
}


@dataclass(frozen=True)
class TimelineEntry:
    at: str
    # `good`, `warn`, `bad` or `plain`.
    tone: str
    title: str
    detail: str
    actor: str | None
    url: str | None = None


def build_timeline_entry(event: TimelineEvent) -> TimelineEntry:
    at, action, detail, times = event.at, event.what, event.detail or "", event.times
    detail = _ISO_TIME.sub(r"\1 \2 UTC", detail)
    repeats = f" ({times:,} times)" if times > 1 else ""
    if event.kind == "incident":
        url = event.url if (event.url or "").startswith("https://") else None
        if action == "resolved":
            return TimelineEntry(at, "good", "Data incident resolved", detail, None, url)
        return TimelineEntry(at, "bad", "Data incident stopped billing", detail, None, url)
    if event.kind == "run":
        status_label, tone = _STATUS_LABELS.get(event.status or "", ("has not finished", "warn"))
        paid = f"{format_count(event.paid, 'customer')} paid so far." if event.paid else ""
        title = f"{_RUN_LABELS.get(action, action.capitalize())} {status_label}{repeats}"
        # The incident has an entry of its own.
        reason = "A data incident was open." if event.subject == Cause.INCIDENT else detail
        actor = event.actor if action in ("manual", "retry") else None
        return TimelineEntry(at, tone, title, f"{paid} {reason}".strip(), actor)
    subject_suffix = f": {event.subject}" if event.subject and times == 1 else repeats
    return TimelineEntry(
        at, "plain", f"{_COMMAND_LABELS.get(action, action)}{subject_suffix}", detail, event.actor
    )
