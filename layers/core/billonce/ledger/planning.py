"""Applies a proposal to the ledger. A plan is one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from billonce.db import Connection
from billonce.ledger import lines, proposal
from billonce.ledger.proposal import FindDiffering
from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.model.lines import suggest_line_columns
from billonce.model.period import Period
from billonce.model.result import Cause, RunStoppedError
from billonce.model.rules import JumpRule, Rules
from billonce.model.terms import CHARGE

_sql = load_ledger_queries("planning")
_charges = load_ledger_queries("earlier_charges")
_MAX_LISTED_CHARGES = 5


@dataclass(frozen=True)
class PlanFindings:
    """Counts of customers in a proposal."""

    repeated: int
    # Ids on a shared payer, which the approval of the ledger's first month confirms.
    unconfirmed_shared: int
    left_source: int
    drifted: int
    unstarted: int
    started: int
    adjusted: int
    to_cancel: int
    # Adopted charges that no description matches now, and the ids of the first few.
    adopted_in_doubt: int = 0
    ids_in_doubt: Sequence[str] = ()
    # The source's columns that differ between repeated rows, in a sample of customers.
    columns_in_repeats: Sequence[str] = ()
    keep_net_terms: int = 0
    bare_charges: int = 0

    def build_warnings(self, period: Period, *, taxed: bool = False) -> list[str]:
        notes = [
            (
                self.repeated,
                "repeated rows, as from a join that fans out. Each is billed once."
                + suggest_line_columns(self.columns_in_repeats),
            ),
            (
                self.unconfirmed_shared,
                "a Stripe customer that another id also has. Approving this first month confirms"
                " them as separate accounts. Use `billonce rename` for two ids of one customer.",
            ),
            (
                self.keep_net_terms,
                "been emailed an invoice and may have sent a transfer. Such a bill keeps its net"
                " terms for this month, and is not charged.",
            ),
            (
                self.bare_charges if taxed else 0,
                "the terms `charge`, and so pay no tax: Stripe Tax applies only to invoices.",
            ),
            (self.left_source, "left the usage table after being planned."),
            (
                self.drifted,
                "usage that was restated after it was billed."
                f" `billonce adjust --from-drift --period {period}` shows any that is unadjusted.",
            ),
            (
                self.adopted_in_doubt,
                "been counted as paid by a charge that BILLONCE_EARLIER_DESCRIPTIONS no longer"
                f" matches, such as {', '.join(self.ids_in_doubt)}. If it paid for something"
                " else, bill the usage once with `billonce adjust`. This warning stays afterwards.",
            ),
        ]
        return [
            f"{count:,} {'customer has' if count == 1 else 'customers have'} {note}"
            for count, note in notes
            if count
        ]


class Planning(Repository):
    def acquire_plan_lock(self, within: Connection) -> None:
        _sql.acquire_plan_lock(within)

    def build_proposal(
        self,
        within: Connection,
        period: Period,
        jump: JumpRule,
        find_differing: FindDiffering | None = None,
        default_terms: str = CHARGE,
    ) -> PlanFindings:
        """Fill the temporary table `proposal`. The ledger is only read."""
        return PlanFindings(
            **proposal.create_proposal_table(within, period, jump, find_differing, default_terms)
        )

    def apply_plan(
        self,
        within: Connection,
        period: Period,
        rules: Rules,
        find_differing: FindDiffering | None = None,
    ) -> PlanFindings:
        """Update the records of `period` to match the staged usage."""
        descriptions = list(rules.earlier_descriptions)
        self.acquire_plan_lock(within)
        self._run_query(_sql.mark_planned, within, period=period)
        if self._run_query(_sql.is_closed, within, period=period):
            raise RunStoppedError(
                Cause.LOCK_LOST, f"{period} was closed while this run had lost its lock."
            )
        terms = rules.invoicing.default_terms
        findings = self.build_proposal(within, period, rules.jump, find_differing, terms)
        self._write_records(within, period, findings)
        unmatched = self._run_query(
            _charges.list_unmatched_adoptions,
            within,
            period=period,
            own=descriptions,
            named=_MAX_LISTED_CHARGES,
        )
        return replace(
            findings,
            adopted_in_doubt=unmatched[0].in_all if unmatched else 0,
            ids_in_doubt=[row.charge_id for row in unmatched],
        )

    def withdraw_carries(self, period: Period) -> None:
        """Convert each carry that no later period has claimed to an unpaid, voidable bill."""
        self._run_query(_sql.withdraw_carries, period=period)

    def _write_records(self, within: Connection, period: Period, findings: PlanFindings) -> None:
        if findings.unstarted:
            self._run_query(_sql.update_from_source, within, period=period)
        if findings.started:
            self._run_query(_sql.mark_started, within, period=period)
        self._run_query(_sql.insert_new_records, within, period=period)
        if findings.adjusted:
            self._run_query(_sql.claim_adjustments, within, period=period)
        lines.sync_lines_from_proposal(within, period)
