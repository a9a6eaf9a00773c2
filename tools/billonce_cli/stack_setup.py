"""Store setup answers: secrets in Secrets Manager, and parameters in a git-ignored file."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import boto3
from botocore.exceptions import ClientError

from billonce.model.errors import BadInput
from billonce.services.aws.invoking import get_error_code
from billonce_cli.stack import READING, fetch_stack_outputs, translate_aws_errors

STACK_NAME = r"[A-Za-z][A-Za-z0-9-]{0,127}"
# These fit a new account's quotas.
RECOMMENDED = {
    "ProxyAccess": "private",
    "SeparatePermissions": "true",
    "MemorySize": "512",
    # Behind a private proxy, more workers take no more executions or connections.
    "Workers": "128",
}
_SECRET_NAMES = {
    "DatabaseOwnerSecretArn": "database-owner",
    "UsageDatabaseSecretArn": "usage-database",
    "StripeSecretArn": "stripe",
    "MonteCarloSecretArn": "monte-carlo",
}


@dataclass
class Answers:
    parameters: dict[str, str] = field(default_factory=lambda: dict(RECOMMENDED))
    # Secret values, keyed by the stack parameter that receives the secret's ARN.
    secrets: dict[str, str] = field(default_factory=dict, repr=False)


class AwsAccount:
    def __init__(self, region: str | None) -> None:
        with translate_aws_errors("reach AWS"):
            self._session = boto3.Session(region_name=region)
            # Fail on missing credentials before the first prompt.
            self.region: str = self._secrets.meta.region_name
            self.id = self._session.client("sts", config=READING).get_caller_identity()["Account"]

    def fetch_outputs(self, stack_name: str) -> dict[str, str]:
        return fetch_stack_outputs(self._session, stack_name)

    def store_secrets(self, stack_name: str, secrets: Mapping[str, str]) -> dict[str, str]:
        """Store `secrets` and return their ARNs, keyed by stack parameter."""
        return {
            parameter: self._store_secret(f"{stack_name}/{_SECRET_NAMES[parameter]}", value)
            for parameter, value in secrets.items()
        }

    @cached_property
    def _secrets(self) -> Any:
        return self._session.client("secretsmanager", config=READING)

    def _store_secret(self, name: str, value: str) -> str:
        """A secret is never overwritten, as a deployed stack may be using it."""
        with translate_aws_errors(f"store the secret {name}"):
            try:
                return str(self._secrets.create_secret(Name=name, SecretString=value)["ARN"])
            except ClientError as error:
                if get_error_code(error) != "ResourceExistsException":
                    raise
            existing = self._secrets.get_secret_value(SecretId=name)
        if existing.get("SecretString") != value:
            raise BadInput(
                f"The secret {name} exists, and has another value. Change it in Secrets Manager,"
                " or choose another --stack."
            )
        return str(existing["ARN"])


def get_new_config_path(stack_name: str) -> Path:
    """Return the SAM config path next to template.yaml. Raise `BadInput` if it exists."""
    if not re.fullmatch(STACK_NAME, stack_name):
        raise BadInput("A stack's name starts with a letter, and has letters, digits and hyphens.")
    if not Path("template.yaml").is_file():
        raise BadInput("There is no template.yaml here. Run this in the clone of billonce.")
    path = Path(f"samconfig.{stack_name}.toml")
    if path.exists():
        raise BadInput(f"{path} exists. Edit it, or delete it to answer the questions again.")
    return path


def write_config(path: Path, stack_name: str, region: str, parameters: Mapping[str, str]) -> None:
    quoted = (name + '="' + value.replace('"', '\\"') + '"' for name, value in parameters.items())
    lines = [
        "# Written by `billonce setup`. docs/stack.md lists the other parameters.",
        "version = 0.1",
        "",
        "[default.deploy.parameters]",
        f'stack_name = "{stack_name}"',
        f'region = "{region}"',
        'capabilities = "CAPABILITY_IAM"',
        "confirm_changeset = true",
        "resolve_s3 = true",
        "parameter_overrides = [",
        *(f"    {json.dumps(each, ensure_ascii=False)}," for each in quoted),
        "]",
    ]
    try:
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from None
