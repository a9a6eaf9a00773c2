"""Customer history: source rows, records, events, and Stripe Dashboard links."""

from urllib.parse import quote

from billonce.admin import review_items
from billonce.admin.context import AdminContext
from billonce.admin.paging import PAGE_SIZE, get_page_bounds
from billonce.billing.usage_selection import select_usage
from billonce.model.errors import BillonceError, Refused
from billonce.model.invoices import PAYABLE
from billonce.model.period import Period
from billonce.model.record import State
from billonce.model.results.base import Json
from billonce.model.results.story import CustomerStatus, LinkedRecord, RecordRow, SourceRow


def build_customer_status(
    context: AdminContext, customer_id: str, period: Period | None, page: int
) -> CustomerStatus:
    """Source rows and lines come from `period`, or else from the customer's latest period."""
    ledger = context.ledger
    records = ledger.stories.list_records(customer_id, period)
    periods = [Period.parse(record.period) for record in records]
    source_period = period or max(periods, default=Period.from_datetime(context.clock()).previous)
    source_rows, source_error = _read_source_rows(context, customer_id, source_period, page)
    if not records and not source_rows and page == 1:
        where = f"for {period}" if period else "in any period"
        raise Refused(f"The customer {customer_id[:100]!r} has no record {where}.")
    stripe_ids = {record.stripe_customer_id for record in records if record.stripe_customer_id}
    history = ledger.stories.get_history(customer_id, period, stripe_ids, **get_page_bounds(page))
    bill_id = ledger.customers.get_bill_id(source_period, customer_id)
    lines = ledger.lines.list_line_page(source_period, bill_id, **get_page_bounds(page))
    movements = ledger.stories.list_movements(customer_id, period, **get_page_bounds(page))
    paged = (
        history.events,
        history.adjustments,
        history.outside_charges,
        movements,
        source_rows,
        lines,
    )
    return CustomerStatus(
        customer_id=customer_id,
        records=[
            LinkedRecord(
                **record.as_dict(),
                **_fetch_invoice_link(context, record),
                stripe_url=_build_dashboard_url(context, record),
            )
            for record in records
        ],
        source_period=str(source_period),
        source_error=source_error,
        events=history.events[:PAGE_SIZE],
        adjustments=history.adjustments[:PAGE_SIZE],
        outside_charges=history.outside_charges[:PAGE_SIZE],
        movements=movements[:PAGE_SIZE],
        source_rows=source_rows[:PAGE_SIZE],
        lines=lines[:PAGE_SIZE],
        waiting_records=[
            review_items.build_waiting_record(each, row)
            for each, record in zip(periods, records, strict=True)
            for row in ledger.attention.list_records(each, record.customer_id)
        ],
        follow_ups=[
            review_items.build_follow_up_row(follow_up)
            for each in sorted({record.customer_id or customer_id for record in records})
            for follow_up in ledger.follow_ups.list_follow_ups(period, each)
        ],
        page=page,
        next_page=page + 1 if any(len(rows) > PAGE_SIZE for rows in paged) else None,
    )


def _read_source_rows(
    context: AdminContext, customer_id: str, period: Period, page: int
) -> tuple[list[SourceRow], str | None]:
    """Return `(rows, error)`, so that an unreadable source does not hide the ledger history."""
    try:
        usage = select_usage(context.ledger, context.usage, period)
        with context.ledger.database.transaction() as transaction:
            usage.stage_rows(transaction, period)
            return context.ledger.stories.list_source_rows(
                transaction, customer_id, **get_page_bounds(page)
            ), None
    except BillonceError as error:
        return [], str(error)


def _fetch_invoice_link(context: AdminContext, record: RecordRow) -> Json:
    """Fetch the invoice URL from Stripe. URLs expire; a new one is valid for at least ten days."""
    if not (record.invoice_id and record.invoice_number) or record.state == State.PAID:
        return {}
    try:
        with context.billing.open_gateway(Period.parse(record.period), "status") as gateway:
            invoice = gateway.invoices.retrieve_payment(record.invoice_id).invoice
    except BillonceError as error:
        return {"invoice_url_error": str(error)}
    assert invoice
    if invoice.status not in PAYABLE:
        return {"invoice_url_error": f"Stripe now shows the invoice as {invoice.status}."}
    return {"invoice_url": invoice.link}


def _build_dashboard_url(context: AdminContext, record: RecordRow) -> str | None:
    settings = context.settings
    is_test = settings.stripe_secret_key is not None and not settings.stripe_key_is_live
    dashboard = f"https://dashboard.stripe.com{'/test' if is_test else ''}"
    if record.invoice_id:
        return f"{dashboard}/invoices/{quote(record.invoice_id, safe='')}"
    if payment := record.intent_id or record.charge_id:
        return f"{dashboard}/payments/{quote(payment, safe='')}"
    if customer := record.stripe_customer_id:
        return f"{dashboard}/customers/{quote(customer, safe='')}"
    return None
