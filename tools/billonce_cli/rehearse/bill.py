"""The bill of one temporary customer, with a dedicated ledger and namespace."""

import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from threading import Event
from typing import Any

from billonce.admin.commands import call as call_command
from billonce.billing.context import RunOptions
from billonce.billing.run import run
from billonce.model.clock import read_system_clock
from billonce.model.errors import BillonceError
from billonce.model.formatting import format_count
from billonce.model.money import format_money
from billonce.model.period import Period
from billonce.model.results.base import Result
from billonce.model.results.reconcile import ReconcileResult
from billonce.model.results.setup import DoctorResult
from billonce.model.results.story import CustomerStatus, LinkedRecord
from billonce.settings import load_settings
from billonce.wiring.app import App
from billonce_cli.rehearse.account import Account, Json, StripeRefused, format_stripe_error
from billonce_cli.rehearse.relay import Call, Relay

# Stripe's test payment methods. Attaching one makes a new payment method with an id of its own.
GOOD_CARD = "pm_card_visa"
DECLINED_CARD = "pm_card_chargeCustomerFail"
AUTHENTICATION_CARD = "pm_card_authenticationRequired"

CUSTOMER_ID = "rehearsal"
# Well above the minimum charge, whatever currency the account settles in.
AMOUNT_CENTS = 1234
CURRENCY = "usd"


class AssumptionFailedError(BillonceError):
    """An assumption failed. The message describes the observed behaviour."""


def assert_that(condition: object, failure_message: str) -> None:
    if not condition:
        raise AssumptionFailedError(failure_message)


class Bill:
    """`new_database` returns the URL of an empty, migrated database."""

    def __init__(
        self,
        account: Account,
        settings: Mapping[str, str],
        new_database: Callable[[], str],
        usage_directory: Path,
        interrupt: Event,
    ) -> None:
        self.account = account
        self.period = Period.from_datetime(read_system_clock()).previous
        # Also in every idempotency key, so that Stripe replays nothing of an earlier rehearsal.
        namespace = f"rehearsal-{secrets.token_hex(8)}"
        customer = account.add_customer(namespace)
        self.customer: str = customer["id"]
        # Use Stripe's timestamp minus a margin, since the local clock may be skewed.
        self.relay = Relay(account.pace, since=customer["created"] - 5)
        self._usage = usage_directory / f"{namespace}.csv"
        self.set_usage({"Usage": AMOUNT_CENTS})
        self._settings = {
            **settings,
            "billonce_namespace": namespace,
            "billonce_usage": str(self._usage),
            "billonce_gate": "none",
            "billonce_workers": "1",
        }
        self._new_database = new_database
        self._interrupt = interrupt
        self.start_with_empty_database()

    def start_with_empty_database(self) -> None:
        """Switch to a new database whose ledger and vault contain only the approval."""
        self._settings["database_url"] = self._new_database()
        self.execute("approve", period=str(self.period), expected_totals={CURRENCY: AMOUNT_CENTS})

    def rebuild_ledger(self) -> None:
        """Replace the database, require a run to halt at the old ledger's objects, and resume."""
        self.start_with_empty_database()
        self.run(expect="planned", ending="halted")
        self.execute("resume", reason="The ledger was rebuilt.")

    def set_usage(self, cents_by_product: Mapping[str, int]) -> None:
        bill = f"{CUSTOMER_ID},{self.customer},{self.period},{CURRENCY}"
        self._usage.write_text(
            "customer_id,stripe_customer_id,billing_period,currency,product,amount_cents\n"
            + "".join(f"{bill},{name},{cents}\n" for name, cents in cents_by_product.items())
        )

    def use_invoices(self, terms: str, *, taxed: bool = False) -> None:
        self.account.allow_invoices(self.customer)
        self._settings |= {
            "billonce_collection": terms,
            "billonce_line_columns": "product",
            "billonce_automatic_tax": str(taxed),
        }

    def save_card(self, test_card: str) -> None:
        path = f"/v1/payment_methods/{test_card}/attach"
        card = self.account.call("POST", path, {"customer": self.customer})
        self.account.set_default_payment_method(self.customer, card["id"])

    def execute(self, command: str, **arguments: Any) -> Result:
        with self._create_app() as app:
            return call_command(app, command, arguments)

    def run_bill_command(self, command: str, **arguments: Any) -> Result:
        """Execute the admin `command` for this bill's period and customer."""
        return self.execute(command, period=str(self.period), customer_id=CUSTOMER_ID, **arguments)

    def run(
        self, *, expect: str, reason: str | None = None, ending: str = "complete"
    ) -> list[Call]:
        """Assert record state `expect` and run status `ending` after a run. Return its calls."""
        initial_call_count = len(self.relay.calls)
        with self._create_app() as app:
            options = RunOptions(allow_live=False, interrupt=self._interrupt)
            result = run(app.billing, self.period, options).as_result()
        calls = self.relay.calls[initial_call_count:]
        if result.status != ending:
            stop = f"The run ended {result.status} ({result.cause})."
            raise AssumptionFailedError(f"{stop} {_format_last_error(calls) or result.reason}")
        record = self.get_record()
        if record.state != expect or reason not in (None, record.reason):
            reason_suffix = f" ({record.reason})" if record.reason else ""
            detail = _format_last_error(calls) or record.detail or ""
            raise AssumptionFailedError(
                f"The bill is {record.state}{reason_suffix}. {detail}".strip()
            )
        return calls

    def get_record(self) -> LinkedRecord:
        history = self.execute("status", period=str(self.period), customer=CUSTOMER_ID)
        return CustomerStatus.read(history).records[0]

    def fetch_intent(self) -> Json:
        """Fetch the customer's PaymentIntent, and assert that there is exactly one."""
        intents = self.account.list_objects("payment_intents", self.customer)
        assert_that(
            len(intents) == 1, f"Stripe has {format_count(len(intents), 'intent')} for the bill."
        )
        return intents[0]

    def require_intent(self, status: str) -> None:
        actual = self.fetch_intent()["status"]
        assert_that(actual == status, f"The intent is {actual}.")

    def require_invoices(self, *statuses: str) -> Json:
        """Assert the customer's invoice `statuses`, oldest first. Return the newest invoice."""
        invoices = self.account.list_objects("invoices", self.customer)
        actual = tuple(invoice["status"] for invoice in reversed(invoices))
        assert_that(
            actual == statuses, f"The customer's invoices are: {', '.join(actual) or 'none'}."
        )
        return invoices[0] if invoices else {}

    def require_payments(self, count: int, cents: int = AMOUNT_CENTS) -> None:
        """Assert that Stripe has `count` captured or pending charges, each for `cents`."""
        charged = [
            format_money(charge["amount"], charge["currency"])
            for charge in self.account.list_objects("charges", self.customer)
            if charge["status"] == "pending" or (charge["paid"] and charge["captured"])
        ]
        expected = [format_money(cents, CURRENCY)] * count
        assert_that(charged == expected, f"Stripe took {' and '.join(charged) or 'nothing'}.")

    def get_last_confirm(self) -> Call:
        return self.get_last_call("/confirm")

    def get_last_call(self, ending: str) -> Call:
        return next(call for call in reversed(self.relay.calls) if call.path.endswith(ending))

    def require_reconciled(self) -> None:
        actual = ReconcileResult.read(self.execute("reconcile", period=str(self.period)))
        assert_that(actual.is_clean, actual.summary)

    def require_doctor_passes(self, check_name: str) -> None:
        """Assert that every doctor check whose name contains `check_name` passes."""
        checks = DoctorResult.read(self.execute("doctor")).checks
        matching_checks = [check for check in checks if check_name in check.name]
        assert_that(matching_checks, f"The doctor made no check of {check_name}.")
        for check in matching_checks:
            assert_that(check.ok, check.detail)

    def resend_expecting_error(
        self, call: Call, changes: Mapping[str, str] | None = None, *, same_key: bool = False
    ) -> StripeRefused:
        """Resend `call` directly to Stripe, assert that it fails, and return the error."""
        try:
            reply = self.account.call(
                call.method,
                call.path,
                call.form | dict(changes or {}),
                as_billing=True,
                idempotency_key=call.idempotency_key if same_key else None,
            )
        except StripeRefused as error:
            return error
        raise AssumptionFailedError(f"Stripe accepted it, and {reply['id']} is {reply['status']}.")

    def _create_app(self) -> App:
        return App(load_settings(**self._settings), actor="rehearsal", host=self.relay.serve_proxy)


def _format_last_error(calls: list[Call]) -> str:
    for call in reversed(calls):
        if call.status >= 400:
            return format_stripe_error(
                f"{call.method} {call.path}", call.status, call.reply.get("error") or {}
            )
    return ""
