"""The billing function: the schedule, the sweep, the queue, a manual event and the webhook."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from billonce.wiring.telemetry import instrument_handler
from billonce.wiring.webhook import handle_webhook

# Lazy, so that a webhook's response does not wait for Stripe's SDK to load.
lazy from billonce.wiring.triggers import handle_trigger


@instrument_handler
def handler(event: Any, context: LambdaContext) -> dict[str, Any]:
    if isinstance(event, dict) and "httpMethod" in event:
        return handle_webhook(event)

    return handle_trigger(event, context)
