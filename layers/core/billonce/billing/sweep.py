"""A whole sweep, as the stack makes it every 15 minutes and `billonce sweep` on demand."""

from datetime import timedelta

from billonce.billing.context import Billing
from billonce.billing.invocation import Invocation
from billonce.billing.overdue import find_overdue_periods
from billonce.model.results.runs import SweepResult


def execute_sweep(
    billing: Billing,
    invocation: Invocation,
    grace: timedelta,
    *,
    always_poll: bool = False,
    allow_live: bool = True,
) -> SweepResult:
    """Stripe is polled first, so that a customer's new payment method is tried in this sweep."""
    try:
        poll_failure = invocation.poll_and_notify(always=always_poll)
    finally:
        try:
            results = invocation.resume_open_periods(allow_live=allow_live)
        finally:
            # Checked last, since this sweep may have completed a period.
            overdue = find_overdue_periods(billing.ledger, billing.rules.first_period, grace)
            for period in overdue:
                invocation.notifier.send_overdue_notice(period)
            # Also if no period is open.
            invocation.notifier.send_halt_notice()
    return SweepResult(
        runs=[each.as_result() for each in results],
        overdue=list(map(str, overdue)),
        poll_failure=poll_failure,
    )
