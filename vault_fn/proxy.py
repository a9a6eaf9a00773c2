"""The proxy function: the only one that reads the Stripe key."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from billonce.wiring.telemetry import instrument_handler
from billonce.wiring.vault_functions import handle_proxy_event


@instrument_handler
def handler(event: Any, context: LambdaContext) -> dict[str, Any]:
    return handle_proxy_event(event)
