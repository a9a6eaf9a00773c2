"""The doctor's checks of the vault and of Stripe. They only read, and move no money."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import cached_property
from typing import Any

import stripe
from pydantic import SecretStr

from billonce.admin.doctor_checks import DoctorContext, Finding, build_skipped_finding, run_check
from billonce.admin.doctor_invoices import run_invoice_checks
from billonce.db import Database
from billonce.model.advice import Advice, Command
from billonce.model.errors import BillonceError
from billonce.model.period import Period
from billonce.model.result import Cause
from billonce.model.suggested_commands import build_command
from billonce.model.vault import Vault, VaultKey
from billonce.services.stripe.failures import Kind, classify_error
from billonce.services.stripe.gateway import Gateway
from billonce.services.stripe.invoice_calls import InvoiceCalls
from billonce.services.stripe.mode import ModeGuard
from billonce.services.stripe.pacer import Pacer
from billonce.services.stripe.reversal_calls import EVENT_TYPES
from billonce.vault.keys import LocalVault

_KEY_LIFETIME = timedelta(minutes=10)
# This period never has a budget, so its key cannot confirm a payment.
_UNBILLED_PERIOD = Period(2000, 1)

_VAULT_REMEDY = Advice(
    "Check that the vault's database is up, then run ",
    Command("migrate"),
    ". In a stack, read the vault function's log.",
)
_ACCESS_REMEDY = (
    "Give the Stripe key write access to PaymentIntents, and read access to Customers, Charges"
    " and PaymentMethods. If no answer came, check the proxy's URL, log and route to Stripe."
)
_MODE_REMEDY = "Use a secret or restricted key, which starts with sk_ or rk_."


def run_payment_checks(
    context: DoctorContext, database: Finding, warnings: list[str] | None = None
) -> Iterator[Finding]:
    """Failures of features that only some accounts need are appended to `warnings`."""
    if not database.ok and context.settings.billonce_vault_database_url is None:
        yield from (
            build_skipped_finding(name, database)
            for name in ("vault", "stripe access", "stripe mode")
        )
        return
    with ExitStack() as exit_stack:
        probe = _PaymentProbe(context, exit_stack)
        vault = run_check("vault", probe.check_vault, _VAULT_REMEDY)
        yield vault
        access, mode = (
            run_check(name, check, remedy) if vault.ok else build_skipped_finding(name, vault)
            for name, check, remedy in (
                ("stripe access", probe.check_stripe_access, _ACCESS_REMEDY),
                ("stripe mode", probe.check_stripe_mode, _MODE_REMEDY),
            )
        )
        yield from (access, mode)
        yield from run_invoice_checks(context, access, probe.create_invoice_calls, probe.warnings)
        if warnings is not None:
            warnings += probe.warnings


def check_refused_periods(context: DoctorContext) -> Iterator[Finding]:
    """Report open periods halted by `STRIPE_REFUSED`, which read-only checks cannot detect."""
    try:
        periods = context.ledger.periods.list_periods()
    except BillonceError:
        # The database checks report ledger failures.
        return
    for opened in periods:
        if opened.cause is Cause.STRIPE_REFUSED and not opened.closed_at:
            yield Finding(
                f"payments for {opened.period}",
                False,
                f"The last run halted. {opened.reason}",
                Advice(
                    "Fix what Stripe names, then run ", build_command("run", opened.period), "."
                ),
            )


class _PaymentProbe:
    """Runs the vault and Stripe checks, and is the `KeySource` for the key that it mints."""

    def __init__(self, context: DoctorContext, exit_stack: ExitStack) -> None:
        self._context = context
        self._exit_stack = exit_stack
        self._live: bool | None = None
        self.warnings: list[str] = []

    def check_vault(self) -> str:
        if period := self._find_billable_period():
            self._key = self._mint_temporary_key(self._context.vault, period)
            self._live = self._key.live
            return f"It lent a key for {period}."
        # The vault mints no key until the first period ends, but the Stripe key must be testable
        # before then. The owner of the vault's tables can mint one directly.
        self._context.vault.revoke("vk_doctor")
        database = self._exit_stack.enter_context(Database(self._context.settings.vault_url))
        self._key = self._mint_temporary_key(
            LocalVault(database, self._context.clock, live=False), _UNBILLED_PERIOD
        )
        return f"It answers, and will lend keys once {self._context.rules.first_period} has ended."

    def check_stripe_access(self) -> str:
        self._check_read_access("Customers", self._api.customers.retrieve, "cus_billonce_doctor")
        self._check_read_access("PaymentIntents", self._api.payment_intents.list, {"limit": 1})
        self._check_read_access("Charges", self._api.charges.list, {"limit": 1})
        try:
            self._check_read_access("SetupIntents", self._api.setup_intents.list, {"limit": 1})
        except BillonceError as error:
            self.warnings.append(
                f"{error} Read access to them is needed only for a payment method that takes a"
                " mandate, such as a Canadian debit or an Indian card."
            )
        self._check_polling()
        return "The key can read customers, intents and charges. No write was tried."

    def _check_polling(self) -> None:
        """Polling is optional for billing, so a failure is only a warning."""
        if not self._context.vault_provider.can_poll():
            return
        api = self._api
        try:
            self._check_read_access(
                "Events", api.events.list, {"limit": 1, "types": list(EVENT_TYPES)}
            )
            self._check_read_access("Disputes", api.disputes.list, {"limit": 1})
        except BillonceError as error:
            self.warnings.append(
                f"{error} Without read access to Events and Disputes, no sweep records a refund,"
                " a dispute or a late payment."
            )

    def check_stripe_mode(self) -> str:
        settings = self._context.settings
        key = settings.stripe_secret_key
        if key is not None and self._context.vault_provider.get_proxy_url() is None:
            if not key.get_secret_value().startswith(("sk_", "rk_")):
                raise BillonceError("STRIPE_SECRET_KEY is not a secret or restricted key.")
            if settings.stripe_key_mode:
                self._live = settings.stripe_key_mode == "live"
        if self._live is None:
            return "Unknown until the account has a payment, or the first month has ended."
        return "Live: runs move real money." if self._live else "Test: runs move no real money."

    def create_invoice_calls(self) -> InvoiceCalls:
        pace = Pacer(self._context.rules.rate)
        return Gateway(self._context.stripe, self, pace, ModeGuard(None)).invoices

    def get_secret(self) -> SecretStr:
        return self._key.secret

    def renew_key(self, expired: SecretStr) -> None:
        raise BillonceError("The vault key expired during the checks.")

    def _find_billable_period(self) -> Period | None:
        """Prefer an already opened period, because a period's first key fixes its budget."""
        first = self._context.vault_provider.get_first_key_period()
        periods = [Period.from_datetime(self._context.clock()).previous]
        # The database checks report ledger failures.
        with suppress(BillonceError):
            periods += [opened.period for opened in self._context.ledger.periods.list_periods()]
        return next((period for period in periods[::-1] if not first or period >= first), None)

    def _mint_temporary_key(self, vault: Vault, period: Period) -> VaultKey:
        namespace = self._context.rules.namespace
        key = vault.mint(period, namespace=namespace, label="doctor", lifetime=_KEY_LIFETIME)
        self._exit_stack.callback(_try_revoke_key, vault, key)
        return key

    @cached_property
    def _api(self) -> Any:
        connection = self._context.stripe
        return stripe.StripeClient(
            self._key.secret.get_secret_value(),
            base_addresses={"api": connection.proxy_url.rstrip("/")},
            http_client=connection.http_client,
            max_network_retries=0,
        ).v1

    def _check_read_access(self, resource: str, call: Any, argument: object) -> None:
        try:
            reply = call(argument).last_response.data
        except stripe.StripeError as error:
            failure = classify_error(error)
            # `resource_missing` proves that the key has read permission.
            if failure.kind is Kind.REJECTED and failure.code == "resource_missing":
                return
            raise BillonceError(f"Cannot read {resource}: {str(failure).rstrip('.')}.") from None
        # Stripe's `livemode` takes precedence over the mode that the vault reports.
        for stripe_object in reply.get("data", []):
            self._live = stripe_object["livemode"]


def _try_revoke_key(vault: Vault, key: VaultKey) -> None:
    # Best effort: the key expires after `_KEY_LIFETIME`.
    with suppress(BillonceError):
        vault.revoke(key.id)
