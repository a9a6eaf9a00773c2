"""How an amount is decided: from the staged `usage_rows` to the temporary table `proposal`.

Each stage is a named query in `queries/proposal/` that reads earlier stages by their names. They
run as one statement, so no customer passes through Python except to format a hold's message.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from billonce.db import Connection
from billonce.ledger.repository import load_ledger_queries, to_subquery
from billonce.model.holds import LINE_CONFLICTS, HoldFacts, describe_hold
from billonce.model.money import CURRENCIES
from billonce.model.period import Period
from billonce.model.record import Hold
from billonce.model.rules import EXTREME_FACTOR, JumpRule
from billonce.model.terms import CHARGE, TERMS_PATTERN

_usage = load_ledger_queries("proposal/usage")
_context = load_ledger_queries("proposal/context")
_renames = load_ledger_queries("proposal/renames")
_payers = load_ledger_queries("proposal/payers")
_history = load_ledger_queries("proposal/history")
_decision = load_ledger_queries("proposal/decision")
_holds = load_ledger_queries("proposal/holds")
_table = load_ledger_queries("proposal/table")
_RULE_START = "SELECT * FROM evidence WHERE"
_HOLDS_PER_PAGE = 2_000
_CUSTOMER_SAMPLE_SIZE = 20

# Given each customer's row count, returns the source columns that differ between its rows.
FindDiffering = Callable[[Connection, Period, Mapping[str, int]], Mapping[str, Sequence[str]]]


def _build_first_hold_query() -> str:
    conditions = {
        hold: to_subquery(getattr(_holds, hold)).removeprefix(_RULE_START) for hold in Hold
    }
    rules = "".join(f"WHEN {condition} THEN '{hold}'\n" for hold, condition in conditions.items())
    return f"SELECT *, CASE {rules} END AS hold FROM evidence OFFSET 0"


STAGES = {
    # 1. One amount, currency and payer for each customer in the usage table.
    "lines_by_customer": to_subquery(_usage.lines_by_customer),
    "usage_by_customer": to_subquery(_usage.usage_by_customer),
    # 2. The state stored in the ledger.
    "currencies": to_subquery(_context.currencies),
    "bill_ids": to_subquery(_renames.bill_ids),
    "merged_ids": to_subquery(_renames.merged_ids),
    "recorded_bills": to_subquery(_context.recorded_bills),
    "claimable_adjustments": to_subquery(_context.claimable_adjustments),
    "unclaimed_charges": to_subquery(_context.unclaimed_charges),
    # 3. What earlier months billed, and signs that usage has moved between ids.
    "earlier_bills": to_subquery(_history.earlier_bills),
    "last_bills": to_subquery(_history.last_bills),
    "swapped_payers": to_subquery(_history.swapped_payers),
    "repayments": to_subquery(_payers.repayments),
    "changed_bills": to_subquery(_payers.changed_bills),
    "shared_payers": to_subquery(_payers.shared_payers),
    "new_ids": to_subquery(_payers.new_ids),
    "unconfirmed_ids": to_subquery(_payers.unconfirmed_ids),
    "payer_limits": to_subquery(_payers.payer_limits),
    "moved_usage": to_subquery(_payers.moved_usage),
    # 4. The usage to bill: an operator's amount, or else the usage table's.
    "drafts": to_subquery(_decision.drafts),
    # 5. Whether the bill is held for operator review. The rules are in holds.sql.
    "evidence": to_subquery(_decision.evidence),
    "judged": _build_first_hold_query(),
    # 6. Usage plus adjustments, the bill's state, and what that does to its record.
    "outcomes": to_subquery(_decision.outcomes),
}
# Postgres materializes a CTE that is read twice. These are cheaper to reread from the ledger.
_NOT_MATERIALIZED = ("recorded_bills", "earlier_bills")
_FILL = "CREATE TEMP TABLE proposal ON COMMIT DROP AS WITH {} SELECT * FROM outcomes".format(
    ",\n".join(
        f"{name} AS {'NOT MATERIALIZED' if name in _NOT_MATERIALIZED else ''} (\n{query}\n)"
        for name, query in STAGES.items()
    )
)


def build_stage_parameters(
    period: Period, jump: JumpRule, default_terms: str = CHARGE
) -> dict[str, object]:
    """Return the bind parameters of all stages."""
    currencies = CURRENCIES.values()
    return {
        "period": period,
        "codes": list(CURRENCIES),
        "minimums": [currency.minimum_cents for currency in currencies],
        "steps": [currency.step_cents for currency in currencies],
        "maximums": [currency.maximum_cents for currency in currencies],
        "half_dollars": [currency.half_dollar_cents for currency in currencies],
        "default_terms": default_terms,
        "terms_pattern": TERMS_PATTERN,
        "jump_factor": jump.factor,
        "extreme_factor": EXTREME_FACTOR,
        "jump_floor_minimums": jump.floor_minimums,
    }


def prepare_usage_rows(within: Connection) -> None:
    """Prepare the table `usage_rows` for the first stage."""
    _usage.prepare(within)


def create_proposal_table(
    within: Connection,
    period: Period,
    jump: JumpRule,
    find_differing: FindDiffering | None = None,
    default_terms: str = CHARGE,
) -> dict[str, Any]:
    """Returns counts of customers. The ledger is only read."""
    _table.tune_planner(within)
    if _renames.has_renames(within):
        _renames.merge_rows(within, period=period)
    prepare_usage_rows(within)
    with within.cursor() as cursor:
        cursor.execute(_FILL, build_stage_parameters(period, jump, default_terms))
    counts: dict[str, Any] = _table.count_findings(within)._asdict()
    held = counts.pop("held")
    in_conflicts: list[str] = []
    if find_differing and (held or counts["repeated"]):
        counts["columns_in_repeats"], in_conflicts = _find_differing_columns(
            within, period, find_differing
        )
    if held:
        _write_hold_details(within, in_conflicts)
    return counts


def drop_proposal_table(within: Connection) -> None:
    _table.drop_proposal_table(within)


def _find_differing_columns(
    within: Connection, period: Period, find: FindDiffering
) -> tuple[list[str], list[str]]:
    """The source's columns that differ between repeated rows, and between conflicting ones."""
    sample = list(
        _table.sample_repeated_rows(
            within, conflicts=list(LINE_CONFLICTS), limit=_CUSTOMER_SAMPLE_SIZE
        )
    )
    rows = {row.customer_id: row.source_rows for row in sample}
    found = find(within, period, rows) if rows else {}

    def collect_column_names(repeated: bool) -> list[str]:
        customers = (row.customer_id for row in sample if row.repeated == repeated)
        return sorted({name for each in customers for name in found.get(each, ())})

    return collect_column_names(repeated=True), collect_column_names(repeated=False)


def _write_hold_details(within: Connection, differing: Sequence[str]) -> None:
    _table.begin_hold_details(within)
    cursor = within.cursor("held")
    cursor.execute(_table.list_held_rows.sql)
    while rows := cursor.fetchmany(_HOLDS_PER_PAGE):
        _table.add_details(
            within,
            customer_ids=[customer_id for customer_id, _, _ in rows],
            details=[
                describe_hold(Hold(hold), HoldFacts(**facts, differing_columns=differing))
                for _, hold, facts in rows
            ],
        )
    # No `finally`: a rollback closes the cursor, and closing it here would mask the exception.
    cursor.close()
    _table.finish_hold_details(within)
