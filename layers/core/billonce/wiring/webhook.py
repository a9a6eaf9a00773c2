"""Monte Carlo webhook handler. It imports neither settings nor ledger, for a fast cold start.

Webhooks are debounced in windows of `WINDOW_SECONDS`. All webhooks in a window produce the same
message, delivered when the window ends, and a period is resumed only if none of its runs began
after that. So a burst causes at most one run per window, and its last webhook is still processed.
"""

import base64
import json
import math
import os
from datetime import UTC, datetime
from typing import Any

from billonce.model.clock import Clock, read_system_clock
from billonce.model.errors import BadInput
from billonce.services.aws.messages import enqueue_message
from billonce.services.aws.secrets import read_secret
from billonce.services.montecarlo import webhook
from billonce.wiring.telemetry import logger, record_metric

WINDOW_SECONDS = 15
_STATUSES = {webhook.BadSignature: 403, webhook.OversizedBody: 413, webhook.MalformedBody: 400}


class WebhookReceiver:
    def __init__(self, clock: Clock = read_system_clock) -> None:
        self._clock = clock
        self._queued_window_end = 0

    def handle_event(self, event: dict[str, Any]) -> dict[str, Any]:
        """Handle an API Gateway REST proxy integration event."""
        headers = {name.lower(): value for name, value in (event.get("headers") or {}).items()}
        try:
            webhook.verify_signature(
                _decode_body(event), headers.get(webhook.SIGNATURE_HEADER), _Secret()
            )
        except (webhook.BadSignature, webhook.OversizedBody, webhook.MalformedBody) as error:
            logger.warning("Webhook refused", reason=str(error))
            record_metric("WebhooksRefused")
            return _build_response(_STATUSES[type(error)], str(error))
        self._enqueue_resume_message()
        record_metric("WebhooksAccepted")
        return _build_response(202, "Accepted.")

    def _enqueue_resume_message(self) -> None:
        now = self._clock().timestamp()
        window_end = (int(now) // WINDOW_SECONDS + 1) * WINDOW_SECONDS
        if window_end == self._queued_window_end:
            return
        queue_url = os.environ.get("BILLONCE_QUEUE_URL")
        if not queue_url:
            raise BadInput("BILLONCE_QUEUE_URL is not set. Set it to the work queue's URL.")
        as_of = datetime.fromtimestamp(window_end, UTC).isoformat()
        enqueue_message(
            queue_url, {"trigger": "webhook", "as_of": as_of}, math.ceil(window_end - now)
        )
        self._queued_window_end = window_end


class _Secret:
    """Not pydantic's `SecretStr`, whose import would be a large part of a cold start."""

    def get_secret_value(self) -> str:
        arn = os.environ.get("BILLONCE_WEBHOOK_SECRET_ARN")
        return read_secret(arn) if arn else os.environ.get("BILLONCE_WEBHOOK_SECRET", "")


def _decode_body(event: dict[str, Any]) -> bytes:
    body: str = event.get("body") or ""
    try:
        return base64.b64decode(body) if event.get("isBase64Encoded") else body.encode()
    except ValueError:
        raise webhook.MalformedBody("The webhook's body cannot be decoded.") from None


def _build_response(status: int, message: str) -> dict[str, Any]:
    return {
        "statusCode": status,
        "headers": {"Content-Type": "application/json"},
        "body": json.dumps({"message": message}),
    }


handle_webhook = WebhookReceiver().handle_event
