"""Run the scenarios, then delete the customers that they created."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

from billonce.admin.commands import execute
from billonce.model.errors import BillonceError
from billonce.settings import load_settings
from billonce.wiring.app import App
from billonce_cli.confirmation import Canceled
from billonce_cli.environment import clean_environment
from billonce_cli.failures import describe_error
from billonce_cli.rehearse.account import Account, CannotRehearse
from billonce_cli.rehearse.bill import Bill
from billonce_cli.rehearse.credentials import StripeCredentials, redact_keys
from billonce_cli.rehearse.results import Finding, Outcome, RehearsalResult
from billonce_cli.rehearse.scenario import INVOICES, Assumption, CheckSkippedError, Scenario
from billonce_cli.rehearse.scenarios import SCENARIOS
from billonce_sandbox.postgres import Postgres

_SKIP_INVOICES = f"Only invoices failed. If you make none, rehearse with `--skip {INVOICES}`."


def run_rehearsal(
    access: StripeCredentials,
    skip: Collection[str],
    interrupt: Event,
    on_finding: Callable[[Finding], object],
) -> RehearsalResult:
    findings = []
    # The constructor reads BILLONCE_POSTGRES and the HTTP proxy variables.
    postgres = Postgres()
    with ExitStack() as exit_stack:
        exit_stack.enter_context(clean_environment())
        account = Account(access, load_settings(**access.settings).stripe_api_base)
        new_database = exit_stack.enter_context(_open_database_factory(postgres))
        usage_directory = Path(
            exit_stack.enter_context(TemporaryDirectory(prefix="billonce-rehearsal-"))
        )
        exit_stack.enter_context(_remove_customers_on_exit(account))
        new_bill = partial(Bill, account, access.settings, new_database, usage_directory, interrupt)
        for scenario in SCENARIOS:
            skipped = "Left out by --skip." if scenario.name in skip else None
            for finding in _run_scenario(scenario, new_bill, interrupt, skipped):
                findings.append(finding)
                on_finding(finding)
    failed = {finding.scenario for finding in findings if finding.outcome == "failed"}
    invoice_scenarios = {scenario.name for scenario in SCENARIOS if scenario.makes_invoices}
    return RehearsalResult(
        ok=not account.customers and not failed,
        assumptions=findings,
        customers_left=account.customers,
        warnings=account.warnings,
        next_step=_SKIP_INVOICES if failed and failed <= invoice_scenarios else None,
    )


def _run_scenario(
    scenario: Scenario, new_bill: Callable[[], Bill], interrupt: Event, skipped: str | None
) -> Iterator[Finding]:
    bill = cache(new_bill)
    for assumption in scenario.assumptions:
        _stop_if_interrupted(interrupt)
        outcome, detail = ("skipped", skipped) if skipped else _check_assumption(assumption, bill)
        if outcome == "failed":
            # A failure caused by an interrupt is not evidence about Stripe.
            _stop_if_interrupted(interrupt)
            skipped = f"It needs {assumption.name} to hold."
        yield Finding(
            scenario=scenario.name,
            name=assumption.name,
            assumption=assumption.statement,
            outcome=outcome,
            detail=detail,
        )


def _check_assumption(
    assumption: Assumption, bill: Callable[[], Bill]
) -> tuple[Outcome, str | None]:
    try:
        assumption.check(bill())
    except CannotRehearse:
        raise
    except CheckSkippedError as error:
        return "skipped", str(error)
    except Exception as error:
        # An unexpected response can raise any exception. The other scenarios must still run.
        return "failed", redact_keys(describe_error(error)[0])
    return "held", None


def _stop_if_interrupted(interrupt: Event) -> None:
    if interrupt.is_set():
        raise Canceled("The rehearsal was stopped.")


@contextmanager
def _remove_customers_on_exit(account: Account) -> Iterator[None]:
    try:
        try:
            yield
        finally:
            account.remove_customers()
    except BillonceError as error:
        # No result is returned, so append the warnings to the error message.
        error.args = (" ".join([str(error), *account.warnings]),)
        raise


@contextmanager
def _open_database_factory(postgres: Postgres) -> Iterator[Callable[[], str]]:
    with postgres:
        settings = load_settings(database_url=postgres.create_database("migrated"))
        with App(settings, actor="rehearsal") as app:
            execute(app, "migrate", {})
        numbers = count()
        yield lambda: postgres.create_database(f"bill_{next(numbers)}", template="migrated")
