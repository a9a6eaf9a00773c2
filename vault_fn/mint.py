"""The vault function: mints and revokes keys, and prunes old ones. It cannot approve a budget."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from billonce.wiring.telemetry import instrument_handler
from billonce.wiring.vault_functions import handle_vault_event


@instrument_handler
def handler(event: Any, context: LambdaContext) -> dict[str, Any]:
    return handle_vault_event(event)
