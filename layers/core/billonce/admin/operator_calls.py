"""Gateway for Stripe calls that billing keys are not authorized to make."""

from collections.abc import Iterator
from contextlib import contextmanager

from billonce.admin.context import AdminContext
from billonce.model.period import Period
from billonce.services.stripe.gateway import Gateway
from billonce.services.stripe.keys import SingleKey
from billonce.services.stripe.mode import ModeGuard
from billonce.services.stripe.operator_calls import OperatorCall
from billonce.services.stripe.pacer import Pacer


@contextmanager
def open_operator_gateway(
    context: AdminContext, period: Period, call: OperatorCall
) -> Iterator[Gateway]:
    """Yield a gateway whose vault key authorizes only `call`."""
    ledger = context.ledger
    key = context.operator_keys.mint(
        period,
        namespace=ledger.periods.require(period).namespace,
        label=f"{call.route[-1]} by {ledger.actor}",
        **vars(call),
    )
    mode = ModeGuard(ledger.periods.is_stripe_live())
    with SingleKey(context.billing.vault, key) as source:
        yield Gateway(context.billing.stripe, source, Pacer(context.rules.rate), mode)
