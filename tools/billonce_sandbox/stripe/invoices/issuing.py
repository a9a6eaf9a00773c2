"""Invoice finalization and sending."""

from zlib import crc32

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.eligibility import get_allowed_method_types
from billonce_sandbox.stripe.invoices import tax, totals
from billonce_sandbox.stripe.invoices.drafts import check_email
from billonce_sandbox.stripe.invoices.objects import Invoice
from billonce_sandbox.stripe.invoices.transitions import add_payment, set_status
from billonce_sandbox.stripe.objects import Intent
from billonce_sandbox.stripe.rules import LARGEST_INTENT
from billonce_sandbox.stripe.wire import Json, build_400_error


def finalize_invoice(account: Account, invoice: Invoice, params: Json) -> Invoice:
    if invoice.status != "draft":
        raise build_400_error("This invoice is already finalized.")
    customer = account.get_active_customer(
        invoice.customer
    )  # That a deleted one is refused is assumed.
    check_email(account, invoice)
    if invoice.automatic_tax and account.tax.drop_reason:
        invoice.automatic_tax, invoice.tax_disabled_reason = False, account.tax.drop_reason
    totals.recalculate_totals(account, invoice)
    if invoice.automatic_tax:
        tax.check_calculated(account.tax, invoice)

    # An unchargeable amount moves to the customer balance. Assumed for a negative total.
    owed = invoice.total + invoice.starting_balance
    chargeable = account.minimums[invoice.currency] <= owed <= LARGEST_INTENT
    invoice.amount_due = owed if chargeable else 0
    invoice.ending_balance = customer.balances[invoice.currency] = owed - invoice.amount_due
    customer.invoices_numbered += 1
    invoice.number = f"{crc32(customer.id.encode()):08X}-{customer.invoices_numbered:04}"
    invoice.auto_advance = params.get("auto_advance", invoice.auto_advance)
    set_status(account, invoice, "open")
    if chargeable:
        _add_intent(account, invoice)
    else:
        invoice.attempted = True
        set_status(account, invoice, "paid")
    return invoice


def send_invoice(account: Account, invoice: Invoice, params: Json) -> Invoice:
    if invoice.collection_method != "send_invoice":
        raise build_400_error("Only an invoice with send_invoice can be sent.")
    if invoice.status == "void":  # Assumed. The SDK says that a paid one can be sent.
        raise build_400_error("A void invoice cannot be sent.")
    check_email(account, invoice)
    if not account.is_activated:  # From other projects' reports. No recording shows it.
        raise build_400_error("This invoice cannot be sent right now.")
    if invoice.status == "draft":
        finalize_invoice(account, invoice, {})
    invoice.times_sent += 1
    return invoice


def _add_intent(account: Account, invoice: Invoice) -> None:
    """Create the default intent. In the API, neither it nor its charges reference the invoice."""
    intent = Intent(
        id=account.generate_id("pi"),
        created=int(account.now),
        amount=invoice.amount_due,
        currency=invoice.currency,
        metadata={},
        customer=invoice.customer,
        description="Payment for Invoice",
        allow_redirects=None,
        capture_method="automatic",
        invoice=invoice.id,
    )
    intent.payment_method_types = get_allowed_method_types(account, intent, {})
    invoice.intent_id = account.intents.add(intent).id
    add_payment(account, invoice, intent_id=intent.id)
