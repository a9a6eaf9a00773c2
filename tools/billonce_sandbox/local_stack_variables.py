"""The environment variables that configure each function and the CLI for the sandbox."""

from dataclasses import dataclass

from psycopg2.extensions import make_dsn
from pydantic import SecretStr

from billonce.admin.roles import build_role_url
from billonce.settings import Settings
from billonce_sandbox.montecarlo import MonteCarloSimulator
from billonce_sandbox.montecarlo.simulator import DEFAULT_TABLE

# The files in `events/` name this month, and the webhook is signed with this secret.
PERIOD = "2026-11"
WEBHOOK_SECRET = "sandbox-webhook-secret"
VAULT_FUNCTION = "vault"

# SAM fills a variable that the file leaves out from the template, or from the user's shell.
_CLEARED_VARIABLES = (
    "STRIPE_CONTEXT",
    "BILLONCE_CIRCUIT_BREAKERS",
    "BILLONCE_DATABASE_SECRET_ARN",
    "BILLONCE_DATABASE_USER_SUFFIX",
    "BILLONCE_FALLBACK",
    "BILLONCE_LINE_COLUMNS",
    "BILLONCE_MONTE_CARLO_SECRET_ARN",
    "BILLONCE_PROXY_FUNCTION",
    "BILLONCE_READINESS_QUERY",
    "BILLONCE_ROLE_SECRET_ARNS",
    "BILLONCE_STACK_NAME",
    "BILLONCE_STRIPE_SECRET_ARN",
    "BILLONCE_TERMS_COLUMN",
    "BILLONCE_USAGE_COLUMNS",
    "BILLONCE_USAGE_DATABASE_SECRET_ARN",
    "BILLONCE_USAGE_DATABASE_URL",
    "BILLONCE_WATCHED_MONITORS",
    "BILLONCE_WEBHOOK_SECRET_ARN",
    "STRIPE_SECRET_KEY",
)
_AWS_ONLY_VARIABLES = ("BILLONCE_QUEUE_URL", "BILLONCE_TOPIC_ARN", "BILLONCE_VAULT_FUNCTION")


@dataclass(frozen=True)
class ServiceAddresses:
    """The hostname that clients connect to, and each service's port."""

    host: str
    postgres: int
    stripe: int
    monte_carlo: int
    proxy: int
    aws: int

    def build_url(self, port: int) -> str:
        return f"http://{self.host}:{port}"


def build_function_variables(
    addresses: ServiceAddresses, settings: Settings, monte_carlo: MonteCarloSimulator
) -> dict[str, dict[str, str]]:
    """As in AWS, each function has its own database role, and only the proxy a Stripe key."""

    def build_database_variables(url: SecretStr) -> dict[str, str]:
        # The sandbox's Postgres has no TLS, and a container does not reach it on loopback.
        dsn = make_dsn(
            url.get_secret_value(), host=addresses.host, port=addresses.postgres, sslmode="disable"
        )
        return {"DATABASE_URL": dsn}

    assert settings.stripe_secret_key
    aws = addresses.build_url(addresses.aws)
    return {
        "Parameters": {
            **dict.fromkeys(_CLEARED_VARIABLES, ""),
            "AWS_ENDPOINT_URL_LAMBDA": aws,
            "AWS_ENDPOINT_URL_SNS": aws,
            "AWS_ENDPOINT_URL_SQS": aws,
            "BILLONCE_FIRST_PERIOD": PERIOD,
            "BILLONCE_GATE": "montecarlo",
            "BILLONCE_PROXY_URL": addresses.build_url(addresses.proxy),
            "BILLONCE_QUEUE_URL": f"{aws}/000000000000/work",
            "BILLONCE_TOPIC_ARN": "arn:aws:sns:us-east-1:000000000000:notices",
            "BILLONCE_USAGE": settings.billonce_usage,
            "BILLONCE_VAULT_FUNCTION": VAULT_FUNCTION,
            "BILLONCE_WATCHED_TABLES": DEFAULT_TABLE,
            "BILLONCE_WEBHOOK_SECRET": WEBHOOK_SECRET,
            "BILLONCE_WORKERS": "8",
            "MCD_API_ENDPOINT": f"{addresses.build_url(addresses.monte_carlo)}/graphql",
            "MCD_DEFAULT_API_ID": monte_carlo.key_id,
            "MCD_DEFAULT_API_TOKEN": monte_carlo.token,
            "STRIPE_API_BASE": addresses.build_url(addresses.stripe),
        },
        "AdminFunction": build_database_variables(settings.ledger_url),
        "BillingFunction": build_database_variables(build_role_url(settings, "billing")),
        "VaultFunction": build_database_variables(build_role_url(settings, "minting")),
        "ProxyFunction": build_database_variables(build_role_url(settings, "proxy"))
        | {"STRIPE_SECRET_KEY": settings.stripe_secret_key.get_secret_value()},
    }


def build_shell_variables(
    addresses: ServiceAddresses, settings: Settings, monte_carlo: MonteCarloSimulator
) -> dict[str, str]:
    """Settings that the sandbox does not use are "", to mask a real database URL or key."""
    functions = build_function_variables(addresses, settings, monte_carlo)
    variables = functions["Parameters"] | functions["AdminFunction"]
    return {
        name: "" if name in _AWS_ONLY_VARIABLES else variables.get(name, "")
        for name in map(str.upper, Settings.model_fields)
    }
