"""Lambda invocation, with retries while the function is not ready or is throttled."""

import json
from collections.abc import Callable, Collection, Mapping
from typing import Any

from botocore.exceptions import (
    ClientError,
    ConnectTimeoutError,
    EndpointConnectionError,
    NoCredentialsError,
)
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_random_exponential

# After each of these the function has not run, so the event can be sent again. A function in a
# VPC is Inactive after two idle weeks, and then Pending while Lambda connects it again.
NOT_READY = ("ResourceNotReadyException", "ENINotReadyException", "ResourceConflictException")
THROTTLED = ("TooManyRequestsException",)


def get_error_code(error: BaseException | None) -> str | None:
    return error.response.get("Error", {}).get("Code") if isinstance(error, ClientError) else None


def has_not_run(error: Exception) -> bool:
    """Whether `error` guarantees that the function did not run."""
    if isinstance(error, ClientError):
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        return 400 <= status < 500 or get_error_code(error) in NOT_READY
    return isinstance(error, ConnectTimeoutError | EndpointConnectionError | NoCredentialsError)


def invoke_when_ready(
    client: Any,
    function: str,
    event: Mapping[str, Any],
    timeout_seconds: float,
    retryable_codes: Collection[str] = NOT_READY,
    on_wait: Callable[[], None] = lambda: None,
) -> Any:
    """Retry on `retryable_codes`, and re-raise the last error after `timeout_seconds`."""
    return Retrying(
        retry=retry_if_exception(lambda error: get_error_code(error) in retryable_codes),
        stop=stop_after_delay(timeout_seconds),
        wait=wait_random_exponential(multiplier=0.1, max=2),
        before_sleep=lambda state: on_wait() if state.attempt_number == 1 else None,
        reraise=True,
    )(client.invoke, FunctionName=function, Payload=json.dumps(event))
