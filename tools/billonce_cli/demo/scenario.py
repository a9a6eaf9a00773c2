"""The default demo: two periods with injected faults, in which no customer pays twice."""

from pathlib import Path

from billonce.model.clock import read_system_clock
from billonce.model.formatting import format_amounts
from billonce.model.money import format_money
from billonce.model.period import Period
from billonce.model.results.plan import PlanResult
from billonce.model.results.runs import RunSummary
from billonce.model.results.status import MonthStatus
from billonce_cli.demo import fault_injection, invoices, sample_data, verification
from billonce_cli.demo.printer import DemoPrinter
from billonce_cli.demo.reconciliation import DemoResult, ReconciliationSummary, reconcile_and_report
from billonce_cli.demo.sandbox import DemoSandbox, open_demo_sandbox
from billonce_cli.output import print_line

# At this rate, the gate is rechecked well before a period's payments finish.
_SETTINGS = {"BILLONCE_RATE": "60", "BILLONCE_GATE_SECONDS": "0.5"}
_INCIDENT_AFTER_PAYMENTS = 40
_KILLED_AFTER_PAYMENTS = 70
_NEXT_STEP = "Try your own export with `billonce demo --usage FILE`."


class ScenarioResult(ReconciliationSummary, DemoResult):
    runs: list[RunSummary]
    comparison: verification.Comparison
    invoices: invoices.InvoicesOutcome


def run_scenario(narrator: DemoPrinter, report: Path) -> ScenarioResult:
    narrator.print_intro()
    with open_demo_sandbox(_SETTINGS) as stage:
        return DemoScenario(stage, narrator).run_steps(report)


class DemoScenario:
    def __init__(self, stage: DemoSandbox, narrator: DemoPrinter) -> None:
        self.stage = stage
        self.narrator = narrator
        last_ended = Period.from_datetime(read_system_clock()).previous
        self.months = self.first, self.second = str(last_ended.previous), str(last_ended)
        self.customers = sample_data.generate_customers()
        self.cards = sample_data.register_customers(self.customers, stage.stripe)
        sample_data.load_usage(self.customers, self.months, stage.database_url)

    def run_steps(self, report: Path) -> ScenarioResult:
        self.run_fan_out_step()
        self.run_incident_step()
        self.run_crash_step()
        self.run_race_step()
        self.run_hold_step()
        self.run_idempotency_step()
        self.narrator.print_heading("What Stripe took, against what was owed")
        self.narrator.print_text("Owed is worked out from the invented usage, without the ledger.")
        comparison = verification.compare_bills(
            *verification.compute_expected_bills(self.customers, self.months),
            verification.list_paid_bills(self.stage.stripe.payments()),
        )
        verification.show_comparison(self.narrator, comparison)
        summary = reconcile_and_report(self.stage, self.narrator, self.months, report)
        invoiced = invoices.run_invoice_demo(self.narrator, self.second)
        self.narrator.console.print()
        print_line(self.narrator.console, _NEXT_STEP, label="Next:", style="bold")
        return ScenarioResult(
            ok=comparison.ok and summary.reconciled and invoiced.ok,
            status="complete",
            periods=list(self.months),
            runs=self.narrator.runs,
            comparison=comparison,
            invoices=invoiced,
            **vars(summary),
        )

    def run_fan_out_step(self) -> None:
        repeated = sum(customer.fanned_out for customer in self.customers)
        self.narrator.print_heading(f"{self.first}: a bad join repeats {repeated} customers' rows")
        result = self._run_billing(self.first, "needs_approval")
        self.narrator.print_warnings(result)
        self.narrator.print_text(
            "A first month has no history to set its budget, so a person does."
        )
        totals = PlanResult.read(self.stage.execute("plan", period=self.first)).to_approve
        self.narrator.print_command(f"approve --period {self.first}")
        self.stage.execute("approve", period=self.first, expected_totals=totals)
        self.narrator.print_text(
            f"Approved {format_amounts(totals)}, with each customer counted once."
        )

    def run_incident_step(self) -> None:
        self.narrator.print_heading(
            f"Monte Carlo opens an incident after {_INCIDENT_AFTER_PAYMENTS} payments"
        )
        monte_carlo = self.stage.monte_carlo
        alerts = []
        with fault_injection.inject_after_payment(
            self.stage, _INCIDENT_AFTER_PAYMENTS, lambda: alerts.append(monte_carlo.open_alert())
        ):
            self._run_billing(self.first, "halted")
        monte_carlo.resolve_alert(alerts[0])
        self.narrator.print_text("The data team resolves it, and billing goes on where it stopped.")
        self._run_billing(self.first, "complete")

    def run_crash_step(self) -> None:
        self.narrator.print_heading(
            f"{self.second}: the process is killed in the middle of a payment"
        )
        for customer in self.customers:
            if customer.card_declines_in_second_month:
                self.stage.stripe.set_behaviour(self.cards[customer.id], "insufficient_funds")
        initial_count = len(self.stage.stripe.payments())
        self.narrator.print_text("The total is near last month's, so it needs no approval.")
        self.narrator.print_command(f"run --period {self.second}")
        process_id = fault_injection.kill_run(
            self.stage, self.second, after_payments=_KILLED_AFTER_PAYMENTS
        )
        self.narrator.print_text(f"kill -9 {process_id}", "bold red")
        charged_count = len(self.stage.stripe.payments()) - initial_count
        status = MonthStatus.read(self.stage.execute("status", period=self.second))
        recorded_count = status.counts.get("paid", 0)
        self.narrator.print_text(
            f"Stripe has taken {charged_count} payments,"
            f" and the ledger has heard of {recorded_count}."
            " The next run must find the rest, and charge nobody again."
        )

    def run_race_step(self) -> None:
        self.narrator.print_heading("Two processes race to finish the month")
        self.narrator.print_command(
            f"run --period {self.second} & billonce run --period {self.second}"
        )
        results = fault_injection.run_concurrently(self.stage, self.second)
        for (process_id, result), expected in zip(results, ("busy", "incomplete"), strict=True):
            self.narrator.report_run(result, expected, who=f"process {process_id}")

    def run_hold_step(self) -> None:
        customer = next(customer for customer in self.customers if customer.wrong_cents)
        correct_cents, wrong_cents = customer.usage_cents[1], customer.wrong_cents or 0
        self.narrator.print_heading(
            "One customer was held, because billonce never guesses an amount"
        )
        self.narrator.print_text(
            f"{customer.id} has two rows, for {format_money(correct_cents, customer.currency)}"
            f" and {format_money(wrong_cents, customer.currency)}. A person says which is right."
        )
        reason = "Checked"
        self.narrator.print_command(
            f"release --period {self.second} --customer {customer.id} --amount {correct_cents}"
            f" --reason {reason}"
        )
        self.stage.execute(
            "release",
            period=self.second,
            customer_id=customer.id,
            amount_cents=correct_cents,
            reason=reason,
        )
        self._run_billing(self.second, "complete")

    def run_idempotency_step(self) -> None:
        self.narrator.print_heading("Someone runs both months again")
        initial_count = len(self.stage.stripe.list_charges())
        for month in self.months:
            self._run_billing(month, "complete")
        self.narrator.print_text(
            f"New charges at Stripe: {len(self.stage.stripe.list_charges()) - initial_count}."
        )

    def _run_billing(self, period: str, expected: str) -> RunSummary:
        self.narrator.print_command(f"run --period {period}")
        result = self.stage.run(period)
        self.narrator.report_run(result, expected)
        return result
