"""Every environment variable that billonce reads. `docs/settings.md` explains them."""

import json
import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from billonce.model.errors import BadInput
from billonce.model.hosts import is_https_or_local
from billonce.model.idempotency import DEFAULT_NAMESPACE
from billonce.model.period import Period
from billonce.model.permissions import Permission
from billonce.model.terms import CHARGE, TERMS_ADVICE, TERMS_PATTERN, is_net, normalize_terms
from billonce.model.vault import DEFAULT_GROWTH_LIMIT_PERCENT, DEFAULT_HEADROOM_PERCENT

StripeMode = Literal["live", "test"]
INVOKE_SCHEME = "lambda://"


def _parse_comma_list(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return [item.strip() for item in value.split(",") if item.strip()]


def _parse_column_mapping(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    pairs = [item.partition("=") for item in _parse_comma_list(value)]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("write it as amount_cents=total,customer_id=account")
    return {field_name.strip().lower(): column_name.strip() for field_name, _, column_name in pairs}


def _parse_json(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


def _parse_period(value: Any) -> Period:
    try:
        return Period.parse(str(value))
    except BadInput as error:
        raise ValueError(str(error).rstrip(".")) from None


def _parse_terms(value: Any) -> str:
    if not re.match(TERMS_PATTERN, terms := normalize_terms(str(value))):
        raise ValueError(f"use {TERMS_ADVICE}")
    return terms


def _parse_net_terms(value: Any) -> str:
    if not is_net(terms := normalize_terms(str(value))):
        raise ValueError("use net and a number of days, such as net7")
    return terms


def _parse_retry_days(value: Any) -> Any:
    return [] if value == "none" else _parse_comma_list(value)


def _require_https(url: str) -> str:
    if not is_https_or_local(url):
        raise ValueError("use https://, since http:// is accepted only for a local address")
    return url


CommaList = Annotated[list[str], NoDecode, BeforeValidator(_parse_comma_list)]
PeriodText = Annotated[Period, PlainValidator(_parse_period)]
Url = Annotated[str, Field(pattern=r"^https?://\S+$"), AfterValidator(_require_https)]


class Settings(BaseSettings):
    """A field is read from the variable of its own name, in upper case."""

    model_config = SettingsConfigDict(env_ignore_empty=True, hide_input_in_errors=True, frozen=True)

    database_url: SecretStr | None = None
    billonce_vault_database_url: SecretStr | None = None
    # Postgres truncates identifiers at 63 bytes, and the longest role suffix takes eight.
    billonce_role_prefix: str = Field("billonce", pattern=r"^[a-z][a-z0-9_]{0,54}$")
    billonce_role_passwords: Annotated[
        dict[str, SecretStr], NoDecode, BeforeValidator(_parse_json)
    ] = {}
    billonce_database_user_suffix: str = Field("", pattern=r"^(\.[\w-]+)?$")
    billonce_proxy_connections: int = Field(0, ge=0, le=100_000)
    billonce_permission: Permission = "approve"
    billonce_second_person: bool = False

    billonce_usage: str = "usage_events_daily"
    billonce_usage_database_url: SecretStr | None = None
    billonce_usage_columns: Annotated[
        dict[str, str], NoDecode, BeforeValidator(_parse_column_mapping)
    ] = {}
    billonce_line_columns: CommaList = []
    billonce_terms_column: str | None = None
    billonce_readiness_query: str | None = None

    stripe_secret_key: SecretStr | None = None
    stripe_context: str | None = Field(None, pattern=r"^acct_[A-Za-z0-9_/]{1,250}$")
    stripe_api_base: Url = "https://api.stripe.com"
    billonce_proxy_url: Url | None = None
    billonce_vault_function: str | None = None
    billonce_headroom_percent: int = Field(DEFAULT_HEADROOM_PERCENT, ge=100, le=10_000)
    billonce_growth_limit_percent: int = Field(DEFAULT_GROWTH_LIMIT_PERCENT, ge=100, le=100_000)
    keybrake_api_key: SecretStr | None = None
    keybrake_mint_url: Url = "https://api.keybrake.com/vault-keys"

    billonce_gate: Literal["montecarlo", "none"] = "montecarlo"
    billonce_gate_seconds: float = Field(15, gt=0, le=3600)
    mcd_default_api_id: str | None = None
    mcd_default_api_token: SecretStr | None = None
    mcd_api_endpoint: Url = "https://api.getmontecarlo.com/graphql"
    billonce_watched_tables: CommaList = []
    billonce_watched_monitors: CommaList = []
    billonce_ignored_alert_types: CommaList = []
    billonce_ignored_priorities: CommaList = []
    billonce_circuit_breakers: CommaList = []
    billonce_alert_lookback_days: int = Field(180, ge=1, le=180)

    billonce_first_period: Annotated[PeriodText | None, NoDecode] = None
    billonce_namespace: str = Field(DEFAULT_NAMESPACE, pattern=r"^[\w.:/-]{1,100}$")
    billonce_rate: float = Field(20, gt=0, le=1_000_000)
    billonce_workers: int = Field(64, ge=1, le=1024)
    # Card networks limit retries, and Stripe advises at most eight.
    billonce_retry_days: Annotated[
        list[Annotated[int, Field(ge=1, le=60)]],
        NoDecode,
        BeforeValidator(_parse_retry_days),
        Field(max_length=8),
    ] = [2, 5, 7]
    billonce_jump_factor: int = Field(5, ge=2, le=1_000_000)
    billonce_jump_floor: int = Field(200, ge=0, le=1_000_000)
    billonce_earlier_descriptions: Annotated[
        list[Annotated[str, Field(pattern=r"\{period\}")]],
        NoDecode,
        BeforeValidator(_parse_comma_list),
    ] = ["Usage billing for {period}", "Billing for {period}"]

    billonce_collection: Annotated[str, PlainValidator(_parse_terms)] = CHARGE
    billonce_fallback: Annotated[str, PlainValidator(_parse_net_terms)] | None = None
    billonce_automatic_tax: bool = False

    # The stack sets these for its functions.
    billonce_stack_name: str | None = None
    billonce_proxy_function: str | None = None
    billonce_queue_url: str | None = None
    billonce_topic_arn: str | None = None
    billonce_overdue_days: int = Field(3, ge=1, le=365)
    billonce_retention_days: int = Field(400, ge=1, le=36_500)

    @property
    def ledger_url(self) -> SecretStr:
        return require_setting(
            self.database_url, "DATABASE_URL", "postgresql://user:password@host/name"
        )

    @property
    def vault_url(self) -> SecretStr:
        return self.billonce_vault_database_url or self.ledger_url

    @property
    def proxy_is_private(self) -> bool:
        return bool(self.billonce_proxy_function and not self.billonce_proxy_url)

    @property
    def proxy_address(self) -> str | None:
        """The proxy's URL or `lambda://` address. `None` if this process hosts the proxy."""
        if self.proxy_is_private:
            return f"{INVOKE_SCHEME}{self.billonce_proxy_function}"
        return self.billonce_proxy_url

    @property
    def stripe_key_mode(self) -> StripeMode | None:
        return get_stripe_key_mode(self.stripe_secret_key) if self.stripe_secret_key else None

    @property
    def stripe_key_is_live(self) -> bool:
        """True for a live key, and for an organization key with no mode, which may be live."""
        key, mode = self.stripe_secret_key, self.stripe_key_mode
        return mode == "live" or (mode is None and key is not None and is_organization_key(key))


def get_stripe_key_mode(stripe_key: SecretStr) -> StripeMode | None:
    """None if the key names no mode. Stripe does not promise that an organization's key does."""
    secret = stripe_key.get_secret_value()
    return "live" if "_live_" in secret else "test" if "_test_" in secret else None


def is_organization_key(stripe_key: SecretStr) -> bool:
    return stripe_key.get_secret_value().strip().startswith("sk_org")


def require_stripe_context(stripe_key: SecretStr | None, context: str | None) -> None:
    if stripe_key and is_organization_key(stripe_key) and not context:
        raise BadInput(
            "The Stripe key is an organization's, so it needs to be told which account bills."
            " Set STRIPE_CONTEXT, or the stack's StripeContext, to that account's id (acct_...)."
        )


def load_settings(**overrides: Any) -> Settings:
    """Load settings from the environment. `overrides` take precedence."""
    try:
        return Settings(**overrides)
    except ValidationError as error:
        first_error = error.errors(include_input=False)[0]
        detail = first_error["msg"].removeprefix("Value error, ")
        raise BadInput(f"{str(first_error['loc'][0]).upper()} is not valid: {detail}.") from None


def require_setting[Value](value: Value | None, variable: str, description: str) -> Value:
    if not value:
        raise BadInput(f"{variable} is not set. Set it to {description}.")
    return value
