"""Read-only `doctor` checks of invoices and Stripe Tax, run only if those are in use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from billonce.admin.doctor_checks import DoctorContext, Finding, build_skipped_finding, run_check
from billonce.billing.invoice_catch_up import is_invoicing_used
from billonce.model.errors import BillonceError
from billonce.model.terms import CHARGE
from billonce.services.stripe.failures import StripeFailure
from billonce.services.stripe.invoice_calls import InvoiceCalls
from billonce.services.stripe.objects import Json

_INVOICES_REMEDY = "Give the Stripe key write access to Invoices. Keybrake cannot make invoices."
_TAX_REMEDY = (
    "Finish setting up Stripe Tax in Stripe's Dashboard. For this check, the key needs read"
    " access to tax settings and registrations."
)
_BEHAVIOR_REMEDY = "In Stripe's tax settings, set the default tax behavior to exclusive."
_REGISTRATION_REMEDY = "In Stripe Tax, add a registration for each place where you collect tax."
_UNTAXED_CHARGES = (
    "Tax is on, but the default terms are `charge`, and a bare charge has no tax."
    " To tax those bills, set BILLONCE_COLLECTION to `invoice` or to net terms."
)
_BY_CURRENCY = (
    "Stripe Tax's default behavior depends on the currency, and is exclusive only for USD and CAD."
    f" No invoice in another currency will be issued. {_BEHAVIOR_REMEDY}"
)


def run_invoice_checks(
    context: DoctorContext, access: Finding, calls: Callable[[], InvoiceCalls], warnings: list[str]
) -> Iterator[Finding]:
    """`access` is the result of the prerequisite `stripe access` check."""
    probe = _InvoiceProbe(context, calls, warnings)

    def run_dependent_check(
        prerequisite: Finding, name: str, check: Callable[[], str], remedy: str
    ) -> Finding:
        return (
            run_check(name, check, remedy)
            if prerequisite.ok
            else build_skipped_finding(name, prerequisite)
        )

    if _is_invoicing_used(context):
        yield run_dependent_check(
            access, "stripe invoices", probe.check_invoice_access, _INVOICES_REMEDY
        )
    if not context.settings.billonce_automatic_tax:
        return
    if context.settings.billonce_collection == CHARGE:
        warnings.append(_UNTAXED_CHARGES)
    tax = run_dependent_check(access, "stripe tax", probe.check_tax_status, _TAX_REMEDY)
    yield tax
    yield run_dependent_check(
        tax, "stripe tax behavior", probe.check_tax_behavior, _BEHAVIOR_REMEDY
    )
    yield run_dependent_check(
        tax, "stripe tax registration", probe.check_tax_registration, _REGISTRATION_REMEDY
    )


def _is_invoicing_used(context: DoctorContext) -> bool:
    try:
        return is_invoicing_used(context.ledger, context.rules)
    except BillonceError:
        # The database checks report ledger failures.
        return context.rules.invoicing.may_make_invoices


class _InvoiceProbe:
    def __init__(
        self, context: DoctorContext, calls: Callable[[], InvoiceCalls], warnings: list[str]
    ) -> None:
        self._context = context
        self._calls = calls
        self._warnings = warnings
        self._settings: Json = {}
        self._is_registered = False

    def check_invoice_access(self) -> str:
        with _translate_read_errors("Invoices"):
            next(self._calls().iter_pages(since=int(self._context.clock().timestamp())), None)
        return "The key can read invoices. No write was tried."

    def check_tax_status(self) -> str:
        with _translate_read_errors("Stripe Tax's settings"):
            self._settings = self._calls().retrieve_tax_settings()
            if self._settings["status"] == "active":
                self._is_registered = self._calls().has_tax_registration()
                return "Stripe Tax is active."
        pending = (self._settings.get("status_details") or {}).get("pending") or {}
        missing = ", ".join(pending.get("missing_fields") or ())
        raise BillonceError("Stripe Tax is not active." + (missing and f" It lacks: {missing}."))

    def check_tax_behavior(self) -> str:
        behavior = self._settings["defaults"].get("tax_behavior")
        if behavior == "exclusive":
            return "Tax is added on top of a bill."
        if behavior == "inferred_by_currency":
            self._warnings.append(_BY_CURRENCY)
            return "Tax is added on top of a bill in USD or CAD."
        raise BillonceError(
            f"The default tax behavior is {behavior or 'not set'}, so no invoice would be issued."
        )

    def check_tax_registration(self) -> str:
        if not self._is_registered:
            raise BillonceError("No registration is active, so every invoice would have zero tax.")
        return "A registration is active. Where there is none, tax is zero."


@contextmanager
def _translate_read_errors(resource: str) -> Iterator[None]:
    try:
        yield
    except StripeFailure as failure:
        raise BillonceError(f"Cannot read {resource}: {str(failure).rstrip('.')}.") from None
