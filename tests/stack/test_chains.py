"""A sweep that comes during a chain's last invocation queues the next chain for its end."""

import pytest

from billonce.billing.context import Trigger
from billonce.billing.invocation import MAX_HOPS, WIND_DOWN_SECONDS, Invocation, Task
from billonce.model.period import Period

PERIOD = Period(2026, 11)


class Queue(list):
    def enqueue_continuation(self, task, delay_seconds):
        self.append((task, delay_seconds))

    def notify(self, notice):
        pass

    def report(self, task, result):
        pass


def invoke_task(environment, task):
    """What it queued."""
    with environment.open_app() as app:
        Invocation(app.billing, queue := Queue(), 900).resume_period(task)
    return queue


def collect_concurrent_tasks(environment, hops, task, seconds_in):
    """By `task`, while the invocation after this many hops is billing."""
    owed, queued = environment.add_approved_usage(1), []
    environment.run_billing(seconds=0)

    def invoke_on_confirm(request):
        if request.operation == "intent.confirm":
            environment.clock.advance(seconds=seconds_in)
            queued.extend(invoke_task(environment, task))

    environment.stripe.before_request = invoke_on_confirm
    invoke_task(environment, Task(PERIOD, Trigger.CONTINUATION, hops=hops))
    assert environment.get_paid_amounts() == owed
    assert environment.execute_sql("SELECT chain_ends_at FROM billonce.periods") == [(None,)]
    return queued


def test_a_sweep_during_the_last_invocation_queues_a_new_chain_for_its_end(environment):
    [(task, delay)] = collect_concurrent_tasks(
        environment, MAX_HOPS, Task(PERIOD, Trigger.SWEEP), seconds_in=300
    )
    assert task == Task(PERIOD, Trigger.CONTINUATION, hops=1)
    assert delay == pytest.approx(780 - 300 + WIND_DOWN_SECONDS, abs=5)


def test_a_new_chain_that_comes_too_soon_tries_again(environment):
    early = Task(PERIOD, Trigger.CONTINUATION, allow_live=False, hops=1)
    assert collect_concurrent_tasks(environment, MAX_HOPS, early, seconds_in=800) == [
        (Task(PERIOD, Trigger.CONTINUATION, allow_live=False, hops=2), WIND_DOWN_SECONDS)
    ]


@pytest.mark.parametrize(("hops", "seconds_in"), [(MAX_HOPS - 1, 300), (MAX_HOPS, 910)])
def test_nothing_is_queued_behind_a_chain_that_goes_on_or_is_long_overdue(
    environment, hops, seconds_in
):
    assert (
        collect_concurrent_tasks(environment, hops, Task(PERIOD, Trigger.SWEEP), seconds_in) == []
    )
