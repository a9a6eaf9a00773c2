"""The rows of the page's table: bills, differences and follow-ups, each with its next step."""

from collections.abc import Iterable
from typing import NamedTuple

from billonce.admin.review_items import build_waiting_record
from billonce.ledger.review_items import ReviewRecord
from billonce.model.advice import Command, Options
from billonce.model.period import Period
from billonce.model.results.reconcile import DifferenceRow
from billonce.model.results.report import ReportRecord
from billonce.model.results.status import FollowUpRow
from billonce.model.suggested_commands import suggest_receivable_commands
from billonce_cli.explain.formatting import format_cents, format_timestamp
from billonce_cli.report.entries import format_label

# Customer id, kind, amount, description and Stripe id.
Row = tuple[str, str, str, str, str]


class TableRow(NamedTuple):
    """`search.js` reads the fields in this order."""

    customer_id: str
    kind: str
    amount: str
    what: str
    stripe_id: str
    other_ids: str = ""
    commands: tuple[str, ...] = ()
    needs_person: bool = False
    is_exception: bool = True
    is_bill: bool = False


# Sort order within each `needs_person` group. Unlisted kinds sort last.
_KIND_ORDER = (
    *("duplicate", "orphan", "missing_payment", "wrong_amount", "stray_invoice", "missing_invoice"),
    *("repaid_twice", "dispute", "dispute_lost", "returned", "refund", "drift", "late_usage"),
    *("held", "failed", "overdue", "confirming", "declined", "processing", "invoiced", "external"),
)
_KIND_RANKS = {format_label(kind): rank for rank, kind in enumerate(_KIND_ORDER)}
_DESCRIPTION_BY_STATE = {
    "planned": "It has not been tried yet.",
    "prepared": "It has not been tried yet.",
    "confirming": "Stripe has not yet said how the attempt ended.",
    "processing": "A bank debit is on its way.",
    "invoiced": "An invoice was emailed, for the customer to pay.",
    "external": "It is collected outside Stripe.",
    "carried": "A credit, or under Stripe's minimum: moved to the next month.",
}
_DESCRIPTION_BY_REASON = {
    "adopted": "The payment was found at Stripe, and recorded.",
    "left_source": "Its rows left the usage table before it was billed.",
}


def build_table_rows(
    records: Iterable[ReportRecord],
    differences: Iterable[DifferenceRow],
    follow_ups: Iterable[FollowUpRow] = (),
    *,
    is_closed: bool = False,
    options: Options | None = None,
) -> list[TableRow]:
    """Sort rows with `needs_person` first, then by kind, currency and descending amount."""
    keyed_rows = [
        (_get_amount_sort_key(each), _build_record_row(each, is_closed)) for each in records
    ]
    keyed_rows += [
        (_get_amount_sort_key(each), _build_difference_row(each)) for each in differences
    ]
    keyed_rows += [(_get_amount_sort_key(each), _build_follow_up_row(each)) for each in follow_ups]
    keyed_rows.sort(key=lambda pair: (*_get_priority_sort_key(pair[1]), *pair))
    return [_add_command_options(row, options) if options else row for _, row in keyed_rows]


def _get_amount_sort_key(item: ReportRecord | DifferenceRow | FollowUpRow) -> tuple[str, int]:
    return item.currency or "", -abs(item.amount_cents or 0)


def _get_priority_sort_key(row: TableRow) -> tuple[bool, bool, int, str]:
    return (
        not row.needs_person,
        not row.is_exception,
        _KIND_RANKS.get(row.kind, len(_KIND_RANKS)),
        row.kind,
    )


def _add_command_options(row: TableRow, options: Options) -> TableRow:
    commands = (Command.parse_line(each).with_options(options) for each in row.commands)
    return row._replace(commands=tuple(commands))


def _build_record_row(record: ReportRecord, is_closed: bool) -> TableRow:
    currency, total = record.currency, record.amount_cents
    if total is not None:
        total += record.tax_cents
    advice, commands = _suggest_next_step(record, is_closed)
    reason = record.reason and _DESCRIPTION_BY_REASON.get(
        record.reason, f"{format_label(record.reason)}."
    )
    sentences = (
        _DESCRIPTION_BY_STATE.get(record.state, reason),
        record.detail,
        record.retry_at and f"Next try {format_timestamp(record.retry_at)}.",
        record.paid_at and f"Paid on {record.paid_at[:10]}.",
        f"With {format_cents(record.tax_cents, currency)} of tax." if record.tax_cents else None,
        record.open_cents not in (None, 0, total)
        and f"Open: {format_cents(record.open_cents, currency)}.",
        advice,
    )
    ids = (record.charge_id, record.invoice_id, record.intent_id, record.stripe_customer_id)
    first_id, *other_ids = [each for each in (*ids, record.invoice_number) if each] or [""]
    return TableRow(
        record.customer_id,
        format_label(record.state),
        format_cents(total, currency),
        " ".join(each for each in sentences if each),
        first_id,
        " ".join(other_ids),
        tuple(commands),
        needs_person=advice is not None,
        is_exception=record.is_exception,
        is_bill=True,
    )


def _suggest_next_step(record: ReportRecord, is_closed: bool) -> tuple[str | None, list[Command]]:
    """Return advice and commands. Advice is None unless `status` also lists the bill for review."""
    period = Period.parse(record.period)
    if record.state in ("held", "failed") and record.reason and not is_closed:
        fields = {name: getattr(record, name) for name in ReviewRecord._fields}
        row = ReviewRecord(**fields)._replace(charge_id=record.earlier_charge_id)
        waiting = build_waiting_record(period, row)
        return waiting.advice, waiting.commands
    is_debt = record.state in ("failed", "external", "invoiced", "received")
    if is_debt and record.open_cents and record.open_cents > 0:
        return None, suggest_receivable_commands(period, record.customer_id, record.open_cents)
    return None, []


def _build_difference_row(difference: DifferenceRow) -> TableRow:
    return TableRow(
        difference.customer_id or "",
        format_label("explained" if difference.explained else difference.kind),
        format_cents(difference.amount_cents, difference.currency),
        f"{difference.what} {difference.advice or ''}".rstrip(),
        difference.charge_id or "",
        commands=tuple(difference.commands),
        needs_person=not difference.explained,
    )


def _build_follow_up_row(each: FollowUpRow) -> TableRow:
    return TableRow(
        each.customer_id,
        format_label(each.kind),
        format_cents(each.amount_cents, each.currency),
        each.what,
        each.reference or "",
        commands=tuple(each.commands),
        needs_person=True,
    )
