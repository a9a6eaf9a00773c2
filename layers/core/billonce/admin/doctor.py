"""Preflight checks of every dependency of a billing run."""

from billonce.admin.doctor_checks import DoctorContext
from billonce.admin.doctor_database import run_database_checks
from billonce.admin.doctor_montecarlo import describe_open_alerts, run_monte_carlo_checks
from billonce.admin.doctor_payments import check_refused_periods, run_payment_checks
from billonce.model.advice import Advice, Command
from billonce.model.results.setup import CheckResult, DoctorResult
lazy from billonce.admin.doctor_stack import run_stack_checks

_REHEARSE_ADVICE = Advice(
    "These checks make no payment, so they do not show that Stripe will take one.",
    " To prove that, run ",
    Command("rehearse"),
    " with a test key.",
)


def doctor(context: DoctorContext) -> DoctorResult:
    database, *database_checks = run_database_checks(context)
    monte_carlo = [*run_monte_carlo_checks(context)]
    warnings = describe_open_alerts(context) if all(each.ok for each in monte_carlo) else []
    payments = [*run_payment_checks(context, database, warnings), *check_refused_periods(context)]
    findings = [database, *database_checks, *monte_carlo, *payments]
    if context.settings.billonce_stack_name:
        findings += run_stack_checks(context.settings, database)
    return DoctorResult(
        ok=all(finding.ok for finding in findings),
        checks=[CheckResult(**vars(finding)) for finding in findings],
        warnings=warnings,
        next_step=_REHEARSE_ADVICE,
    )
