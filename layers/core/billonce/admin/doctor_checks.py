"""Types and helpers shared by the `doctor` checks."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from billonce.admin.context import AdminContext
from billonce.model.alerts import DataMonitor
from billonce.model.errors import BillonceError
from billonce.model.period import Period
from billonce.model.vault import Vault
from billonce.services.stripe.gateway import StripeConnection

logger = logging.getLogger(__name__)


class VaultCapabilities(Protocol):
    def can_poll(self) -> bool: ...
    def get_proxy_url(self) -> str | None: ...
    def get_first_key_period(self) -> Period | None: ...


class DoctorContext(AdminContext, Protocol):
    """Exposes each dependency of `billing` separately, so that one failure masks no other."""

    @property
    def vault(self) -> Vault: ...
    @property
    def stripe(self) -> StripeConnection: ...
    @property
    def vault_provider(self) -> VaultCapabilities: ...
    def create_monitor(self) -> DataMonitor | None: ...


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    detail: str
    remedy: str | None = None
    # True if a prerequisite check failed.
    skipped: bool = False


def run_check(name: str, check: Callable[[], str], remedy: str) -> Finding:
    """Run `check`, which returns a description of what it verified or raises on failure."""
    try:
        return Finding(name, True, check())
    except BillonceError as error:
        return Finding(name, False, str(error), remedy)
    except Exception as error:
        # Only billonce's own messages are known to hold no secret.
        logger.warning("The check of %s raised %s", name, type(error).__name__)
        return Finding(name, False, f"The check failed with {type(error).__name__}.", remedy)


def build_skipped_finding(name: str, prerequisite: Finding) -> Finding:
    remedy = f"Fix the check `{prerequisite.name}` first."
    return Finding(
        name, False, f"Not checked, as it needs `{prerequisite.name}`.", remedy, skipped=True
    )
