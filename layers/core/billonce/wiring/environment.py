"""Lambda settings: environment variables, plus secrets resolved from their ARNs."""

import os
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from pydantic import SecretStr

from billonce.model.errors import BadInput
from billonce.services.aws.secrets import read_fields, read_object, read_secret
from billonce.settings import Settings, load_settings, require_setting
lazy from billonce.services.usage.warehouse.url import build_url_from_secret, get_warehouse_scheme

_URL_SCHEMES = ("postgresql://", "postgres://")


def load_function_settings() -> Settings:
    return load_settings(**read_secret_settings())


def read_secret_settings() -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    if arn := os.environ.get("BILLONCE_DATABASE_SECRET_ARN"):
        overrides["database_url"] = _read_stack_database_url(arn)
    if arn := os.environ.get("BILLONCE_USAGE_DATABASE_SECRET_ARN"):
        overrides["billonce_usage_database_url"] = _read_usage_database_url(arn)
    if arn := os.environ.get("BILLONCE_STRIPE_SECRET_ARN"):
        overrides["stripe_secret_key"] = _read_stripe_key(arn)
    if arn := os.environ.get("BILLONCE_MONTE_CARLO_SECRET_ARN"):
        fields = read_fields(arn, "mcd_id", "mcd_token")
        overrides.update(
            mcd_default_api_id=fields["mcd_id"], mcd_default_api_token=fields["mcd_token"]
        )
    if arns := os.environ.get("BILLONCE_ROLE_SECRET_ARNS"):
        overrides["billonce_role_passwords"] = dict(
            _read_credentials(arn) for arn in arns.split(",") if arn
        )
    return overrides


def _read_stripe_key(arn: str) -> str:
    key = read_secret(arn)
    if key.startswith("{"):
        raise BadInput(f"The secret {arn} must be the Stripe key as plain text, not JSON.")
    return key


def _read_stack_database_url(arn: str) -> str:
    """Take only the credentials from the secret, so that every function uses the same database."""
    host, port, name = (
        require_setting(os.environ.get(variable), variable, "that part of the database's address")
        for variable in (f"BILLONCE_DATABASE_{part}" for part in ("HOST", "PORT", "NAME"))
    )
    user, password = _read_credentials(arn)
    # The owner's secret may have the suffix already.
    suffix = os.environ.get("BILLONCE_DATABASE_USER_SUFFIX", "")
    user = user.removesuffix(suffix) + suffix
    return _build_postgres_url(
        user, password, host, port, name, os.environ.get("BILLONCE_DATABASE_SSL_MODE")
    )


def _read_usage_database_url(arn: str) -> str:
    if (text := read_secret(arn)).startswith(_URL_SCHEMES) or get_warehouse_scheme(SecretStr(text)):
        return text
    if url := build_url_from_secret(read_object(arn) or {}):
        return url
    names = ("username", "password", "host", "port", "dbname")
    try:
        fields = read_fields(arn, *names)
    except BadInput as error:
        raise BadInput(
            f"{error} For Snowflake it has url and either private_key or token. For BigQuery it"
            " is a service account's key file, or a federated credential configuration with url."
        ) from None
    user, password, host, port, name = (fields[name] for name in names)
    return _build_postgres_url(user, password, host, port, name, fields.get("sslmode"))


def _read_credentials(arn: str) -> tuple[str, str]:
    if not (text := read_secret(arn)).startswith(_URL_SCHEMES):
        fields = read_fields(arn, "username", "password")
        return fields["username"], fields["password"]
    try:
        url = urlsplit(text)
    except ValueError:
        url = urlsplit("")
    if not url.username or not url.password:
        raise BadInput(f"The secret {arn} must be a URL like postgresql://user:password@host/name.")
    return unquote(url.username), unquote(url.password)


def _build_postgres_url(
    user: str, password: str, host: str, port: str, name: str, ssl_mode: str | None
) -> str:
    user, password, name = (quote(part, safe="") for part in (user, password, name))
    query = f"?sslmode={ssl_mode}" if ssl_mode else ""
    return f"postgresql://{user}:{password}@{host}:{port}/{name}{query}"
