"""What triggers, operators and another spender ask of the product. Each is a process."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from threading import Event
from typing import Any

import stripe

from billonce.admin.commands import execute
from billonce.billing.context import RunOptions, Trigger
from billonce.billing.invocation import Invocation, Task
from billonce.billing.notices import Notice
from billonce.billing.run import run
from billonce.billing.sweep import execute_sweep
from billonce.model.errors import BillonceError, Refused
from billonce.model.period import Period
from billonce.model.result import RunResult, RunStoppedError
from billonce.model.tags import Tags
from chaos.network import ChaosApp
from chaos.processes import Process
from chaos.simulation import SimulationState

Json = dict[str, Any]
_WITHOUT_A_REASON = ("plan", "status", "reconcile", "receive")
LAMBDA_SECONDS = 900
_OVERDUE_AFTER = timedelta(days=3)


def start_run(
    simulation: SimulationState,
    period: str,
    trigger: Trigger,
    then: Callable[[RunResult], object] = lambda result: None,
    customer_ids: list[str] | None = None,
) -> Process:
    """A run alone, as from the command line: it sends no notice."""
    options = RunOptions(trigger, customer_ids=customer_ids)

    def run_billing(app: ChaosApp) -> Json:
        result = run(app.billing, Period.parse(period), options)
        then(result)
        return result.as_dict()

    return _start_billing(simulation, period, trigger, run_billing, options.interrupt)


class _Outbox:
    def __init__(self, simulation: SimulationState) -> None:
        self._simulation = simulation

    def enqueue_continuation(self, task: Task, delay_seconds: int) -> None:
        self._simulation.enter_fault_point("queue: send")
        start_trigger(self._simulation, str(task.period), task.trigger)

    def notify(self, notice: Notice) -> None:
        self._simulation.enter_fault_point("topic: publish")
        self._simulation.append_trace(f"notice: {notice.headline}")
        self._simulation.inbox.add(notice)

    def report(self, task: Task, result: RunResult) -> None:
        self._simulation.oracle.output.append(repr(result.as_dict()))
        self._simulation.append_trace(
            f"{task.period}: {result.totals.counts} {result.reason or ''}"
        )


def start_trigger(
    simulation: SimulationState,
    period: str,
    trigger: Trigger,
    then: Callable[[], object] = lambda: None,
) -> Process:
    """An invocation of the stack's billing function. A sweep or a webhook is for every month."""
    interrupt, task = Event(), Task(Period.parse(period), trigger)

    def handle_trigger(app: ChaosApp) -> None:
        invocation = Invocation(app.billing, _Outbox(simulation), LAMBDA_SECONDS, interrupt)
        if trigger is Trigger.SWEEP:
            execute_sweep(app.billing, invocation, _OVERDUE_AFTER)
        elif trigger is Trigger.WEBHOOK:
            invocation.resume_after_webhook(simulation.clock())
        elif trigger is Trigger.CONTINUATION:
            invocation.resume_period(task)
        else:
            invocation.bill_period(task)
        then()

    process = _start_billing(simulation, period, trigger, handle_trigger, interrupt)
    process.has_deadline = True
    return process


def _start_billing(
    simulation: SimulationState,
    period: str,
    trigger: Trigger,
    work: Callable[[ChaosApp], object],
    interrupt: Event,
) -> Process:
    if trigger.opens_period:
        simulation.oracle.opened.add(period)
    process = simulation.start_process(f"{trigger} {period}", work, period=period)
    process.interrupt = interrupt.set
    return process


def start_command(
    simulation: SimulationState,
    name: str,
    then: Callable[[Json], object] = lambda reply: None,
    **arguments: Any,
) -> Process:
    """`then` is called only if the command succeeds."""
    if name not in _WITHOUT_A_REASON:
        arguments.setdefault("reason", "The campaign said so.")

    def execute_command(app: ChaosApp) -> Json:
        simulation.append_trace(f"{arguments}")
        reply = execute(app, name, arguments)
        then(reply)
        return reply

    return simulation.start_process(name, execute_command)


def run_command_to_completion(
    simulation: SimulationState, name: str, **arguments: Any
) -> Json | None:
    """The command's reply, once every process has ended. None if it failed."""
    replies: list[Json] = []
    start_command(simulation, name, replies.append, **arguments)
    simulation.run_until_idle()
    return replies[0] if replies else None


def start_resume(simulation: SimulationState) -> Process:
    def execute_resume(app: ChaosApp) -> Json:
        was_refused = False
        simulation.check_halts()
        simulation.oracle.halts.begin_resume()
        try:
            return execute(app, "resume", {"reason": "The campaign said so."})
        except Refused:
            was_refused = True
            raise
        finally:
            simulation.oracle.halts.end_resume(was_refused=was_refused)

    return simulation.start_process("resume", execute_resume)


def start_approval(
    simulation: SimulationState,
    period: str,
    totals: int | Mapping[str, int],
    then: Callable[[Json], object] = lambda reply: None,
) -> Process:
    """A number is in dollars' cents."""
    totals = {"usd": totals} if isinstance(totals, int) else totals
    simulation.oracle.record_approval(period, totals)
    return start_command(simulation, "approve", then, period=period, expected_totals=totals)


def start_spender(
    simulation: SimulationState,
    period: str,
    name: str,
    cents: int,
    unready: set[Process] | None = None,
) -> Process:
    """A script with a vault key and no ledger, so only the vault can stop it.

    Scripts that share `unready` wait for each other, and then race to confirm.
    """
    rivals = set() if unready is None else unready
    method = simulation.stripe.add_customer(f"cus_{name}")
    simulation.oracle.opened.add(period)
    simulation.need_a_run.add(period)

    def spend_budget(app: ChaosApp) -> None:
        namespace = app.rules.namespace
        with (
            suppress(stripe.StripeError, RunStoppedError, BillonceError),
            app.billing.lease_key(Period.parse(period), "a script") as key,
        ):
            intents = stripe.StripeClient(
                key.get_secret().get_secret_value(),
                base_addresses={"api": app.stripe.proxy_url},
                http_client=app.stripe.http_client,
                max_network_retries=0,
            ).v1.payment_intents
            tags = Tags(name, period, namespace).as_metadata()
            intent = intents.create(
                {"amount": cents, "currency": "usd", "customer": f"cus_{name}", "metadata": tags}
            )
            rivals.remove(process)
            while any(not rival.has_ended for rival in rivals):
                process.yield_to_scheduler()
            intents.confirm(intent.id, {"payment_method": method, "off_session": True})

    process = simulation.start_process("script", spend_budget)
    # It has no retries, so faults would seldom let two reach the budget together.
    process.is_spared = True
    rivals.add(process)
    return process
