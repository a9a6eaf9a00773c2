"""Provider of vault keys, budgets and the Stripe proxy. The default is the built-in vault."""

from billonce.model.period import Period
from billonce.model.vault import Vault
from billonce.services.stripe.gateway import StripeConnection
from billonce.settings import Settings
from billonce.vault.budgets import Budgets
from billonce.vault.operator_keys import OperatorKeys
from billonce.wiring.vault import VaultDependencies


class VaultProvider:
    def __init__(self, settings: Settings, parts: VaultDependencies) -> None:
        self._settings = settings
        self._parts = parts

    def get_budgets(self) -> Budgets:
        return self._parts.budgets

    def get_operator_keys(self) -> OperatorKeys:
        return self._parts.operator_keys

    def can_poll(self) -> bool:
        return True

    def get_vault(self) -> Vault:
        return self._parts.vault

    def get_proxy_url(self) -> str | None:
        """`None` if this process is to host the proxy itself."""
        return self._settings.proxy_address

    def get_first_key_period(self) -> Period | None:
        """Return the earliest period for which keys can be minted, or `None` if unlimited."""
        return self._settings.billonce_first_period

    def adapt_connection(self, connection: StripeConnection) -> StripeConnection:
        return connection
