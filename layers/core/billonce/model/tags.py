"""The metadata that identifies a Stripe payment as billonce's."""

from collections.abc import Mapping
from dataclasses import dataclass

from billonce.model.period import Period

CUSTOMER_TAG = "billonce_customer_id"
PERIOD_TAG = "billonce_period"
NAMESPACE_TAG = "billonce_namespace"
LEDGER_TAG = "billonce_ledger_id"
# On an invoice, so that its terms are known after a restore.
TERMS_TAG = "billonce_terms"


@dataclass(frozen=True)
class Tags:
    customer_id: str
    period: str
    namespace: str
    # `None` on an object from a script or an earlier release, which belongs to its namespace.
    ledger_id: str | None = None

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str] | None) -> Tags | None:
        found = metadata or {}
        if not all(found.get(name) for name in (CUSTOMER_TAG, PERIOD_TAG, NAMESPACE_TAG)):
            return None
        ledger_id = found.get(LEDGER_TAG) or None
        return cls(found[CUSTOMER_TAG], found[PERIOD_TAG], found[NAMESPACE_TAG], ledger_id)

    def as_metadata(self) -> dict[str, str]:
        return {
            CUSTOMER_TAG: self.customer_id,
            PERIOD_TAG: self.period,
            NAMESPACE_TAG: self.namespace,
        } | ({LEDGER_TAG: self.ledger_id} if self.ledger_id else {})

    def is_for_period(self, period: Period, namespace: str) -> bool:
        return (self.period, self.namespace) == (str(period), namespace)
