"""A discrepancy between usage, the ledger and Stripe, with its description and suggested fix."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from billonce.model.advice import Command
from billonce.model.formatting import format_optional_money
from billonce.model.period import Period
from billonce.model.results.reconcile import DifferenceRow
from billonce.model.suggested_commands import REASON, build_command, suggest_drift_command


class Kind(StrEnum):
    DUPLICATE = "duplicate"
    ORPHAN = "orphan"
    MISSING_PAYMENT = "missing_payment"
    WRONG_AMOUNT = "wrong_amount"
    STRAY_INVOICE = "stray_invoice"
    MISSING_INVOICE = "missing_invoice"
    DRIFT = "drift"
    LATE_USAGE = "late_usage"
    PAYER_CHANGED = "payer_changed"
    REFUND = "refund"
    OWN_REFUND = "own_refund"
    REPAID_TWICE = "repaid_twice"
    DISPUTE = "dispute"
    IN_FLIGHT = "in_flight"
    REFUNDED_EXTRA = "refunded_extra"
    PAID_ELSEWHERE = "paid_elsewhere"
    UNRELATED = "unrelated"


EXPLAINED_KINDS = (
    Kind.OWN_REFUND,
    Kind.IN_FLIGHT,
    Kind.REFUNDED_EXTRA,
    Kind.PAID_ELSEWHERE,
    Kind.UNRELATED,
)
SUM_NAMES = ("usage", "paid", "unrecorded", "not_found", "refunded", "disputed", "kept")

# Fields that a result exposes only within its text.
_TEXT_ONLY_FIELDS = ("remedy", "note")
_SENTENCES: dict[str, str] = {
    Kind.DUPLICATE: "Stripe took {found} on top of another payment for this month.",
    Kind.ORPHAN: "Stripe took {found}, and the ledger has {record}.",
    Kind.MISSING_PAYMENT: "The ledger has a payment of {ledger} that Stripe does not show.",
    Kind.WRONG_AMOUNT: "The ledger has {ledger}, and Stripe took {found}.",
    Kind.STRAY_INVOICE: "Stripe has an open invoice of {found} that is not the bill's own.",
    Kind.MISSING_INVOICE: "The ledger has an open invoice of {ledger} that is void or missing.",
    Kind.DRIFT: "The ledger has usage of {ledger}, after any adjustments, and the usage table now"
    " has {found}.",
    Kind.LATE_USAGE: "The usage table has {found} that no bill includes.",
    Kind.PAYER_CHANGED: "The Stripe customer of a settled bill of {ledger} has changed.",
    Kind.REFUND: "{amount} of a payment of {ledger} was refunded.",
    Kind.OWN_REFUND: "An operator refunded {amount} of a payment of {ledger}.",
    Kind.REPAID_TWICE: "The customer is repaid {amount} twice: by a refund, and by a credit.",
    Kind.DISPUTE: "{amount} of a payment is disputed, or was lost in a dispute.",
    Kind.IN_FLIGHT: "A run is about to record this payment.",
    Kind.REFUNDED_EXTRA: "This extra payment was refunded in full.",
    Kind.PAID_ELSEWHERE: "An operator recorded the bill as paid elsewhere.",
    Kind.UNRELATED: "An operator said that this charge pays for something else.",
}
_ADVICE_BY_REMEDY = {
    "adopt": "Record it.",
    "adjust": "Put the difference on the next bill.",
    "reverse": "The usage is back to what was billed, so its adjustment is wrong. Reverse it.",
    "repaid": "If the money that went back covers it, accept this. If not, first credit the rest.",
    "by_hand": "If that adjustment covers it, accept this. If not, first adjust the rest by hand.",
    "look": "If it pays this bill, set its description again. If it does not, accept this, or"
    " release a customer whom it holds with --unrelated-charge.",
    "run": "The next run bills the usage as it is now.",
    "wait": "Adjust once its bank debit has settled.",
    "mend": "Fix the usage table, or adjust by hand and accept this.",
}
_ADVICE_BY_KIND: dict[str, str] = {
    Kind.DUPLICATE: "Refund it in Stripe, then reconcile again.",
    Kind.ORPHAN: "Refund it in Stripe, or decide the hold that the next run puts on its customer.",
    Kind.MISSING_PAYMENT: "Check that the Stripe key is for the right account and mode.",
    Kind.WRONG_AMOUNT: "Settle it with the customer, then accept it.",
    Kind.STRAY_INVOICE: "Void it in Stripe, then reconcile again.",
    Kind.MISSING_INVOICE: "If it was voided in Stripe, run billing to record that, or accept this.",
    Kind.PAYER_CHANGED: "If the wrong Stripe customer paid, refund it and bill the right one with"
    " `adjust`. Then accept this.",
    Kind.REFUND: "Accept it if it was meant.",
    Kind.REPAID_TWICE: "Take the credit back with a debit, or accept this if both were meant.",
    Kind.DISPUTE: "Answer it in Stripe, then accept it.",
}


@dataclass(frozen=True)
class Difference:
    id: str
    kind: str
    explained: bool
    accepted_because: str | None
    customer_id: str | None
    charge_id: str | None
    record_state: str | None
    currency: str | None
    ledger_cents: int
    # What Stripe or the source has, and how far that is from the ledger. `None` is unknown.
    found_cents: int | None
    amount_cents: int | None
    remedy: str | None
    note: str | None

    def as_result(self, period: Period) -> DifferenceRow:
        facts = {name: value for name, value in vars(self).items() if name not in _TEXT_ONLY_FIELDS}
        if self.explained:
            return DifferenceRow(**facts, what=self._format_description(), advice=None, commands=[])
        advice = _ADVICE_BY_REMEDY[self.remedy] if self.remedy else _ADVICE_BY_KIND[self.kind]
        commands = [self._suggest_command(period)]
        return DifferenceRow(
            **facts, what=self._format_description(), advice=advice, commands=commands
        )

    def as_dict(self, period: Period) -> dict[str, Any]:
        return self.as_result(period).as_dict()

    def _format_description(self) -> str:
        sentence = _SENTENCES[self.kind].format(
            ledger=format_optional_money(self.ledger_cents, self.currency),
            found=format_optional_money(self.found_cents, self.currency),
            amount=format_optional_money(self.amount_cents, self.currency),
            record=f"the record as {self.record_state}" if self.record_state else "no record",
        )
        accepted = self.accepted_because and f"Accepted: {self.accepted_because}"
        return " ".join(filter(None, (sentence, self.note, accepted)))

    def _suggest_command(self, period: Period) -> Command:
        if self.remedy == "adopt":
            return build_command("reconcile", period, "--adopt")
        if self.remedy in ("adjust", "reverse", "wait"):
            return suggest_drift_command(period)
        if self.kind == Kind.REPAID_TWICE:
            debit = ("--customer", self.customer_id or "", "--amount", str(self.amount_cents))
            return build_command("adjust", period, *debit, *REASON)
        if self.remedy == "run":
            return build_command("run", period)
        if self.kind in (Kind.DUPLICATE, Kind.ORPHAN, Kind.STRAY_INVOICE) and self.remedy != "look":
            return build_command("reconcile", period)
        return build_command("accept", period, "--difference", self.id, *REASON)
