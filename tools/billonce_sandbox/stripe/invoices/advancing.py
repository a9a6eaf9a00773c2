"""Automatic finalization and collection for `auto_advance`. Retries are not simulated."""

from contextlib import suppress
from functools import partial

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.invoices import issuing, paying
from billonce_sandbox.stripe.invoices.objects import Invoice
from billonce_sandbox.stripe.wire import ApiError

# Stripe's delay before automatic finalization. Assumed: an open invoice has the same delay.
_DELAY_SECONDS = 3600


def schedule_auto_advance(account: Account, invoice: Invoice) -> None:
    invoice.advances_at = int(account.now) + _DELAY_SECONDS
    account.schedule_effect(_DELAY_SECONDS, partial(_advance_invoice, account, invoice))


def _advance_invoice(account: Account, invoice: Invoice) -> None:
    invoice.advances_at = None
    if not (invoice.auto_advance and account.invoices.find(invoice.id)):
        return
    with suppress(ApiError):
        if invoice.collection_method == "charge_automatically":
            paying.pay_invoice(account, invoice, {})
        elif not invoice.times_sent:
            issuing.send_invoice(account, invoice, {})
