"""The simulator process. `Testbed.call_simulator` runs each of these functions in it."""

import math
import random
from contextlib import ExitStack
from itertools import cycle
from statistics import NormalDist, fmean

from billonce.model.tags import CUSTOMER_TAG, Tags
from billonce_http import serve_wsgi
from billonce_sandbox.montecarlo import MonteCarloSimulator
from billonce_sandbox.montecarlo.simulator import DEFAULT_TABLE
from billonce_sandbox.stripe import Request, SlidingWindow, StripeSimulator

# Of a log-normal with a mean of 1 s: the median is 0.84 s, and the 99th percentile 3.4 s.
_SIGMA = 0.6

_stripe = StripeSimulator()
_servers = ExitStack()


def start_servers() -> dict[str, str]:
    """Start both simulators, and return the settings that point billonce to them."""
    _stripe.accept_any_customer = True
    monitor = MonteCarloSimulator(_stripe.clock)
    return {
        "STRIPE_SECRET_KEY": _stripe.secret_key,
        "STRIPE_API_BASE": _servers.enter_context(serve_wsgi(_stripe)),
        "MCD_API_ENDPOINT": _servers.enter_context(serve_wsgi(monitor, threads=2)) + "/graphql",
        "MCD_DEFAULT_API_ID": monitor.key_id,
        "MCD_DEFAULT_API_TOKEN": monitor.token,
        "BILLONCE_WATCHED_TABLES": DEFAULT_TABLE,
    }


def stop_servers() -> None:
    _servers.close()


def set_limits_and_latency(requests_per_second: float, confirms: int) -> None:
    """Use shuffled, evenly spaced quantiles as latencies, to avoid sampling variance."""
    normal = NormalDist(0, _SIGMA)
    latencies = [math.exp(normal.inv_cdf((rank + 0.5) / confirms)) for rank in range(confirms)]
    random.Random(0).shuffle(latencies)
    mean = fmean(latencies)
    _stripe.confirm_latency = cycle([latency / mean for latency in latencies]).__next__
    _stripe.rate_limit = requests_per_second
    _stripe.account_rate_limit = 4 * requests_per_second


def use_sliding_window() -> None:
    _stripe.limiter = SlidingWindow()


def add_payments(amounts_due: dict[str, int], period: str, namespace: str) -> list[tuple[str, str]]:
    """Add tagged charges, as a run would. Return `(customer_id, charge_id)` pairs."""
    charges = []
    for customer, cents in amounts_due.items():
        tags = Tags(customer, period, namespace).as_metadata()
        charges.append((customer, _stripe.add_charge(f"cus_{customer}", cents, metadata=tags)))
    return charges


def list_payments() -> list[tuple[str, int]]:
    """Return `(customer_id, amount)` pairs. An invoice's charge is attributed by invoice tags."""
    tags = {each.intent_id: each.metadata for each in _stripe.list_invoices() if each.intent_id}
    return [
        (tags.get(payment.intent_id or "", payment.metadata)[CUSTOMER_TAG], payment.amount)
        for payment in _stripe.payments()
    ]


def count_paid_invoice_lines() -> list[int]:
    return [len(invoice.lines) for invoice in _stripe.list_invoices() if invoice.status == "paid"]


def list_requests() -> list[Request]:
    return _stripe.requests
