"""Dependencies of operator commands."""

from typing import Protocol

from billonce.billing.context import Billing
from billonce.ledger.ledger import Ledger
from billonce.model.clock import Clock
from billonce.model.rules import Rules
from billonce.services.usage import UsageSource
from billonce.settings import Settings
from billonce.vault.budgets import Budgets
from billonce.vault.operator_keys import OperatorKeys


class AdminContext(Protocol):
    """Dependencies are built lazily, so a command requires only the settings that it uses."""

    @property
    def settings(self) -> Settings: ...
    @property
    def actor(self) -> str: ...
    @property
    def clock(self) -> Clock: ...
    @property
    def rules(self) -> Rules: ...
    @property
    def ledger(self) -> Ledger: ...
    @property
    def usage(self) -> UsageSource: ...
    @property
    def budgets(self) -> Budgets: ...
    @property
    def operator_keys(self) -> OperatorKeys: ...
    @property
    def billing(self) -> Billing: ...
