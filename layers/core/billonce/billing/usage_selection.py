"""Which usage source a period is read from."""

from billonce.ledger.ledger import Ledger
from billonce.model.period import Period
from billonce.services.usage import UsageSource


def select_usage(ledger: Ledger, configured: UsageSource, period: Period) -> UsageSource:
    """In order of precedence: this command's `--usage`, the period's pin, BILLONCE_USAGE."""
    return configured.apply_pin(ledger.periods.get_pinned_source(period))
