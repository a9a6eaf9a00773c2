"""Keybrake in place of the built-in vault. Its budgets are derived from the ledger."""

from collections.abc import Callable
from dataclasses import replace

from billonce.db import Database
from billonce.ledger.ledger import Ledger
from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.model.record import COLLECTABLE, IN_FLIGHT, State
from billonce.model.terms import needs_invoice
from billonce.model.vault import Vault
from billonce.services.stripe.gateway import StripeConnection
from billonce.settings import Settings
from billonce.vault import keybrake
from billonce.vault.budgets import Budgets
from billonce.vault.keybrake import BudgetsFromLedger, Keybrake
from billonce.vault.keybrake_errors import ErrorTranslatingClient
from billonce.vault.operator_keys import OperatorKeys
from billonce.wiring.provider import VaultProvider
from billonce.wiring.vault import VaultDependencies


class KeybrakeProvider(VaultProvider):
    def __init__(
        self, settings: Settings, parts: VaultDependencies, ledger: Callable[[], Ledger]
    ) -> None:
        super().__init__(settings, parts)
        self._ledger = ledger

    def get_budgets(self) -> Budgets:
        return build_ledger_budgets(self._settings, self._parts.database, self._ledger())

    def get_vault(self) -> Vault:
        mint_url, api_key = self._settings.keybrake_mint_url, self._settings.keybrake_api_key
        assert api_key is not None
        self._require_no_invoices()
        return Keybrake(mint_url, api_key, self.get_budgets(), self._ledger().clock)

    def can_poll(self) -> bool:
        """Keybrake authorizes by path, so a key that could list refunds could also create them."""
        return False

    def get_operator_keys(self) -> OperatorKeys:
        raise BadInput(
            "Keybrake cannot limit a key to one refund, so billonce makes none through it. Refund"
            " in Stripe's Dashboard, or unset KEYBRAKE_API_KEY to use the built-in vault."
        )

    def get_proxy_url(self) -> str:
        return self._settings.billonce_proxy_url or keybrake.PROXY_URL

    def get_first_key_period(self) -> None:
        """Keybrake has no first-period limit."""

    def adapt_connection(self, connection: StripeConnection) -> StripeConnection:
        return replace(connection, http_client=ErrorTranslatingClient(connection.http_client))

    def _require_no_invoices(self) -> None:
        """Keybrake authorizes by path, so a key that could list invoices could finalize any."""
        settings = self._settings
        invoicing = {
            "BILLONCE_COLLECTION": needs_invoice(settings.billonce_collection),
            # Any row could ask for an invoice, so the catch-up must be able to list them.
            "BILLONCE_TERMS_COLUMN": settings.billonce_terms_column,
            "BILLONCE_FALLBACK": settings.billonce_fallback,
            "BILLONCE_AUTOMATIC_TAX": settings.billonce_automatic_tax,
        }
        refusal = (
            "Keybrake is not known to cap invoices, so billonce uses none through it."
            " Unset KEYBRAKE_API_KEY to use the built-in vault"
        )
        if names := [name for name, is_set in invoicing.items() if is_set]:
            raise BadInput(f"{refusal}, or unset {' and '.join(names)}.")
        if self._ledger().records.has_any_invoice():
            raise BadInput(f"{refusal}: this ledger has invoices, which must be read at Stripe.")


def build_ledger_budgets(settings: Settings, vault: Database, ledger: Ledger) -> BudgetsFromLedger:
    def get_spent_cents(period: Period) -> dict[str, int]:
        totals = ledger.records.get_totals(period)
        return {
            currency: totals.sum_cents(currency, IN_FLIGHT | {State.PAID})
            for currency in totals.currencies
        }

    def get_billed_cents(period: Period) -> dict[str, int]:
        """Until the plan's totals are accepted, only spent amounts count as billed."""
        opened = ledger.periods.get(period)
        if opened is None or opened.collecting_since is None:
            return get_spent_cents(period)
        totals = ledger.records.get_totals(period)
        written_off = ledger.records.sum_declined_write_offs(period)
        return {
            currency: totals.sum_cents(currency, COLLECTABLE) + written_off.get(currency, 0)
            for currency in {*totals.currencies, *written_off}
        }

    return BudgetsFromLedger(
        vault,
        ledger.clock,
        get_spent_cents,
        billed=get_billed_cents,
        headroom_percent=settings.billonce_headroom_percent,
        growth_limit_percent=settings.billonce_growth_limit_percent,
    )
