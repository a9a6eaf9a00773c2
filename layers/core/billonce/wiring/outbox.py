"""Delivery of the billing function's continuations (SQS), notices (SNS) and metrics."""

from billonce.billing.invocation import Task
from billonce.billing.notices import Notice
from billonce.model.advice import Advice
from billonce.model.record import State
from billonce.model.result import RunResult, Status
from billonce.services.aws.messages import enqueue_message, publish_notice
from billonce.settings import Settings
from billonce.wiring.telemetry import flush_metrics, logger, record_metric

_GAUGES = {
    "Paid": [State.PAID],
    "Waiting": [State.PLANNED, State.PREPARED, State.CONFIRMING, State.PROCESSING],
    "Invoiced": [State.INVOICED],
    "External": [State.EXTERNAL],
    "Declined": [State.DECLINED, State.FAILED],
    "Held": [State.HELD],
}
# SNS takes 256 KB, and a character can be four bytes.
_MAX_TEXT_LENGTH = 20_000


class StackOutbox:
    """If no queue or topic is configured, as in a local invoke, messages are only logged."""

    def __init__(self, settings: Settings, actor: str) -> None:
        self._settings = settings
        self._actor = actor

    def enqueue_continuation(self, task: Task, delay_seconds: int) -> None:
        message = {
            "trigger": "continuation",
            "period": str(task.period),
            "hops": task.hops,
            "actor": self._actor,
            "live": task.allow_live,
        }
        if queue_url := self._settings.billonce_queue_url:
            enqueue_message(queue_url, message, delay_seconds)
        logger.info("Continuation", continuation=message, queued=bool(queue_url))

    def notify(self, notice: Notice) -> None:
        stack = self._settings.billonce_stack_name
        options = {"--stack": stack} if stack else {}
        text = Advice.parse_text(notice.text).with_options(options)[:_MAX_TEXT_LENGTH]
        if topic := self._settings.billonce_topic_arn:
            subject = f"[{(stack or 'billonce')[:60]}] {notice.headline}"
            publish_notice(topic, subject, text, kind=notice.kind, period=str(notice.period))
        logger.info(notice.headline, notice=notice.kind, text=text, published=bool(topic))

    def report(self, task: Task, result: RunResult) -> None:
        logger.info("Run ended", trigger=task.trigger.value, hops=task.hops, **result.as_dict())
        record_metric("Runs")
        record_metric("RunsHalted", int(result.status is Status.HALTED))
        for name, states in _GAUGES.items():
            record_metric(name, result.totals.count(*states))
        flush_metrics()
