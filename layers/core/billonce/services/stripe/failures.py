"""Classifies a failed Stripe request: whether it is retryable, and whether it may have applied."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import stripe

from billonce.model.payments import MANDATE_DECLINES
from billonce.model.result import Cause, RunStoppedError
from billonce.model.vault import (
    APPROVAL_REQUIRED_CODE,
    PAUSED_CODE,
    PERIOD_CLOSED_CODE,
    SPEND_CAP_CODE,
)

_VAULT_KEY = re.compile(r"vault_key_\w+")
_CUSTOMER_ERROR_PARAMETERS = ("amount", "currency", "customer", "mandate", "payment_method")
_CUSTOMER_ERROR_CODES = (
    "amount_too_large",
    "amount_too_small",
    "bank_account_restricted",
    "bank_account_unusable",
    "bank_account_unverified",
    "charge_exceeds_transaction_limit",
    "payment_intent_incompatible_payment_method",
    "payment_intent_mandate_invalid",
    "payment_method_bank_account_blocked",
    "payment_method_currency_mismatch",
    "payment_method_unexpected_state",
)


class Kind(Enum):
    # The charge was attempted and declined.
    DECLINED = auto()
    # The request is invalid. Not retryable.
    REJECTED = auto()
    # Stripe stored an error, or other parameters, under this idempotency key.
    KEY_USED_UP = auto()
    # Not processed. Retryable.
    RATE_LIMITED = auto()
    OBJECT_BUSY = auto()
    VAULT_DOWN = auto()
    # The outcome is unknown. Retryable with the same idempotency key.
    NO_ANSWER = auto()
    KEY_EXPIRED = auto()
    KEY_REJECTED = auto()
    SPEND_CAP = auto()
    # The vault did not forward it: billing is paused, or the period is closed.
    PAUSED = auto()
    # Stripe queued it for a reviewer. It may still take effect, and must not be sent again.
    AWAITING_APPROVAL = auto()


@dataclass(eq=False)
class StripeFailure(Exception):
    kind: Kind
    code: str | None
    message: str
    error: dict[str, Any]
    # Whether this attempt or an earlier one may have taken effect.
    maybe_applied: bool = False
    # The `Stripe-Rate-Limited-Reason` header, if present.
    limiter: str | None = None

    def __str__(self) -> str:
        return self.message

    @property
    def blames_customer(self) -> bool:
        """Whether the error is specific to this customer. Any other may affect all customers."""
        named = (
            self.error.get("param") in _CUSTOMER_ERROR_PARAMETERS or "payment_method" in self.error
        )
        return self.kind is Kind.REJECTED and (named or self.code in _CUSTOMER_ERROR_CODES)

    @property
    def wants_mandate(self) -> bool:
        """Some of these errors have no code, so the message counts too."""
        if self.kind is Kind.DECLINED:
            return (self.error.get("decline_code") or self.code) in MANDATE_DECLINES
        error_text = f"{self.code} {self.error.get('param')} {self.message}".lower()
        return self.kind is Kind.REJECTED and "mandate" in error_text

    @property
    def is_outage(self) -> bool:
        return self.kind in (Kind.NO_ANSWER, Kind.VAULT_DOWN, Kind.KEY_USED_UP)


def _classify_status(status: int | None, code: str | None, error_type: str | None) -> Kind:
    # The SDK raises any 402 as a card error, so the proxy's codes are read before the status.
    by_code = {
        SPEND_CAP_CODE: Kind.SPEND_CAP,
        PAUSED_CODE: Kind.PAUSED,
        PERIOD_CLOSED_CODE: Kind.PAUSED,
        APPROVAL_REQUIRED_CODE: Kind.AWAITING_APPROVAL,
        "vault_key_expired": Kind.KEY_EXPIRED,
        "vault_unavailable": Kind.VAULT_DOWN,
        "lock_timeout": Kind.OBJECT_BUSY,
    }
    by_status = {
        400: Kind.KEY_USED_UP if error_type == "idempotency_error" else Kind.REJECTED,
        401: Kind.KEY_REJECTED,
        402: Kind.DECLINED if error_type == "card_error" else Kind.REJECTED,
        403: Kind.KEY_REJECTED,
        404: Kind.REJECTED,
        429: Kind.RATE_LIMITED,
        500: Kind.KEY_USED_UP,
    }
    return by_code.get(code or "") or by_status.get(status or 0, Kind.NO_ANSWER)


def classify_error(raised: stripe.StripeError) -> StripeFailure:
    body = raised.json_body if isinstance(raised.json_body, dict) else {}
    error = body.get("error") or {}
    status = raised.http_status
    kind = _classify_status(status, error.get("code"), error.get("type"))
    # Keep only Stripe's `error.message`. The SDK's message may contain a URL or a whole response.
    message = error.get("message") or (f"HTTP {status}" if status else "no answer")
    maybe_applied = kind in (Kind.NO_ANSWER, Kind.AWAITING_APPROVAL) or status == 500
    return StripeFailure(
        kind,
        error.get("code"),
        _VAULT_KEY.sub("a vault key", str(message))[:300],
        error,
        maybe_applied,
        (raised.headers or {}).get("Stripe-Rate-Limited-Reason"),
    )


def build_stop_if_fatal(failure: StripeFailure) -> RunStoppedError | None:
    """Return a run-stopping error if `failure` would affect every customer, else `None`."""
    if failure.kind is Kind.SPEND_CAP:
        return RunStoppedError(Cause.SPEND_CAP, f"The spend cap was reached: {failure}")
    if failure.kind is Kind.PAUSED:
        is_closed = failure.code == PERIOD_CLOSED_CODE
        return RunStoppedError(Cause.CLOSED_IN_VAULT if is_closed else Cause.PAUSED, str(failure))
    if failure.kind is Kind.AWAITING_APPROVAL:
        return RunStoppedError(
            Cause.KEY_REJECTED, f"Billing needs a key with no approval rule: {failure}"
        )
    if failure.kind is Kind.KEY_REJECTED:
        return RunStoppedError(Cause.KEY_REJECTED, f"A key was rejected: {failure}")
    if failure.kind is Kind.KEY_EXPIRED:
        return RunStoppedError(
            Cause.KEY_EXPIRED, "The vault key expired, and no new one was accepted in time."
        )
    return None


def build_unavailable_stop(failure: StripeFailure) -> RunStoppedError:
    """Return the run-stopping error for the `failure` of a request that the run requires."""
    if failure.kind is Kind.VAULT_DOWN:
        return RunStoppedError(
            Cause.VAULT_UNAVAILABLE, f"The vault's proxy is unavailable: {failure}"
        )
    return build_stop_if_fatal(failure) or RunStoppedError(
        Cause.STRIPE_UNAVAILABLE, f"Stripe, or the proxy before it, is unavailable: {failure}"
    )
