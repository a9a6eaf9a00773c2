"""Secrets Manager. Values are cached for five minutes, so a rotation can take that long."""

import json
from functools import cache
from typing import Any

from aws_lambda_powertools.utilities.parameters import GetParameterError, SecretsProvider

from billonce.model.errors import BadInput, BillonceError
from billonce.services.aws.clients import get_aws_client

_CACHE_TTL_SECONDS = 300


@cache
def _get_secrets_provider() -> SecretsProvider:
    return SecretsProvider(boto3_client=get_aws_client("secretsmanager"))


def read_secret(arn: str) -> str:
    try:
        value = _get_secrets_provider().get(arn, max_age=_CACHE_TTL_SECONDS)
    except GetParameterError as error:
        raise BillonceError(f"Cannot read the secret {arn}: {error}") from None
    if not isinstance(value, str) or not value.strip():
        raise BadInput(f"The secret {arn} holds no text.")
    return value.strip()


def read_object(arn: str) -> dict[str, Any] | None:
    """Return the secret as a JSON object, or `None` if it is not one."""
    try:
        value = json.loads(read_secret(arn))
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def read_fields(arn: str, *required: str) -> dict[str, str]:
    """Return the fields of a JSON secret as strings. Each name in `required` must have a value."""
    fields = read_object(arn)
    if fields is None or not all(fields.get(name) for name in required):
        raise BadInput(f"The secret {arn} must be JSON with {', '.join(required)}.")
    return {name: str(value) for name, value in fields.items()}
