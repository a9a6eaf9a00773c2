"""What billonce assumes of Stripe. To check more, add a file with a scenario, and list it here."""

from collections.abc import Iterable

from billonce.model.errors import BadInput
from billonce_cli.rehearse.scenario import INVOICES
from billonce_cli.rehearse.scenarios import (
    bank_debit,
    cancel,
    card,
    deleted_customer,
    hard_decline,
    invoice_coupon,
    invoice_decline,
    invoice_draft,
    invoice_net,
    invoice_paid,
    invoice_tax,
    replay,
    restore,
    soft_decline,
)

SCENARIOS = [
    module.scenario
    for module in (
        card,
        soft_decline,
        hard_decline,
        bank_debit,
        replay,
        cancel,
        restore,
        deleted_customer,
        invoice_paid,
        invoice_coupon,
        invoice_net,
        invoice_decline,
        invoice_draft,
        invoice_tax,
    )
]


def resolve_skipped_scenarios(skip: Iterable[str]) -> set[str]:
    """Expand the `--skip` values to scenario names."""
    names_by_selector = {scenario.name: {scenario.name} for scenario in SCENARIOS}
    names_by_selector[INVOICES] = {
        scenario.name for scenario in SCENARIOS if scenario.makes_invoices
    }
    names: set[str] = set()
    for selector in skip:
        if selector not in names_by_selector:
            raise BadInput(
                f"{selector[:40]!r} is not a scenario. Use one of: {', '.join(names_by_selector)}."
            )
        names |= names_by_selector[selector]
    if len(names) == len(SCENARIOS):
        raise BadInput("--skip leaves no scenario to rehearse.")
    return names
