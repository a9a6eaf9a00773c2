"""Test controls that set up and inspect the simulated account without using the API."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import cast, overload

from billonce.model.clock import Clock
from billonce_sandbox.stripe import attempts, payments
from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.after_payment import disputes, refunds
from billonce_sandbox.stripe.methods import SetupIntent
from billonce_sandbox.stripe.objects import Charge, Intent
from billonce_sandbox.stripe.wire import ApiError


class AccountSetting[Value]:
    """A descriptor that delegates to the `Account` attribute of the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, dashboard: Dashboard | None, owner: type) -> Value:
        return cast(Value, self if dashboard is None else getattr(dashboard._account, self._name))

    def __set__(self, dashboard: Dashboard, value: Value) -> None:
        setattr(dashboard._account, self._name, value)


class Dashboard:
    """A method's behaviour is one of these, or any decline code.

    - "ok"
    - "bank_debit", "bank_debit_fails", "bank_debit_fails:<code>": pending for `debit_days`
    - "pending_card", "pending_card_fails", "pending_card_fails:<code>": pending for 26 hours
    - "ok:dispute", "ok:inquiry", "bank_debit:returned": that follows each payment at once
    - "ok:refund_pending", "ok:refund_fails": what becomes of each refund
    - "detached": a 400 with no code
    - "refused:<code>": a 400 with that code

    Its `kind` is a type such as "paypal" or "sepa_debit", or "amex" for that brand of card.
    """

    # Whether an unknown `cus_` id is created on first use, with a valid card.
    accept_any_customer = AccountSetting[bool]()
    # How long a bank debit that starts now will stay pending.
    debit_days = AccountSetting[float]()
    # Stripe does both, so these are configurable. A pending bank debit always has a charge.
    declines_have_charge = AccountSetting[bool]()
    pending_cards_have_charge = AccountSetting[bool]()

    def __init__(self, clock: Clock, livemode: bool) -> None:
        self.clock = clock
        self._account = Account(livemode)
        # Minimum amounts by currency. Mutate an entry to simulate an exchange rate change.
        self.minimums = self._account.minimums
        self._lock = threading.Lock()

    @contextmanager
    def _lock_account(self) -> Iterator[Account]:
        """Acquire the lock, run the effects that are due, and yield the account."""
        with self._lock:
            self._account.advance_to(self.clock().timestamp())
            yield self._account

    @overload
    def add_customer(
        self, customer_id: str, method: str = ..., slot: str = ..., kind: str | None = ...
    ) -> str: ...
    @overload
    def add_customer(
        self, customer_id: str, method: str | None, slot: str = ..., kind: str | None = ...
    ) -> str | None: ...
    def add_customer(
        self,
        customer_id: str,
        method: str | None = "ok",
        slot: str = "invoice_default",
        kind: str | None = None,
    ) -> str | None:
        """Return the method's id. The other slot is "default_source"."""
        with self._lock_account() as account:
            return account.set_method(account.add_customer(customer_id), method, slot, kind)

    @overload
    def set_method(
        self, customer_id: str, method: str = ..., slot: str = ..., kind: str | None = ...
    ) -> str: ...
    @overload
    def set_method(
        self, customer_id: str, method: str | None, slot: str = ..., kind: str | None = ...
    ) -> str | None: ...
    def set_method(
        self,
        customer_id: str,
        method: str | None = "ok",
        slot: str = "invoice_default",
        kind: str | None = None,
    ) -> str | None:
        """Replace the customer's default with a new method, and return its id."""
        with (
            self._lock_account() as account,
            account.track_customer_update(customer_id) as customer,
        ):
            return account.set_method(customer, method, slot, kind)

    def set_behaviour(self, method_id: str, behaviour: str) -> None:
        """A debit that is already pending keeps its outcome."""
        with self._lock_account() as account:
            account.methods[method_id].behaviour = behaviour

    def switch_method_type(self, kind: str, on: bool) -> None:
        """Enable or disable the payment method type `kind`. All are enabled by default."""
        with self._lock_account() as account:
            (account.switched_off.discard if on else account.switched_off.add)(kind)

    def set_confirm_error(self, message: str | None) -> None:
        """Fail every confirm with a 400 that has `message` and no code. None disables the error."""
        with self._lock_account() as account:
            account.confirm_refusal = message

    def require_mandate(self, method_id: str, refused: bool = False) -> None:
        """Make a card an Indian one. A bank account is refused until it has a mandate.

        Without a mandate the card is declined, as Stripe's docs say. `refused` gives the 400
        that users report instead.
        """
        with self._lock_account() as account:
            account.methods[method_id].needs_mandate = True
            account.methods[method_id].refused_without_mandate = refused

    def add_mandate(self, method_id: str) -> str:
        """Return the mandate's id, which a SetupIntent that succeeded also shows."""
        with self._lock_account() as account:
            method = account.methods[method_id]
            setup = SetupIntent(
                account.generate_id("seti"), int(account.now), method.customer, method.id
            )
            setup.mandate = account.add_mandate(method).id
            account.setup_intents.add(setup)
            return setup.mandate

    def revoke_mandate(self, mandate_id: str) -> None:
        with self._lock_account() as account:
            account.mandates[mandate_id].active = False

    def delete_customer(self, customer_id: str) -> None:
        with self._lock_account() as account:
            account.get_customer(customer_id).deleted = True

    def add_charge(
        self,
        customer_id: str,
        amount: int,
        currency: str = "usd",
        description: str | None = None,
        metadata: Mapping[str, str] | None = None,
        status: str = "succeeded",
        captured: bool = True,
    ) -> str:
        """Record a charge with no intent, as another script made it. Its status never changes."""
        if status not in ("succeeded", "pending", "failed"):
            raise ValueError(f"Unknown status: {status}")
        with self._lock_account() as account:
            charge = Charge(
                id=account.generate_id("ch"),
                created=int(account.now),
                customer=customer_id,
                amount=amount,
                currency=currency,
                description=description,
                metadata=dict(metadata or {}),
                status=status,
                failure_code="card_declined" if status == "failed" else None,
                captured=captured and status != "failed",
            )
            if status == "succeeded" and captured:
                account.add_balance_transaction(charge.id, amount, currency)
            return account.charges.add(charge).id

    def capture_charge(self, charge_id: str) -> None:
        with self._lock_account() as account:
            attempts.capture_charge(account, self._get_uncaptured_charge(charge_id))

    def release_authorization(self, charge_id: str) -> None:
        """A bare charge then shows as refunded. An intent's charge does not change at all."""
        with self._lock_account() as account:
            charge = self._get_uncaptured_charge(charge_id)
            if charge.intent_id:
                payments.cancel_intent(account, account.intents.get(charge.intent_id), {})
            else:
                charge.amount_refunded = charge.amount

    def payments(self) -> list[Charge]:
        """Return captured, succeeded charges, oldest first, even if refunded or disputed."""
        return [
            each for each in self.list_charges() if each.status == "succeeded" and each.captured
        ]

    def list_charges(self) -> list[Charge]:
        with self._lock_account() as account:
            return [replace(charge) for charge in account.charges]

    def list_intents(self) -> list[Intent]:
        with self._lock_account() as account:
            return [replace(intent) for intent in account.intents]

    def _get_uncaptured_charge(self, charge_id: str) -> Charge:
        charge = self._get_succeeded_charge(charge_id)
        intent = self._account.intents.find(charge.intent_id or "")
        if charge.captured or charge.amount_refunded or (intent and intent.status == "canceled"):
            raise ValueError(f"{charge_id} is not an open authorization")
        return charge

    def _get_succeeded_charge(self, charge_id: str) -> Charge:
        charge = self._account.charges.get(charge_id)
        if charge.status != "succeeded":
            raise ValueError(f"{charge_id} is {charge.status}")
        return charge

    def refund(self, charge_id: str, amount: int | None = None) -> str:
        """Refund `amount`, by default the unrefunded remainder. Return the refund id."""
        with self._lock_and_translate_errors() as account:
            params = {} if amount is None else {"amount": amount}
            return refunds.refund_charge(account, account.charges.get(charge_id), params).id

    def dispute(self, charge_id: str, inquiry: bool = False, amount: int | None = None) -> str:
        """Dispute `amount`, by default the full charge regardless of refunds. Return the id."""
        if amount is not None and amount < 1:
            raise ValueError(f"Cannot dispute {amount}")
        with self._lock_and_translate_errors() as account:
            charge = self._get_succeeded_charge(charge_id)
            status = "warning_needs_response" if inquiry else "needs_response"
            return disputes.open_dispute(account, charge, status, amount or charge.amount).id

    @contextmanager
    def _lock_and_translate_errors(self) -> Iterator[Account]:
        with self._lock_account() as account:
            try:
                yield account
            except ApiError as refusal:
                raise ValueError(str(refusal)) from None
