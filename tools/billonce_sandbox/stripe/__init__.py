"""A stateful simulator of the Stripe endpoints that billing uses, with fault injection."""

from billonce_sandbox.stripe.after_payment.objects import CreditNote, Refund
from billonce_sandbox.stripe.faults import FAULT_KINDS, Fault
from billonce_sandbox.stripe.guards import RateLimiter, SlidingWindow
from billonce_sandbox.stripe.invoices.objects import Invoice, Line
from billonce_sandbox.stripe.objects import Charge, Intent
from billonce_sandbox.stripe.simulator import StripeSimulator
from billonce_sandbox.stripe.wire import ConnectionDropped, Reply, Request

__all__ = [
    "FAULT_KINDS",
    "Charge",
    "ConnectionDropped",
    "CreditNote",
    "Fault",
    "Intent",
    "Invoice",
    "Line",
    "RateLimiter",
    "Refund",
    "Reply",
    "Request",
    "SlidingWindow",
    "StripeSimulator",
]
