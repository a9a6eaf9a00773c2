"""Stripe test account credentials: the only user settings that a rehearsal reads."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from pydantic import SecretStr

from billonce.model.errors import BadInput, Refused
from billonce.settings import (
    get_stripe_key_mode,
    is_organization_key,
    require_setting,
    require_stripe_context,
)

BILLING_KEY = "STRIPE_SECRET_KEY"
SETUP_KEY = "STRIPE_SETUP_KEY"

_TEST_KEY = re.compile(r"[sr]k_(org_)?test_[!-~]+")
# Stripe's messages quote a key's first and last characters.
_QUOTED_KEY = re.compile(r"\b[sr]k_(org_|test_|live_)[\w*]*")


@dataclass(frozen=True)
class StripeCredentials:
    billing_key: str = field(repr=False)
    setup_key: str = field(repr=False)
    api_base: str | None
    context: str | None

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Self:
        """Read the credentials from `environment`. Reject any key without a test-mode prefix."""
        # As with every setting, names are case-insensitive and an empty value means unset.
        variables = {name.upper(): value.strip() or None for name, value in environment.items()}
        billing_key = require_setting(variables.get(BILLING_KEY), BILLING_KEY, "a Stripe test key")
        setup_key = variables.get(SETUP_KEY) or billing_key
        context = variables.get("STRIPE_CONTEXT")
        for variable, key in ((BILLING_KEY, billing_key), (SETUP_KEY, setup_key)):
            _require_test_key(variable, key)
            require_stripe_context(SecretStr(key), context)
        return cls(billing_key, setup_key, variables.get("STRIPE_API_BASE"), context)

    @property
    def settings(self) -> dict[str, str]:
        """The settings passed to `App`, which exclude `setup_key`."""
        values = {
            "stripe_secret_key": self.billing_key,
            "stripe_api_base": self.api_base,
            "stripe_context": self.context,
        }
        return {name: value for name, value in values.items() if value}

    def get_stripe_context(self, key: str) -> str | None:
        """Return the context for the billing key (as the proxy does) or an organization key."""
        needs_context = key == self.billing_key or is_organization_key(SecretStr(key))
        return self.context if needs_context else None


def redact_keys(text: str) -> str:
    return _QUOTED_KEY.sub("[key]", text)


def _require_test_key(variable: str, key: str) -> None:
    if get_stripe_key_mode(SecretStr(key)) == "live":
        raise Refused(f"{variable} is a live key. A rehearsal takes only test keys.")
    if not _TEST_KEY.fullmatch(key):
        raise BadInput(
            f"{variable} does not show that it is a test key."
            " Use one that starts with sk_test_, rk_test_ or sk_org_test_."
        )
