"""Handlers for every billing function event except the webhook.

An error is raised if a retry may succeed, or if no caller reads the response: Lambda then retries,
and the error counts toward the alarms.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    process_partial_response,
)
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord
from aws_lambda_powertools.utilities.typing import LambdaContext

from billonce.billing.context import Trigger
from billonce.billing.invocation import Invocation, Task
from billonce.billing.overdue import find_overdue_periods
from billonce.billing.sweep import execute_sweep
from billonce.db.clock import ClockSkewError
from billonce.model.clock import Clock, read_system_clock
from billonce.model.errors import BadInput, Refused
from billonce.model.period import Period
from billonce.wiring import events
from billonce.wiring.app import App
from billonce.wiring.environment import load_function_settings
from billonce.wiring.outbox import StackOutbox
from billonce.wiring.telemetry import flush_metrics, logger, record_metric


def handle_trigger(
    event: Any, context: LambdaContext, clock: Clock = read_system_clock
) -> dict[str, Any]:
    return _EventHandler(context, clock).handle_event(event)


class _EventHandler:
    def __init__(self, context: LambdaContext, clock: Clock) -> None:
        self._context = context
        self._clock = clock

    def handle_event(self, event: Any) -> dict[str, Any]:
        match event:
            case {"Records": _}:
                processor = BatchProcessor(EventType.SQS)
                return dict(process_partial_response(event, self._handle_sqs_record, processor))
            case {"trigger": "schedule"}:
                return self._handle_schedule(events.parse_event(events.ScheduleEvent, event))
            case {"trigger": _}:
                return self._handle_sweep(events.parse_event(events.SweepEvent, event))
        try:
            return self._handle_manual_run(events.parse_event(events.ManualEvent, event))
        except BadInput as error:
            logger.warning("Refused", reason=str(error))
            return events.build_error_response(error)

    def _handle_schedule(self, event: events.ScheduleEvent) -> dict[str, Any]:
        period = Period.from_datetime(event.scheduled_time).previous
        with self._open_invocation("schedule") as (_, invocation):
            try:
                return invocation.bill_period(Task(period, Trigger.SCHEDULE)).as_dict()
            except ClockSkewError:
                raise
            except Refused as refusal:
                # A stack is often deployed a month or two before its first period.
                logger.info("Skipped", reason=str(refusal))
                return {"period": str(period), "skipped": str(refusal)}

    def _handle_manual_run(self, event: events.ManualEvent) -> dict[str, Any]:
        trigger = Trigger.RETRY if event.customer_id else Trigger.MANUAL
        with self._open_invocation(event.actor) as (_, invocation):
            return invocation.bill_period(
                Task(event.period, trigger, event.live, event.customer_id)
            ).as_dict()

    def _handle_sweep(self, event: events.SweepEvent) -> dict[str, Any]:
        with self._open_invocation(event.actor) as (app, invocation):
            grace = timedelta(days=app.settings.billonce_overdue_days)
            overdue = find_overdue_periods(app.ledger, app.rules.first_period, grace)
            now = self._clock()
            unknown_outcome_age = now - (
                app.ledger.notices.get_oldest_unknown_outcome_time() or now
            )
            record_metric("Sweeps")
            record_metric("OverduePeriods", len(overdue))
            record_metric("OldestUnknownOutcome", unknown_outcome_age.total_seconds(), "Seconds")
            flush_metrics()
            result = execute_sweep(
                app.billing, invocation, grace, always_poll=event.poll, allow_live=event.live
            ).as_dict()
        if event.poll:
            return {"result": result}
        return {"runs": result["runs"], "overdue": result["overdue"]}

    def _handle_sqs_record(self, record: SQSRecord) -> None:
        try:
            self._handle_message(json.loads(record.body))
        except Exception:
            logger.exception("A message failed", message_id=record.message_id)
            raise

    def _handle_message(self, message: Any) -> None:
        match message:
            case {"trigger": "webhook"}:
                as_of = events.parse_event(events.WebhookMessage, message).as_of
                with self._open_invocation("webhook") as (_, invocation):
                    invocation.resume_after_webhook(as_of)
            case _:
                continuation = events.parse_event(events.ContinuationMessage, message)
                with self._open_invocation(continuation.actor) as (_, invocation):
                    invocation.resume_period(
                        Task(
                            continuation.period,
                            Trigger.CONTINUATION,
                            continuation.live,
                            hops=continuation.hops,
                        )
                    )

    @contextmanager
    def _open_invocation(self, actor: str) -> Iterator[tuple[App, Invocation]]:
        """Connections are never kept for a later invocation: the ledger's do not reconnect."""
        settings = load_function_settings()
        with App(settings, actor=actor, clock=self._clock) as app:
            billing = app.billing
            remaining_seconds = self._context.get_remaining_time_in_millis() / 1000
            yield app, Invocation(billing, StackOutbox(settings, actor), remaining_seconds)
