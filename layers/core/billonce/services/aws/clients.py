"""The shared boto3 client configuration and error translation."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from billonce.model.errors import BillonceError

# A subnet with no route out must fail in seconds, not at the function's timeout.
_CONFIG = Config(
    connect_timeout=3, read_timeout=30, retries={"mode": "standard", "total_max_attempts": 3}
)


@cache
def get_aws_client(service: str) -> Any:
    return boto3.client(service, config=_CONFIG)  # type: ignore[call-overload]


@contextmanager
def translate_aws_errors(operation: str) -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise BillonceError(f"Cannot {operation}: {error}") from None
