"""Previews the effect of Stripe's untagged charges on a plan. It writes nothing to the ledger."""

from collections.abc import Iterator, Sequence
from functools import cache

from billonce.billing.context import Billing
from billonce.billing.unexplained_charges import get_list_start
from billonce.db import Connection
from billonce.ledger.untagged_charges import find_previewed_matches, hold_previewed_bills
from billonce.model.holds import HoldFacts, describe_hold
from billonce.model.payments import Charge, ChargeOrigin
from billonce.model.period import Period
from billonce.model.record import Hold
from billonce.services.stripe.lists import read_since


def read_charges(billing: Billing, period: Period) -> Iterator[Charge]:
    """Yields the untagged charges that a run for `period` would list."""
    since = int(get_list_start(billing.ledger, period).timestamp())
    with billing.open_gateway(period, "plan") as gateway:
        for charge in read_since(gateway.fetch_charge_page, since, billing.rules.workers):
            if not charge.tags:
                yield charge


def preview_holds(
    billing: Billing, within: Connection, period: Period, charges: Sequence[Charge]
) -> None:
    """Marks as held each bill in the temporary table `outlook` that one of `charges` would hold."""
    if not (matches := find_previewed_matches(within, period, charges)):
        return
    details: dict[str, str] = {}
    with billing.open_gateway(period, "plan") as gateway:
        fetch_origin = cache(gateway.origins.fetch_origin)
        for match in matches:
            if (match.origin or fetch_origin(match.intent_id)) in (None, ChargeOrigin.ONE_OFF):
                facts = HoldFacts(charge=match._asdict() | {"id": match.charge_id})
                details.setdefault(match.customer_id, describe_hold(Hold.EARLIER_CHARGE, facts))
    hold_previewed_bills(within, details)
