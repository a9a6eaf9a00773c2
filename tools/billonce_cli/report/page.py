"""Render the HTML report. Its CSP blocks all external resources and any other script."""

import hashlib
from base64 import b64encode
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from billonce.model.advice import Options
from billonce.model.formatting import format_count
from billonce.model.period import Period
from billonce.model.results.reconcile import Sums
from billonce.model.results.report import ReportResult
from billonce.model.results.status import Books
from billonce.model.suggested_commands import build_command
from billonce_cli.explain.formatting import (
    format_cents,
    format_percent_change,
    format_quantity,
    format_signed,
    format_timestamp,
)
from billonce_cli.report.entries import MAX_BILLS, MAX_LINES, Entry, has_every_bill
from billonce_cli.report.exceptions import Row, TableRow
from billonce_cli.report.timeline import build_timeline_entry
from billonce_cli.report.trend import render_trend_chart
from billonce_cli.report.waterfall import build_waterfall

_MAX_MOVERS = 8
_MAX_REVIEW_ROWS = 10


def render_page(
    summary: ReportResult,
    exceptions: Sequence[Row | TableRow],
    entries: Mapping[str, list[Entry]] | None = None,
    options: Options | None = None,
) -> str:
    rows = [TableRow(*row) for row in exceptions]
    review_rows = [row for row in rows if row.needs_person]
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        money=format_cents,
        quantity=format_quantity,
        signed=format_signed,
        moment=format_timestamp,
        counted=format_count,
    )
    templates.globals.update(percent_change=format_percent_change)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script, period = _read_asset("search.js"), Period.parse(summary.period)
    currencies = [_build_currency_context(summary, currency) for currency in summary.bridges]
    return templates.get_template("report.html").render(
        report=summary,
        month=f"{period.start:%B %Y}",
        previous_month=f"{period.previous.start:%B}",
        currencies=sorted(currencies, key=lambda each: -each["customers"]),
        timeline=[build_timeline_entry(event) for event in summary.timeline],
        rows=rows,
        entries=entries or {},
        exception_kinds=Counter(row.kind for row in rows if row.is_exception),
        for_a_person=len(review_rows),
        named=review_rows[:_MAX_REVIEW_ROWS],
        has_every_bill=has_every_bill(summary),
        limits=f"{MAX_BILLS:,} bills or {MAX_LINES:,} lines",
        look_up=build_command("status", period, "--customer", "ID").with_options(options or {}),
        style=_read_asset("report.css"),
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _read_asset(name: str) -> Markup:
    return Markup((files(__package__) / "templates" / name).read_text(encoding="utf-8"))


def _is_reconciliation_stale(sums: Sums | None, books: Books) -> bool:
    """Whether `books` has changed since the reconciliation that produced `sums`."""
    if sums and sums.movements is None:
        reversed_cents = books.refunded_cents + books.disputed_cents
        return books.charged_cents != sums.paid or reversed_cents > sums.refunded + sums.disputed
    return books.movements != (sums.movements if sums else 0)


def _build_currency_context(summary: ReportResult, currency: str) -> dict[str, Any]:
    bridge, reconciliation = summary.bridges[currency], summary.reconciliation
    months = {month: each.get(currency, Books()) for month, each in summary.books.items()}
    books = months.get(summary.period, Books())
    sums = reconciliation.sums.get(currency) if reconciliation else None
    is_stale = bool(reconciliation) and _is_reconciliation_stale(sums, books)
    change = summary.change.get(currency)
    changed_customers = [*change.movers, *change.new, *change.vanished] if change else []
    return {
        "code": currency,
        "customers": bridge[0].customers,
        "paying_customers": bridge[-1].customers,
        "books": books,
        "unpriced": summary.unpriced_by_currency.get(currency, 0),
        "unexplained": reconciliation.unexplained.get(currency, 0) if reconciliation else None,
        "is_stale": is_stale,
        "bars": build_waterfall(bridge, None if is_stale else sums, books),
        "lines": summary.line_totals.get(currency),
        "chart": render_trend_chart(months, currency),
        "change": change if change and change.previous else None,
        "movers": sorted(changed_customers, key=lambda row: -abs(row.current - row.previous))[
            :_MAX_MOVERS
        ],
    }
