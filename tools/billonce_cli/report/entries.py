"""Detail rows under a customer's bill: line items, credits and movements."""

from collections import defaultdict
from collections.abc import Iterable

from billonce.model.results.report import BillLine, MovementRow, ReportResult
from billonce_cli.explain.formatting import format_cents, format_quantity

# Label, remark and formatted amount.
Entry = tuple[str, str, str]

# At both limits the page is about 20 MB.
MAX_BILLS = 10_000
MAX_LINES = 300_000


def has_every_bill(summary: ReportResult) -> bool:
    """Whether the period is within both limits. If not, the page lists only exceptions."""
    return sum(summary.counts.values()) <= MAX_BILLS and summary.lines <= MAX_LINES


def group_entries_by_customer(
    lines: Iterable[BillLine], movements: Iterable[MovementRow]
) -> dict[str, list[Entry]]:
    entries = defaultdict(list)
    for line in lines:
        if line.kind == "usage":
            label, remark = (
                line.description,
                line.quantity and f"Quantity {format_quantity(line.quantity)}",
            )
        else:
            label, remark = _format_adjustment(line), line.description
        entry = (label or "", remark or "", format_cents(line.amount_cents, line.currency))
        entries[line.customer_id].append(entry)
    for movement in movements:
        remark = " ".join(filter(None, (movement.occurred_at[:10], movement.reference)))
        entry = (
            format_label(movement.kind),
            remark,
            format_cents(movement.amount_cents, movement.currency),
        )
        entries[movement.customer_id].append(entry)
    return dict(entries)


def format_label(name: str) -> str:
    """Format a state or kind as a label, keeping the term that `status` and `reconcile` use."""
    return name.replace("_", " ").capitalize()


def _format_adjustment(line: BillLine) -> str:
    kind = "Credit" if (line.amount_cents or 0) < 0 else "Debit"
    return f"{'Carried' if line.kind == 'carry' else kind} from {line.for_period}"
