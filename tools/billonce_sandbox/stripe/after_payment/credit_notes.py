"""Credit notes. Each reduces `amount_due` first; the request must allocate the remainder."""

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.after_payment import refunds
from billonce_sandbox.stripe.after_payment.credit_lines import build_credit_lines
from billonce_sandbox.stripe.after_payment.objects import CreditLine, CreditNote
from billonce_sandbox.stripe.after_payment.rendering import render_note
from billonce_sandbox.stripe.invoices import closing
from billonce_sandbox.stripe.invoices.objects import Invoice
from billonce_sandbox.stripe.objects import Charge, merge_metadata
from billonce_sandbox.stripe.wire import Json, build_400_error

_ALLOCATION_PARAMS = ("refund_amount", "credit_amount", "out_of_band_amount")


def preview_credit_note(account: Account, params: Json) -> CreditNote:
    """Assumed: a preview does not require the allocation of `post_payment_amount`."""
    invoice = account.invoices.get(params["invoice"], "invoice")
    return build_credit_note(account, invoice, build_credit_lines(account, invoice, params), params)


def create_credit_note(account: Account, params: Json) -> CreditNote:
    return issue_credit_note(account, preview_credit_note(account, params), params)


def build_credit_note(
    account: Account, invoice: Invoice, lines: list[CreditLine], params: Json
) -> CreditNote:
    if not (invoice.payable or invoice.status == "paid"):
        raise build_400_error(f"An invoice that is {invoice.status} takes no credit note.")
    note = CreditNote(
        id=account.generate_id("cn"),
        created=int(account.now),
        invoice=invoice.id,
        customer=invoice.customer,
        currency=invoice.currency,
        lines=lines,
        metadata=merge_metadata({}, params),
        memo=params.get("memo"),
        reason=params.get("reason"),
        out_of_band_amount=params.get("out_of_band_amount"),
    )
    if not 0 < note.total <= (max_amount := _get_creditable_amount(account, invoice)):
        raise build_400_error(
            f"Cannot credit {note.total}: {max_amount} of the invoice is left to credit."
        )
    note.pre_payment_amount = min(note.total, invoice.amount_remaining)
    return note


def issue_credit_note(account: Account, note: CreditNote, params: Json) -> CreditNote:
    """The allocations must sum to `post_payment_amount`, per the SDK. The guide allows less."""
    invoice = account.invoices.get(note.invoice)
    if sum(params.get(name, 0) for name in _ALLOCATION_PARAMS) != note.post_payment_amount:
        raise build_400_error(
            f"{', '.join(_ALLOCATION_PARAMS)} must add up to {note.post_payment_amount}."
        )
    if invoice.payable:
        closing.require_payable_intent(account, invoice)
    if amount := params.get("refund_amount"):
        if (charge := _find_invoice_charge(account, invoice)) is None:
            raise build_400_error("This invoice has no charge to refund.", param="refund_amount")
        # Assumed: the refund gets none of the note's metadata.
        note.refunds[refunds.refund_charge(account, charge, {"amount": amount}).id] = amount
    balances = account.get_customer(invoice.customer).balances
    balances[note.currency] = balances.get(note.currency, 0) - params.get("credit_amount", 0)
    invoice.credited_after_payment += note.post_payment_amount
    account.credit_notes.add(note)
    account.emit_events(render_note(account, note), "credit_note.created")
    if note.pre_payment_amount:
        closing.apply_pre_payment_credit(account, invoice, note.pre_payment_amount)
    return note


def void_credit_note(account: Account, note: CreditNote) -> CreditNote:
    if note.status == "void":
        raise build_400_error("This credit note is already void.")
    closing.apply_pre_payment_credit(
        account, account.invoices.get(note.invoice), -note.pre_payment_amount
    )
    note.status = "void"
    account.emit_events(render_note(account, note), "credit_note.voided")
    return note


def _find_invoice_charge(account: Account, invoice: Invoice) -> Charge | None:
    intent = account.intents.find(invoice.intent_id or "")
    if intent is None or intent.status != "succeeded":
        return None
    return account.charges.find(intent.latest_charge or "")


def _get_creditable_amount(account: Account, invoice: Invoice) -> int:
    """Subtract credit notes and standalone refunds. Assumed: also notes whose refund failed."""
    notes = account.credit_notes.filter_by("invoice", invoice.id)
    linked_refund_ids = {refund_id for note in notes for refund_id in note.refunds}
    charge = _find_invoice_charge(account, invoice)
    standalone_refund_amount = sum(
        refund.amount
        for refund in (account.refunds.filter_by("charge", charge.id) if charge else ())
        if refund.status != "failed" and refund.id not in linked_refund_ids
    )
    # A debt that came from the customer's balance can be credited before payment.
    max_amount = max(invoice.total, invoice.credited + invoice.amount_remaining)
    return max_amount - invoice.credited - invoice.credited_after_payment - standalone_refund_amount
