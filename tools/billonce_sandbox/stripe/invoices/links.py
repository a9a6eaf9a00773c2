"""Hosted invoice URLs. Each read generates a new URL with an expiry time."""

from urllib.parse import urlsplit

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.invoices.objects import Invoice

_DAY_SECONDS = 86_400


def create_hosted_url(account: Account, invoice: Invoice) -> str | None:
    """[docs/invoicing/hosted-invoice-page]"""
    if invoice.status == "draft":
        return None
    now = int(account.now)
    default_expiry = (invoice.due_date or invoice.reached["open"]) + 30 * _DAY_SECONDS
    expires_at = min(max(default_expiry, now + 10 * _DAY_SECONDS), now + 120 * _DAY_SECONDS)
    return (
        f"https://invoice.stripe.invalid/i/{invoice.id}/{expires_at}/{account.generate_id('link')}"
    )


def resolve_hosted_url(account: Account, link: str) -> str:
    _, _, invoice_id, expires_at, _ = urlsplit(link).path.split("/")
    if account.now >= int(expires_at):
        raise ValueError(f"This link has lapsed: {link}")
    return invoice_id
