"""Test controls for refunds, disputes, returned debits, credit notes and the account balance."""

from copy import deepcopy
from dataclasses import replace

from billonce_sandbox.stripe.after_payment import credit_notes, disputes, refunds
from billonce_sandbox.stripe.after_payment.objects import CreditLine, CreditNote, Refund
from billonce_sandbox.stripe.invoices.dashboard import InvoiceDashboard
from billonce_sandbox.stripe.methods import DEBIT_TYPES


class AfterPaymentDashboard(InvoiceDashboard):
    """An operation that Stripe would reject raises ValueError."""

    def fail_refund(self, refund_id: str) -> None:
        with self._lock_and_translate_errors() as account:
            refunds.mark_refund_failed(account, account.refunds.get(refund_id))

    def list_refunds(self) -> list[Refund]:
        """Return all refunds, including failed ones, oldest first."""
        with self._lock_account() as account:
            return [replace(refund) for refund in account.refunds]

    def close_dispute(self, dispute_id: str, won: bool) -> None:
        """A won inquiry becomes `warning_closed`. A lost inquiry withdraws the funds now."""
        with self._lock_and_translate_errors() as account:
            disputes.resolve_dispute(account, account.disputes.get(dispute_id), won)

    def return_debit(self, charge_id: str) -> str:
        """Simulate the return of a succeeded debit. Return the id of the lost dispute."""
        with self._lock_and_translate_errors() as account:
            charge = self._get_succeeded_charge(charge_id)
            if charge.method_type not in DEBIT_TYPES or charge.disputed:
                raise ValueError(f"{charge_id} is not a bank debit that can be returned")
            return disputes.open_dispute(account, charge, "lost", charge.amount).id

    def credit_invoice(self, invoice_id: str, amount: int | None = None) -> None:
        """Issue a credit note for `amount`, by default the invoice's `amount_remaining`."""
        with self._lock_invoice(invoice_id) as (account, invoice):
            amount = invoice.amount_remaining if amount is None else amount
            line = CreditLine(account.generate_id("cnli"), amount)
            credit_notes.issue_credit_note(
                account, credit_notes.build_credit_note(account, invoice, [line], {}), {}
            )

    def list_credit_notes(self) -> list[CreditNote]:
        """Oldest first."""
        with self._lock_account() as account:
            return deepcopy(list(account.credit_notes))

    def get_account_balance(self, currency: str = "usd") -> int:
        """The sum of the account's balance transactions, before fees."""
        with self._lock_account() as account:
            transactions = account.balance_transactions
            return sum(each.amount for each in transactions if each.currency == currency)
