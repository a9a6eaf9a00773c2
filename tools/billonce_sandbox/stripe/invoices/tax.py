"""Stripe Tax: one rate for each country. No recording has tax, so this follows the SDK and docs."""

from decimal import ROUND_HALF_UP, Decimal

from billonce_sandbox.stripe.invoices.objects import Invoice, Line, Tax, TaxSetup
from billonce_sandbox.stripe.wire import ApiError, build_400_error

DROP_REASONS = ("finalization_requires_location_inputs", "finalization_system_error")
BEHAVIORS = ("exclusive", "inclusive", "inferred_by_currency")
_EXCLUSIVE_CURRENCIES = ("cad", "usd")


def round_half_up(amount: Decimal) -> int:
    """Assumed: each line is rounded separately, half up."""
    return int(amount.to_integral_value(ROUND_HALF_UP))


def get_tax_country(address: dict[str, str | None] | None) -> str | None:
    """Return None if `address` is insufficient for tax. [docs/tax/customer-locations]"""
    if not address:
        return None
    required_fields = {
        "US": address["postal_code"],
        "CA": address["postal_code"] or address["state"],
    }
    country = address["country"]
    return country if country and required_fields.get(country, country) else None


def get_tax_status(setup: TaxSetup, invoice: Invoice) -> str | None:
    if not invoice.automatic_tax:
        return None
    if get_tax_country(invoice.customer_address) is None:
        return "requires_location_inputs"
    return "complete" if setup.active and setup.behavior and not setup.failing else "failed"


def calculate_tax(setup: TaxSetup, invoice: Invoice, amount: int) -> Tax | None:
    country = get_tax_country(invoice.customer_address)
    if invoice.tax_status != "complete" or country is None:
        return None
    behavior = str(setup.behavior)
    if behavior == "inferred_by_currency":
        behavior = "exclusive" if invoice.currency in _EXCLUSIVE_CURRENCIES else "inclusive"
    if (percent := setup.percents.get(country)) is None:
        return Tax(0, 0, behavior, "not_collecting", country)
    inclusive = behavior == "inclusive"
    tax = round_half_up(amount * percent / (100 + percent if inclusive else 100))
    reason = "standard_rated" if percent else "zero_rated"
    return Tax(tax, amount - tax if inclusive else amount, behavior, reason, country)


def check_active(setup: TaxSetup) -> None:
    if not setup.active:
        raise build_400_error("Stripe Tax is not active on this account.", "stripe_tax_inactive")


def check_lines(setup: TaxSetup, lines: list[Line]) -> None:
    """The SDK names both rules. That the refusals have no code is assumed."""
    if any(line.amount < 0 for line in lines):
        raise build_400_error("An invoice with automatic tax cannot have a negative line.")
    if lines and setup.behavior is None:
        raise build_400_error(
            "With automatic tax, a line needs a tax behavior, or the account a default."
        )


def check_calculated(setup: TaxSetup, invoice: Invoice) -> None:
    check_active(setup)
    if invoice.tax_status == "requires_location_inputs":
        raise build_location_error()
    if invoice.tax_status == "failed":
        raise build_400_error("The tax could not be calculated.", "taxes_calculation_failed")


def build_location_error() -> ApiError:
    message = "The customer's address is not enough to calculate tax."
    return build_400_error(message, "customer_tax_location_invalid")
