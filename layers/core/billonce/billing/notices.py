"""On-call notifications: one per change, however many runs and sweeps observe it.

A notice is built from the ledger and not from in-memory state, so a crash delays it and never loses
it. It is recorded after it is sent, so delivery is at least once.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from billonce.ledger.ledger import Ledger
from billonce.ledger.notices import BillGroup
from billonce.ledger.periods import OpenedPeriod
from billonce.model.advice import Advice
from billonce.model.follow_ups import FollowUp
from billonce.model.formatting import describe_receivables, format_count
from billonce.model.halts import describe_halts
from billonce.model.money import format_money
from billonce.model.period import Period
from billonce.model.record import UNPAID, State
from billonce.model.result import Cause, get_next_step
from billonce.model.suggested_commands import REASON, build_command
from billonce.model.totals import Totals, is_mostly_failed

# The next run resumes after these automatically. If it never does, the period becomes overdue.
_TEMPORARY_CAUSES = {
    Cause.OUT_OF_TIME,
    Cause.INTERRUPTED,
    Cause.LOCK_LOST,
    Cause.BREAKER_PENDING,
    Cause.UNKNOWN_OUTCOMES,
}
_HEADLINES = {
    None: ("complete", "is complete"),
    Cause.NEEDS_APPROVAL: ("needs_approval", "needs approval"),
    Cause.HOLDS: ("holds", "has holds"),
    Cause.SPEND_CAP: ("spend_cap", "has hit its cap"),
    Cause.UNFINISHED: ("unfinished", "is unfinished"),
}
_MOSTLY_FAILED = ("mostly_failed", "has mostly failed")
_FAILED = ("failed", "has bills that could not be charged")
# No run will collect these unless something changes.
_OPERATOR_ACTION_STATES = (State.HELD, State.FAILED)
_MAX_LISTED_FOLLOW_UPS = 20


@dataclass(frozen=True)
class Notice:
    period: Period
    kind: str
    headline: str
    text: str


class Notifier:
    def __init__(self, ledger: Ledger, send: Callable[[Notice], object]) -> None:
        self._ledger = ledger
        self._send = send

    def send_state_notice(self, period: Period) -> None:
        """Send the result of the last finished run, and the bills that need an operator."""
        self.send_halt_notice()
        notices = self._ledger.notices
        with self._ledger.try_task_lock(period, "notices") as lock:
            result = notices.get_last_run_result(period) if lock else None
            if result is None or result["cause"] in (*_TEMPORARY_CAUSES, Cause.LEDGER_HALTED):
                return
            # An operator may have resolved a bill since that run.
            totals = self._ledger.records.get_totals(period)
            waiting = notices.list_bill_groups(period, _OPERATOR_ACTION_STATES)
            kind, headline = _HEADLINES.get(result["cause"], ("halted", "has halted"))
            if kind == "complete" and is_mostly_failed(totals.counts):
                kind, headline = _MOSTLY_FAILED
            elif (
                kind == "complete"
                and waiting
                and self._is_last_sent_kind(period, "state", "complete")
            ):
                kind, headline = _FAILED
            text = _format_state_notice(period, result, totals, waiting)
            fingerprint = _append_bills_digest(
                self._compute_fingerprint(result["cause"], totals), waiting
            )
            notice = Notice(period, kind, f"{period} {headline}", text)
            self._send_if_changed("state", fingerprint, notice)

    def send_halt_notice(self) -> None:
        """One notice for each halt, however many periods it stops."""
        ledger, identity = self._ledger, self._ledger.identity
        if all(halt.was_notified for halt in identity.list_active_halts()):
            return
        period = Period.from_datetime(ledger.clock()).previous
        with ledger.try_task_lock(period, "halt notice") as lock:
            if lock is None:
                return
            identity.record_changed_fingerprint()
            halts = identity.list_active_halts()
            if all(halt.was_notified for halt in halts):
                return
            resume = build_command("resume", None, *REASON)
            text = Advice(describe_halts(halts), "\n\nThen run ", resume, ".")
            self._send(Notice(period, "halted", f"{period} has halted", text))
            for halt in halts:
                identity.record_notice(halt)

    def send_before_first_period_notice(self, opened: OpenedPeriod, first: Period) -> None:
        """Replaces `send_state_notice` for a period opened before `first_period` was raised."""
        period, kind = opened.period, "before_first_period"
        unpaid = self._ledger.notices.list_bill_groups(period, UNPAID | {State.HELD})
        close = f"`billonce close --period {period}"
        if unpaid or opened.completed_at is None:
            text = (
                f"{period} is before the first month to bill, {first}, so its unpaid bills are not"
                " charged or retried. Payments that had already begun are still recorded.\n\n"
                f"{_format_waiting_bills(unpaid) or 'Its billing was never completed.'}\n\n"
                f"To collect them, set BILLONCE_FIRST_PERIOD back to {period}."
                f" To give them up, run {close} --write-off --reason TEXT`."
            )
        elif self._is_last_sent_kind(period, "state", kind):
            text = f"{period} has no unpaid bills left. To close it, run {close} --reason TEXT`."
        else:
            return
        notice = Notice(period, kind, f"{period} is no longer billed", text)
        self._send_once("state", notice, _append_bills_digest(kind, unpaid))

    def send_overdue_notice(self, period: Period) -> None:
        opened = self._ledger.periods.get(period)
        reason_text = (
            opened.reason if opened else "It was never opened: no schedule or run has billed it."
        )
        step = opened and get_next_step(opened.cause, period)
        text = (
            f"{period} ended on {period.end:%Y-%m-%d} and is not complete. {reason_text}\n\n"
            f"{step or f'To bill it, run `billonce run --period {period}`.'}"
        )
        self._send_once("overdue", Notice(period, "overdue", f"{period} is overdue", text))

    def send_difference_notice(
        self, period: Period, summary: str, digest: str | None = None
    ) -> None:
        text = f"{summary}\n\nSee each difference with `billonce reconcile --period {period}`."
        notice = Notice(period, "difference", f"{period} does not reconcile", text)
        self._send_once("reconciliation", notice, digest and f"difference {digest}")

    def send_reconciled_notice(self, period: Period, summary: str) -> None:
        """Sent only if the previous reconciliation notice reported a difference."""
        if self._is_last_sent_kind(period, "reconciliation", "difference"):
            notice = Notice(period, "reconciled", f"{period} reconciles again", summary)
            self._send_once("reconciliation", notice)

    def send_not_reconciled_notice(self, period: Period, failure: str | None) -> None:
        text = (
            f"The usage, bills and payments of {period} could not be compared."
            f" {failure or 'The function ended before the comparison did.'}\n\n"
            "It is tried again daily."
            f" To compare them now, run `billonce reconcile --period {period}`."
        )
        if not self._is_last_sent_kind(period, "check", "not_checked"):
            notice = Notice(period, "not_reconciled", f"{period} was not reconciled", text)
            self._send_once("check", notice)

    def send_not_checked_notice(self, period: Period) -> None:
        text = (
            f"{period} is no longer reconciled daily: with so many months open, that would use too"
            " many of the reads that Stripe allows.\n\n"
            f"Run `billonce reconcile --period {period}`, then"
            f" `billonce close --period {period} --reason TEXT`."
        )
        self._send_once(
            "check", Notice(period, "not_checked", f"{period} is no longer checked", text)
        )

    def send_follow_up_notices(self) -> None:
        """Send one notice for each period with new follow-ups, including closed periods."""
        ledger = self._ledger
        with ledger.try_follow_up_lock() as lock:
            if lock is None:
                return
            new = [each for each in ledger.follow_ups.list_follow_ups() if not each.was_notified]
            for period, group in groupby(new, lambda each: each.period):
                found = list(group)
                text = _format_follow_ups(period, found)
                self._send(Notice(period, "follow_up", f"{period} has bills to follow up", text))
                ledger.follow_ups.mark_notified(found)

    def send_poll_failure_notice(self) -> None:
        position = self._ledger.polls.get_cursor()
        if position and position.lasting_failure:
            period = position.last_period
            text = (
                "Stripe cannot be polled, so refunds, disputes and late payments are not being"
                f" recorded, for any month. {position.lasting_failure}\n\n"
                "Run `billonce doctor`. Each sweep tries again, and catches up once it can."
            )
            self._send_once("poll", Notice(period, "not_polled", f"{period} is not polled", text))

    def _is_last_sent_kind(self, period: Period, subject: str, expected_kind: str) -> bool:
        return (
            self._ledger.notices.get_last_fingerprint(period, subject).partition(" ")[0]
            == expected_kind
        )

    def _send_once(self, subject: str, notice: Notice, fingerprint: str | None = None) -> None:
        fingerprint = fingerprint or notice.kind
        if self._ledger.notices.was_sent(notice.period, subject, fingerprint):
            return
        with self._ledger.try_task_lock(notice.period, "notices") as lock:
            if lock:
                self._send_if_changed(subject, fingerprint, notice)

    def _send_if_changed(self, subject: str, fingerprint: str, notice: Notice) -> None:
        if not self._ledger.notices.was_sent(notice.period, subject, fingerprint):
            self._send(notice)
            self._ledger.notices.mark_sent(notice.period, subject, fingerprint)

    def _compute_fingerprint(self, cause: str | None, totals: Totals) -> str:
        """Excludes the run's `reason`, whose text can differ between attempts."""
        counts = totals.counts
        if cause is None:
            return "mostly_failed" if is_mostly_failed(counts) else "complete"
        if cause == Cause.HOLDS:
            return cause
        if cause == Cause.INCIDENT:
            controls = self._ledger.controls
            return " ".join(
                [
                    cause,
                    *sorted(controls.get_unresolved_alert_ids() - controls.get_waived_alert_ids()),
                ]
            )
        # A second halt with the same cause is notified if bills were paid or invoiced in between.
        return f"{cause} {totals.count(State.PAID, State.PROCESSING, State.INVOICED)}"


def _append_bills_digest(fingerprint: str, waiting: Sequence[BillGroup]) -> str:
    """The result changes when a bill enters or leaves `waiting`, or its reason changes."""
    if not waiting:
        return fingerprint
    groups = json.dumps([(group.state, group.reason, group.digest) for group in waiting])
    return f"{fingerprint} {hashlib.sha256(groups.encode()).hexdigest()}"


def _format_waiting_bills(waiting: Sequence[BillGroup]) -> str:
    lines = []
    for group in waiting:
        reason_text = f" ({group.reason.replace('_', ' ')})" if group.reason else ""
        # Quoted, so that an id cannot inject a line into the notice.
        customers = ", ".join(repr(customer[:100]) for customer in group.first_customers)
        others = group.bills - len(group.first_customers)
        more = f" and {others:,} more" if others else ""
        lines.append(
            f"{format_count(group.bills, 'bill')} {group.state}{reason_text}: {customers}{more}."
        )
    return "\n".join(lines)


def _format_follow_ups(period: Period, found: Sequence[FollowUp]) -> str:
    paragraphs = [
        f"{each.customer_id[:100]!r}: {each.what}" for each in found[:_MAX_LISTED_FOLLOW_UPS]
    ]
    if len(found) > _MAX_LISTED_FOLLOW_UPS:
        paragraphs.append(f"There are {len(found) - _MAX_LISTED_FOLLOW_UPS:,} more.")
    listing = f"See each with its command: `billonce status --period {period}`."
    return "\n".join([*paragraphs, "", listing])


def _format_state_notice(
    period: Period, result: Mapping[str, Any], totals: Totals, waiting: Sequence[BillGroup]
) -> str:
    counts = ", ".join(f"{count:,} {state}" for state, count in sorted(totals.counts.items()))
    figures = [f"Bills: {counts or 'none yet'}."] + [
        f"Paid {format_money(total['paid'], code)} of {format_money(total['planned'], code)}."
        for code, total in totals.summarize_by_currency().items()
    ]
    figures += describe_receivables(
        totals.sum_by_currency(State.INVOICED), totals.sum_by_currency(State.EXTERNAL)
    )
    default_step = (
        f"See each bill and its remedy with `billonce status --period {period}`."
        if waiting
        else f"For a report, run `billonce report --period {period}`."
    )
    paragraphs = [
        result["reason"],
        "\n".join(figures),
        _format_waiting_bills(waiting),
        "\n".join(f"Warning: {warning}" for warning in result["warnings"]),
        result["next_step"] or default_step,
    ]
    return "\n\n".join(filter(None, paragraphs))
