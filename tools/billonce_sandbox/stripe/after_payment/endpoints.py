"""Routes and handlers of the post-payment operations."""

from collections.abc import Callable

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.after_payment import (
    credit_notes,
    disputes,
    events,
    payment_records,
    refunds,
)
from billonce_sandbox.stripe.after_payment.rendering import render_credit_line, render_note
from billonce_sandbox.stripe.invoices.rendering import render_invoice
from billonce_sandbox.stripe.listing import paginate_documents
from billonce_sandbox.stripe.wire import Json, render_list

ROUTES = {
    "GET /v1/events": "event.list",
    "POST /v1/refunds": "refund.create",
    "GET /v1/refunds": "refund.list",
    "GET /v1/refunds/{id}": "refund.retrieve",
    "GET /v1/disputes/{id}": "dispute.retrieve",
    "POST /v1/disputes/{id}": "dispute.update",
    "POST /v1/disputes/{id}/close": "dispute.close",
    "POST /v1/credit_notes": "credit_note.create",
    "GET /v1/credit_notes": "credit_note.list",
    "GET /v1/credit_notes/preview": "credit_note.preview",
    "GET /v1/credit_notes/{id}": "credit_note.retrieve",
    "POST /v1/credit_notes/{id}/void": "credit_note.void",
    "GET /v1/credit_notes/{id}/lines": "credit_note_line.list",
    "POST /v1/payment_records/report_payment": "payment_record.report",
    "POST /v1/invoices/{id}/attach_payment": "invoice.attach_payment",
}


def _list_notes(account: Account, _: str, params: Json) -> Json:
    if "invoice" in params:
        account.invoices.get(params["invoice"], "invoice")
    notes, has_more = account.credit_notes.get_page(params)
    data = [render_note(account, note) for note in notes]
    return render_list("/v1/credit_notes", data, has_more)


def _list_lines(account: Account, note_id: str, params: Json) -> Json:
    lines = [render_credit_line(account, line) for line in account.credit_notes.get(note_id).lines]
    page = paginate_documents("credit_note_line_item", lines, params)
    return render_list(f"/v1/credit_notes/{note_id}/lines", *page)


# Each takes the account, the id in the path and the parameters. Refunds and disputes are listed
# and retrieved as any other object is.
HANDLERS: dict[str, Callable[[Account, str, Json], Json]] = {
    "event.list": lambda account, _, params: events.list_events(account, params),
    "refund.create": lambda account, _, params: account.render(
        refunds.create_refund(account, params)
    ),
    "dispute.update": lambda account, name, params: account.render(
        disputes.submit_evidence(account, account.disputes.get(name), params)
    ),
    "dispute.close": lambda account, name, _: account.render(
        disputes.resolve_dispute(account, account.disputes.get(name), won=False)
    ),
    "credit_note.create": lambda account, _, params: render_note(
        account, credit_notes.create_credit_note(account, params)
    ),
    "credit_note.preview": lambda account, _, params: render_note(
        account, credit_notes.preview_credit_note(account, params)
    ),
    "credit_note.retrieve": lambda account, name, _: render_note(
        account, account.credit_notes.get(name)
    ),
    "credit_note.void": lambda account, name, _: render_note(
        account, credit_notes.void_credit_note(account, account.credit_notes.get(name))
    ),
    "credit_note.list": _list_notes,
    "credit_note_line.list": _list_lines,
    "payment_record.report": lambda account, _, params: account.render(
        payment_records.report_payment(account, params)
    ),
    "invoice.attach_payment": lambda account, name, params: render_invoice(
        account, payment_records.attach_payment(account, account.invoices.get(name), params)
    ),
}
