"""Test controls for invoices, tax, coupons and payments on the hosted invoice page."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from decimal import Decimal

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.dashboard import AccountSetting, Dashboard
from billonce_sandbox.stripe.invoices import closing, drafts, issuing, links, paying, tax, totals
from billonce_sandbox.stripe.invoices.objects import Coupon, Invoice, InvoicePayment
from billonce_sandbox.stripe.methods import Method
from billonce_sandbox.stripe.objects import ADDRESS_FIELDS
from billonce_sandbox.stripe.wire import ApiError


class InvoiceDashboard(Dashboard):
    """An operation that Stripe would reject raises ValueError."""

    # The HTTP status of `pay` for a customer with no payment method. Stripe's is unknown.
    no_method_status = AccountSetting[int]()

    def set_email(self, customer_id: str, email: str | None) -> None:
        with (
            self._lock_account() as account,
            account.track_customer_update(customer_id) as customer,
        ):
            customer.email = email

    def set_address(
        self, customer_id: str, country: str | None, postal_code: str | None = "10001"
    ) -> None:
        """None removes the address. In the US and Canada, tax needs the postal code."""
        address = {**dict.fromkeys(ADDRESS_FIELDS), "country": country, "postal_code": postal_code}
        with (
            self._lock_account() as account,
            account.track_customer_update(customer_id) as customer,
        ):
            customer.address = address if country else None

    def add_coupon(
        self,
        customer_id: str | None = None,
        *,
        percent_off: float | None = None,
        amount_off: int | None = None,
    ) -> str:
        """Return the coupon id. All later invoices of `customer_id` inherit the coupon."""
        if (percent_off is None) == (amount_off is None):
            raise ValueError("A coupon needs one of percent_off and amount_off")
        percent = None if percent_off is None else Decimal(str(percent_off))
        with self._lock_account() as account:
            coupon = Coupon(account.generate_id("coupon"), percent, amount_off)
            account.coupons[coupon.id] = coupon
            if customer_id:
                account.get_customer(customer_id).coupon = coupon
            return coupon.id

    def set_balance(self, customer_id: str, amount: int, currency: str = "usd") -> None:
        """A negative balance is credit, and a positive one is owed."""
        with (
            self._lock_account() as account,
            account.track_customer_update(customer_id) as customer,
        ):
            customer.balances[currency] = amount
            customer.currency = customer.currency or currency

    def get_customer_balance(self, customer_id: str, currency: str = "usd") -> int:
        with self._lock_account() as account:
            return account.get_customer(customer_id).balances.get(currency, 0)

    def set_tax(
        self,
        percents: Mapping[str, float] | None,
        behavior: str | None = "exclusive",
        on_by_default: bool = False,
        checks_address_at_create: bool = False,
    ) -> None:
        """Activate Stripe Tax, registered at rates such as {"DE": 19}. None deactivates it.

        `behavior` is the account's default: "exclusive", "inclusive", "inferred_by_currency" or
        None. `on_by_default` taxes an invoice that is created without `automatic_tax`.
        """
        if behavior not in (None, *tax.BEHAVIORS):
            raise ValueError(f"Unknown tax behavior: {behavior}")
        with self._lock_account() as account:
            setup = account.tax
            setup.active, setup.since = percents is not None, int(account.now)
            setup.percents = {name: Decimal(str(each)) for name, each in (percents or {}).items()}
            setup.behavior, setup.on_by_default = behavior, on_by_default
            setup.checks_address_at_create = checks_address_at_create

    def fail_tax(self, failing: bool = True) -> None:
        """Drafts show the tax status `failed`, and finalize is refused."""
        with self._lock_account() as account:
            account.tax.failing = failing

    def drop_tax(self, reason: str | None = "finalization_system_error") -> None:
        """Disable automatic tax at finalization, with `reason`. None restores the default."""
        if reason not in (None, *tax.DROP_REASONS):
            raise ValueError(f"Unknown reason: {reason}")
        with self._lock_account() as account:
            account.tax.drop_reason = reason

    def list_invoices(self, customer_id: str | None = None) -> list[Invoice]:
        """Oldest first, as are each one's lines. A deleted draft is gone."""
        with self._lock_account() as account:
            found = [each for each in account.invoices if customer_id in (None, each.customer)]
            for invoice in found:
                totals.recalculate_totals(account, invoice)
            return deepcopy(found)

    def set_activated(self, is_activated: bool) -> None:
        """An account that is not activated finalizes invoices, but refuses to email them."""
        with self._lock_account() as account:
            account.is_activated = is_activated

    def attach_pending_intent(self, invoice_id: str, intent_id: str) -> None:
        """Attach an intent as a non-default payment. Its settlement is not simulated."""
        with self._lock_invoice(invoice_id) as (account, invoice):
            intent = account.intents.get(intent_id)
            payment = InvoicePayment(
                id=account.generate_id("inpay"),
                created=int(account.now),
                invoice=invoice.id,
                currency=invoice.currency,
                amount_requested=intent.amount,
                intent_id=intent.id,
                is_attached=True,
            )
            invoice.payment_ids.append(account.invoice_payments.add(payment).id)

    def pay_hosted(self, id_or_link: str, method: str = "ok") -> str | None:
        """The customer pays with a new method, which does not become their default.

        Return the charge's id. A pending card payment may have none.
        """
        with self._lock_account() as account:
            is_link = id_or_link.startswith("https://")
            invoice_id = links.resolve_hosted_url(account, id_or_link) if is_link else id_or_link
        with self._lock_invoice(invoice_id) as (account, invoice):
            intent = closing.require_payable_intent(account, invoice)
            payment_method = Method(account.generate_id("pm"), invoice.customer, method)
            account.methods[payment_method.id] = payment_method
            paying.pay_invoice(
                account, invoice, {"payment_method": payment_method.id, "off_session": False}
            )
            return intent.latest_charge

    def add_subscription_charge(
        self, customer_id: str, amount: int, currency: str = "usd", description: str | None = None
    ) -> str:
        """Create and pay a subscription's renewal invoice. Return the id of its untagged charge."""
        description = description or "Subscription update"
        return self._add_paid_invoice(customer_id, amount, currency, description, recurring=True)

    def add_invoice_charge(
        self, customer_id: str, amount: int, currency: str = "usd", description: str | None = None
    ) -> str:
        """Create and pay an untagged one-off invoice. Return the id of its charge."""
        description = description or "Payment for Invoice"
        return self._add_paid_invoice(customer_id, amount, currency, description, recurring=False)

    def _add_paid_invoice(
        self, customer_id: str, amount: int, currency: str, description: str, *, recurring: bool
    ) -> str:
        with self._lock_account() as account:
            invoice = drafts.create_invoice(
                account, {"customer": customer_id, "currency": currency}
            )
            invoice.subscription_id = account.generate_id("sub") if recurring else None
            drafts.add_lines(account, invoice, {"lines": [{"amount": amount}]})
        self.finalize_invoice(invoice.id)
        charge_id = self.pay_hosted(invoice.id)
        assert charge_id
        with self._lock_account() as account:
            account.charges.get(charge_id).description = description
        return charge_id

    def finalize_invoice(self, invoice_id: str) -> None:
        with self._lock_invoice(invoice_id) as (account, invoice):
            issuing.finalize_invoice(account, invoice, {})

    def void_invoice(self, invoice_id: str) -> None:
        with self._lock_invoice(invoice_id) as (account, invoice):
            closing.void_invoice(account, invoice, {})

    def mark_uncollectible(self, invoice_id: str) -> None:
        with self._lock_invoice(invoice_id) as (account, invoice):
            closing.mark_uncollectible(account, invoice, {})

    def mark_paid_out_of_band(self, invoice_id: str) -> None:
        with self._lock_invoice(invoice_id) as (account, invoice):
            paying.pay_invoice(account, invoice, {"paid_out_of_band": True})

    @contextmanager
    def _lock_invoice(self, invoice_id: str) -> Iterator[tuple[Account, Invoice]]:
        with self._lock_account() as account:
            try:
                yield account, account.invoices.get(invoice_id)
            except ApiError as refusal:
                raise ValueError(f"{invoice_id}: {refusal}") from None
