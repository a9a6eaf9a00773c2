"""The `rehearse` command and its output."""

import os
from collections import Counter
from functools import partial
from typing import Annotated

from rich.console import Console
from typer import Option

from billonce_cli.options import JsonOption
from billonce_cli.output import (
    create_console,
    emit_result,
    escape_unprintable,
    print_line,
    show_advice,
)
from billonce_cli.rehearse.results import Finding, Outcome, RehearsalResult
from billonce_cli.signals import trap_stop_signals
lazy from billonce_cli.rehearse import rehearsal
lazy from billonce_cli.rehearse.credentials import StripeCredentials
lazy from billonce_cli.rehearse.scenarios import resolve_skipped_scenarios

_OUTCOME_LABELS: dict[Outcome, tuple[str, str]] = {
    "held": ("held   ", "green"),
    "failed": ("FAILED ", "bold red"),
    "skipped": ("skipped", "dim"),
}


def rehearse(
    skip: Annotated[
        list[str] | None,
        Option(
            metavar="SCENARIO",
            help="Leave out a scenario, such as bank-debit, or `invoices` for all that make one."
            " Repeatable.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Bill throwaway customers in your Stripe test account, to check what billonce assumes.

    It bills with the test key in STRIPE_SECRET_KEY. If that key is restricted, put one that can
    make customers in STRIPE_SETUP_KEY. Your database and usage are not touched.
    """
    access = StripeCredentials.read(os.environ)
    skipped = resolve_skipped_scenarios(skip or ())
    show = partial(_show_finding, create_console(stderr=as_json))
    with trap_stop_signals() as interrupt:
        result = rehearsal.run_rehearsal(access, skipped, interrupt, show)
    emit_result(result, as_json, _show_summary, exit_status=0 if result.ok else 1)


def _show_finding(console: Console, finding: Finding) -> None:
    label, style = _OUTCOME_LABELS[finding.outcome]
    line = f"{finding.scenario}/{finding.name}: {finding.assumption}"
    if finding.detail:
        line += f" {'Instead' if finding.outcome == 'failed' else 'Not checked'}:"
        line += f" {finding.detail}"
    print_line(console, escape_unprintable(line), label=label, style=style)


def _show_summary(console: Console, result: RehearsalResult) -> None:
    outcomes = Counter(finding.outcome for finding in result.assumptions)
    counts_text = ", ".join(
        f"{outcomes[outcome]} {outcome}" for outcome in _OUTCOME_LABELS if outcomes[outcome]
    )
    remaining_customers = ", ".join(result.customers_left)
    cleanup_message = (
        f"Delete these customers yourself: {remaining_customers}."
        if remaining_customers
        else "No customer is left behind."
    )
    console.print()
    print_line(
        console,
        f"Assumptions: {counts_text}. {cleanup_message}",
        style="green" if result.ok else "red",
    )
    show_advice(console, result)
