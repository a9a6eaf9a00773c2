"""Reconciliation of usage, the ledger and Stripe, and acceptance of explained differences."""

from dataclasses import replace

from billonce.admin import refund
from billonce.admin.arguments import Name, PeriodText, Reason
from billonce.admin.context import AdminContext
from billonce.admin.paging import Page, get_page_bounds, split_page
from billonce.billing import reconcile as reconciling
from billonce.ledger.command_history import is_id_accepted, is_kind_accepted
from billonce.model.advice import Advice
from billonce.model.differences import Kind
from billonce.model.errors import BadInput, Refused
from billonce.model.follow_ups import FollowUp
from billonce.model.formatting import format_count
from billonce.model.period import Period
from billonce.model.reconciliation import Reconciliation
from billonce.model.results.reconcile import AcceptResult, ReconcileResult
from billonce.model.suggested_commands import build_command


def reconcile(
    context: AdminContext,
    *,
    period: PeriodText,
    adopt: bool = False,
    reason: Reason | None = None,
    page: Page = 1,
) -> ReconcileResult:
    """`page` 1 runs a new reconciliation. Later pages read its stored result."""
    if adopt and page > 1:
        raise BadInput("--adopt compares afresh, so it takes no --page.")
    adopted = 0
    if page == 1:
        adopted = reconciling.reconcile(
            context.billing, period, adopt=adopt, reason=reason, owner=context.actor
        ).adopted
    reconciliation = _require_reconciliation(context, period, **get_page_bounds(page))
    page_rows, next_page = split_page(reconciliation.differences, page)
    result = replace(reconciliation, differences=page_rows, adopted=adopted).as_result()
    return ReconcileResult(**vars(result), page=page, next_page=next_page)


def accept(
    context: AdminContext,
    *,
    period: PeriodText,
    reason: Reason,
    difference: Name | None = None,
    kind: Kind | None = None,
    again: bool = False,
) -> AcceptResult:
    """It changes no bill. A difference whose amounts change is unexplained again.

    Unless `again` is set, repeating a `kind` with the same `reason` accepts nothing: a later
    reconciliation may have added differences that the operator has not seen.
    """
    if (difference is None) == (kind is None):
        raise BadInput("Give either --difference, or --kind for all differences of one kind.")
    for follow_up in context.ledger.follow_ups.list_follow_ups(period):
        if follow_up.id == difference:
            return _accept_follow_up(context, follow_up, reason)

    def is_accepted() -> bool:
        with context.ledger.database.transaction() as transaction:
            if kind is not None:
                return is_kind_accepted(transaction, period, kind, reason)
            return is_id_accepted(transaction, period, difference or "")

    if not (again and kind) and is_accepted():
        hint = " To accept differences found since, add --again." if kind else ""
        return _build_accept_result(context, period, 0, f"Already accepted.{hint}")
    checked_at = _require_reconciliation(context, period).checked_at
    accepted = context.ledger.reconciliations.accept_differences(
        period, reason, id=difference, kind=kind
    )
    if not accepted and not is_accepted():
        raise Refused(
            Advice(
                f"The reconciliation of {checked_at:%Y-%m-%d} has no such unexplained difference.",
                Advice(" See them with ", build_command("reconcile", period), "."),
            )
        )
    reconciliation = _require_reconciliation(context, period)
    return AcceptResult(
        period=str(period),
        accepted=accepted,
        is_clean=reconciliation.is_clean,
        unexplained=reconciliation.unexplained,
        message=f"Accepted {format_count(accepted, 'difference')}. {reconciliation.summary}",
    )


def _accept_follow_up(context: AdminContext, follow_up: FollowUp, reason: str) -> AcceptResult:
    ledger = context.ledger
    with (
        refund.lock_abandonable_refund(context, follow_up) as abandoned_refund,
        ledger.database.transaction() as transaction,
    ):
        ledger.planning.acquire_plan_lock(transaction)
        is_new = not is_id_accepted(transaction, follow_up.period, follow_up.id)
        if is_new:
            if abandoned_refund:
                ledger.reversals.abandon_refund(abandoned_refund, transaction)
            ledger.follow_ups.accept_follow_up(transaction, follow_up)
            ledger.controls.audit(
                transaction,
                "accept",
                f"{reason} ({follow_up.kind})",
                period=follow_up.period,
                customer_id=follow_up.customer_id,
                amount_cents=follow_up.amount_cents,
                currency=follow_up.currency,
            )
    outcome = " Stripe does not list it, so it is given up." if abandoned_refund else ""
    message = f"Accepted for {follow_up.customer_id}: {follow_up.what}{outcome}"
    return _build_accept_result(context, follow_up.period, int(is_new), message)


def _build_accept_result(
    context: AdminContext, period: Period, accepted_count: int, message: str
) -> AcceptResult:
    reconciliation = context.ledger.reconciliations.get_latest(period)
    return AcceptResult(
        period=str(period),
        accepted=accepted_count,
        is_clean=reconciliation is None or reconciliation.is_clean,
        unexplained=reconciliation.unexplained if reconciliation else {},
        message=message,
    )


def _require_reconciliation(
    context: AdminContext, period: Period, **page_bounds: int
) -> Reconciliation:
    reconciliation = context.ledger.reconciliations.get_latest(period, **page_bounds)
    if reconciliation is None:
        raise Refused(
            Advice(
                f"{period} has not been reconciled. Run ", build_command("reconcile", period), "."
            )
        )
    return reconciliation
