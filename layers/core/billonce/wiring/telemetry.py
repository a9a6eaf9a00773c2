"""Logs and metrics of the stack's functions. No event or reply is logged: both can hold a key."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

from aws_lambda_powertools import Logger, Metrics
from aws_lambda_powertools.utilities.typing import LambdaContext

Handler = Callable[[Any, LambdaContext], dict[str, Any]]

# Named as the package, so that every module's own logger writes through it.
logger = Logger(service="billonce")
metrics = Metrics(namespace="billonce", service=os.environ.get("BILLONCE_STACK_NAME") or "local")


def record_metric(name: str, value: float = 1, unit: str = "Count") -> None:
    metrics.add_metric(name, unit, value)


def flush_metrics() -> None:
    if metrics.metric_set:
        metrics.flush_metrics()


def instrument_handler(handler: Handler) -> Handler:
    @wraps(handler)
    def handle_with_telemetry(event: Any, context: LambdaContext) -> dict[str, Any]:
        logger.append_keys(request_id=context.aws_request_id)
        try:
            return handler(event, context)
        finally:
            flush_metrics()

    return handle_with_telemetry
