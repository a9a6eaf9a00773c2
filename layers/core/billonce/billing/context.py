"""The dependencies and options of a run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from enum import StrEnum
from threading import Event

from billonce.ledger.ledger import Ledger
from billonce.model.alerts import DataMonitor
from billonce.model.errors import BillonceError
from billonce.model.period import Period
from billonce.model.result import RunStoppedError
from billonce.model.rules import Rules
from billonce.model.vault import Vault
from billonce.services.stripe.failures import (
    Kind,
    StripeFailure,
    build_stop_if_fatal,
    build_unavailable_stop,
)
from billonce.services.stripe.gateway import Gateway, StripeConnection
from billonce.services.stripe.keys import LeasedKey
from billonce.services.stripe.mode import ModeGuard
from billonce.services.stripe.pacer import Pacer
from billonce.services.usage import UsageSource

_MIN_KEY_LIFETIME = timedelta(hours=1)


def compute_key_lifetime(run_seconds: float | None) -> timedelta:
    """Three times `run_seconds`, and at least an hour. A run renews a key that expires."""
    return max(_MIN_KEY_LIFETIME, timedelta(seconds=3 * (run_seconds or 0)))


def get_infinite_timeout() -> float:
    return float("inf")


@dataclass(frozen=True)
class Billing:
    ledger: Ledger
    rules: Rules
    usage: UsageSource
    vault: Vault
    stripe: StripeConnection
    # A monitor caches its responses, so each run creates one. `None` disables the gate.
    new_monitor: Callable[[], DataMonitor | None]
    # Whether the vault lets a billing key read events and refunds.
    can_poll: bool = True
    # Remaining time for resumable work outside a run.
    seconds_left: Callable[[], float] = get_infinite_timeout

    def lease_key(self, period: Period, label: str, run_seconds: float | None = None) -> LeasedKey:
        opened = self.ledger.periods.get(period)
        namespace = opened.namespace if opened else self.rules.namespace
        return LeasedKey(self.vault, period, namespace, label, compute_key_lifetime(run_seconds))

    @contextmanager
    def open_gateway(self, period: Period, action: str) -> Iterator[Gateway]:
        """For work outside a run, which has no `RunResult`: failures raise `BillonceError`."""
        mode = ModeGuard(self.ledger.periods.is_stripe_live())
        try:
            with self.lease_key(period, f"{action} by {self.ledger.actor}") as key:
                mode.require_allowed_mode(key.get_or_mint_key().live)
                yield Gateway(self.stripe, key, Pacer(self.rules.rate), mode)
        except StripeFailure as failure:
            if failure.kind is Kind.REJECTED and not build_stop_if_fatal(failure):
                raise BillonceError(f"Stripe refused a call: {failure}") from failure
            raise BillonceError(build_unavailable_stop(failure).reason) from failure
        except RunStoppedError as stop:
            raise BillonceError(stop.reason) from stop


class Trigger(StrEnum):
    SCHEDULE = "schedule"
    MANUAL = "manual"
    RETRY = "retry"
    WEBHOOK = "webhook"
    SWEEP = "sweep"
    CONTINUATION = "continuation"

    @property
    def opens_period(self) -> bool:
        return self in (Trigger.SCHEDULE, Trigger.MANUAL)


@dataclass(frozen=True)
class Progress:
    # `settling`, `checking`, `planning`, `catching up` or `collecting`.
    step: str
    done: int = 0
    total: int | None = None


@dataclass(frozen=True)
class RunOptions:
    trigger: Trigger = Trigger.MANUAL
    # If False, a live Stripe key is rejected.
    allow_live: bool = True
    # Timeout, after which no new work starts.
    seconds: float | None = None
    # When set, no new work starts.
    interrupt: Event = field(default_factory=Event)
    # Called from the workers' threads too.
    on_progress: Callable[[Progress], object] = lambda progress: None
    # Collect from these customers alone. With none at all, the run only prepares the period.
    customer_ids: Sequence[str] | None = None
