"""Charges that billonce did not make, and that may pay one of the period's bills."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from billonce.billing.adoption import Adopter
from billonce.ledger.ledger import Ledger
from billonce.model.payments import Charge
from billonce.model.period import Period
from billonce.services.stripe.gateway import Gateway


class OutsideCharges:
    """For one catch-up. Each method returns True if the period must be planned again."""

    def __init__(
        self,
        ledger: Ledger,
        gateway: Gateway,
        adopter: Adopter,
        period: Period,
        stored_descriptions: Sequence[str],
        configured_descriptions: Sequence[str],
    ) -> None:
        self._ledger = ledger
        self._gateway = gateway
        self._adopter = adopter
        self._period = period
        self._stored_descriptions = stored_descriptions
        self._configured_descriptions = configured_descriptions
        self._fresh_charges: dict[str, Charge] = {}

    def record_charges(self, charges: Sequence[Charge]) -> bool:
        self._ledger.earlier_charges.untagged.store_charges(charges)
        changed, start_time = False, self._period.start.timestamp()
        for charge in charges:
            # A charge from before the period can hold a bill, but is never adopted.
            if charge.created >= start_time:
                changed |= self._record_if_description_matches(charge)
        return changed

    def _record_if_description_matches(self, charge: Charge) -> bool:
        matches = charge.find_matching_templates(self._period, self._stored_descriptions)
        if not matches or charge.status == "failed":
            return False
        self._fresh_charges[charge.id] = charge
        return self._ledger.records.record_outside_charge(self._period, charge, matches)

    def refresh_unsettled_charges(self, process_charges: Callable[[list[Charge]], bool]) -> bool:
        """The list cursors have passed these charges, so each is retrieved by id."""
        changed, gateway, records = False, self._gateway, self._ledger.records
        for known_id in records.list_pending_outside_charge_ids(self._period):
            # A missing charge was listed with another account's key.
            if not (charge := gateway.retrieve_if_exists(gateway.retrieve_payment, known_id)):
                continue
            if charge.id != known_id:
                # `known_id` is an intent's id. Its charge replaces that row.
                changed |= process_charges([charge])
                charge = replace(charge, id=known_id, status="failed")
            self._fresh_charges.pop(known_id, None)
            changed |= records.record_outside_charge(self._period, charge)
        return changed

    def adopt_matching_charges(self, after_each: Callable[[], object]) -> bool:
        """A charge that an earlier run stored is retrieved again, as it may now have a refund."""
        changed, gateway = False, self._gateway
        for pair in self._ledger.earlier_charges.find_pairs(
            self._period, self._configured_descriptions
        ):
            charge = self._fresh_charges.get(pair.charge_id)
            charge = charge or gateway.retrieve_if_exists(gateway.retrieve_charge, pair.charge_id)
            if charge and (charge.status, charge.has_refund) == (pair.status, False):
                changed |= self._adopter.adopt_charge(charge, pair.customer_id)
            elif charge:
                changed |= self._ledger.records.record_outside_charge(self._period, charge)
            after_each()
        return changed
