"""The collection dependencies that a run and a pipeline worker share."""

from collections.abc import Mapping

from billonce.billing.attempts import AttemptRunner
from billonce.billing.cancellation import StopSignal
from billonce.billing.collect import Collector
from billonce.billing.gate import Gate
from billonce.billing.refusals import RefusalClassifier, has_accepted_attempts
from billonce.billing.settle import Settler
from billonce.ledger.ledger import Ledger
from billonce.model.period import Period
from billonce.model.result import Cause, RunStoppedError
from billonce.model.rules import Rules
from billonce.model.totals import Totals
from billonce.model.vault import Budget
from billonce.services.stripe.gateway import Gateway


class CollectionDependencies:
    def __init__(
        self, ledger: Ledger, rules: Rules, period: Period, gateway: Gateway, gate: Gate
    ) -> None:
        self._ledger = ledger
        self._rules = rules
        self._period = period
        self.gateway = gateway
        self.gate = gate
        self.settler = Settler(ledger, gateway, rules.retry_waits)

    def require_approved_totals(self, budgets: Mapping[str, Budget]) -> Totals:
        """Return the period's totals. Raises `RunStoppedError` if they require approval."""
        totals = self._ledger.records.get_totals(self._period)
        comparison = self._ledger.periods.get_usage_comparison(self._period)
        if objections := totals.list_approval_reasons(budgets, comparison):
            raise RunStoppedError(Cause.NEEDS_APPROVAL, " ".join(objections))
        return totals

    def build_attempt_runner(
        self, namespace: str, totals: Totals, stop_signal: StopSignal
    ) -> AttemptRunner:
        """For one pass over the bills."""
        collector = Collector(
            self._ledger,
            self.gateway,
            namespace=namespace,
            retry_waits=self._rules.retry_waits,
            gate=self.gate,
            stop_signal=stop_signal,
            invoicing=self._rules.invoicing,
        )
        refusals = RefusalClassifier(accepted_before=has_accepted_attempts(totals))
        return AttemptRunner(
            self._ledger.records, collector, self.settler, refusals, self._ledger.clock
        )
