"""Runs the CLI's commands for `--stack`, in the admin, operate and look functions.

Each has its own BILLONCE_PERMISSION and database login. The admin function's is the owner's.
"""

import time
from collections.abc import Callable
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from billonce.admin.commands import execute
from billonce.billing.invocation import compute_work_seconds
from billonce.model.errors import BillonceError
from billonce.wiring.app import App
from billonce.wiring.environment import load_function_settings
from billonce.wiring.events import AdminEvent, build_error_response, parse_event
from billonce.wiring.telemetry import instrument_handler, logger


@instrument_handler
def handler(event: Any, context: LambdaContext) -> dict[str, Any]:
    if event == {"trigger": "keep-active"}:
        return {"result": {}}
    try:
        request = parse_event(AdminEvent, event)
        logger.info("Command", command=request.command, actor=request.actor)
        with App(
            load_function_settings(),
            actor=request.actor,
            seconds_left=_create_deadline_timer(context),
        ) as app:
            return {"result": execute(app, request.command, request.arguments)}
    except BillonceError as error:
        logger.warning("Command failed", reason=str(error))
        return build_error_response(error)


def _create_deadline_timer(context: LambdaContext) -> Callable[[], float]:
    deadline = time.monotonic() + compute_work_seconds(
        context.get_remaining_time_in_millis() / 1000
    )
    return lambda: deadline - time.monotonic()
