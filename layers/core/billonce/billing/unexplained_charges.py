"""Holds each unpaid bill that a stored untagged charge may already have paid."""

from collections.abc import Callable
from datetime import datetime
from itertools import groupby

from billonce.ledger.ledger import Ledger
from billonce.ledger.untagged_charges import ChargeMatch
from billonce.model.payments import ChargeOrigin
from billonce.model.period import Period
from billonce.services.stripe.gateway import Gateway


def get_list_start(ledger: Ledger, period: Period) -> datetime:
    """Includes the previous month, for advance payments, unless its own run has listed it."""
    previous = ledger.periods.get(period.previous)
    return period.start if previous and "charges" in previous.catch_up else period.previous.start


def hold_matching_bills(
    ledger: Ledger, gateway: Gateway, period: Period, after_each: Callable[[], object]
) -> bool:
    """Returns True if `period` must be planned again. Calls `after_each` after each charge."""
    charges = ledger.earlier_charges.untagged
    matches = charges.find_unrecorded_matches(period)
    if unsettled_ids := {match.charge_id for match in matches if match.status != "succeeded"}:
        for charge_id in sorted(unsettled_ids):
            _refresh_charge(ledger, gateway, charge_id)
        matches = charges.find_unrecorded_matches(period)
    changed = False
    for _, group in groupby(matches, key=lambda match: match.charge_id):
        charge_matches = list(group)
        if resolve_origin(ledger, gateway, charge_matches[0]) in (None, ChargeOrigin.ONE_OFF):
            for match in charge_matches:
                changed |= charges.add_hold(period, match)
        after_each()
    return charges.clear_exempt_holds(period) or changed


def resolve_origin(ledger: Ledger, gateway: Gateway, match: ChargeMatch) -> ChargeOrigin | None:
    """Returns the stored origin, or fetches and stores it. None if Stripe refuses the lookup."""
    if match.origin:
        return ChargeOrigin(match.origin)
    if origin := gateway.origins.fetch_origin(match.intent_id):
        ledger.earlier_charges.untagged.save_origin(match.charge_id, origin)
    return origin


def _refresh_charge(ledger: Ledger, gateway: Gateway, charge_id: str) -> None:
    """A pending or authorized charge may have failed since it was listed."""
    charges = ledger.earlier_charges.untagged
    if charge := gateway.retrieve_if_exists(gateway.retrieve_payment, charge_id):
        charges.store_charges([charge])
        if charge.id != charge_id:
            # `charge_id` is the id of a PaymentIntent, whose charge replaces that row.
            charges.mark_failed(charge_id)
