import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest


def kill_after_stripe_acts(pipeline, doomed):
    """Each is killed after its create, and again after its confirm, before it hears the reply."""
    left = {
        (step, f"cus_{name}") for name in doomed for step in ("intent.create", "intent.confirm")
    }
    turn = threading.Lock()

    def on_request(request):
        with turn:
            if (request.operation, request.customer) in left:
                left.remove((request.operation, request.customer))
                pipeline.kill(request.customer.removeprefix("cus_"))

    pipeline.environment.stripe.after_request = on_request


def test_a_datum_that_is_killed_twice_is_paid_once(pipeline, environment):
    amounts = pipeline.put(2)
    prepared = pipeline.prepare()
    kill_after_stripe_acts(pipeline, amounts)
    job = pipeline.charge(prepared)
    assert list(job.exits.values()) == [[-9, -9, 0]] * 2
    assert environment.get_paid_amounts() == amounts
    assert len(environment.stripe.list_intents()) == 2
    assert {result["status"] for result in job.results.values()} == {"paid"}


def test_the_lock_is_on_the_customer_and_not_the_period(pipeline, environment):
    amounts = pipeline.put({"slow": 1000, "z": 2000})
    first, second = pipeline.prepare(), pipeline.prepare()
    slow_began, other_paid = threading.Event(), threading.Event()

    def block_slow_confirm(request):
        if request.operation == "intent.confirm" and request.customer == "cus_slow":
            slow_began.set()
            assert other_paid.wait(60)

    environment.stripe.before_request = block_slow_confirm
    with ThreadPoolExecutor(2) as pool:
        holder = pool.submit(pipeline.charge, first, "customers/slow.json")
        assert slow_began.wait(60)
        waiter = pool.submit(pipeline.charge, second, "customers/slow.json")
        pipeline.charge(second, "customers/z.json")
        assert environment.get_paid_amounts() == {"z": 2000}
        other_paid.set()
    assert holder.result().exits == waiter.result().exits == {"slow": [0]}
    assert environment.get_paid_amounts() == amounts
    assert len(environment.list_requests("intent.confirm", "slow")) == 1


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.parametrize(
    ("customers", "workers"), [(16, 2), pytest.param(600, 8, marks=pytest.mark.toolchain)]
)
def test_two_jobs_a_whole_run_kills_and_a_reprocess_pay_each_once(
    pipeline, environment, customers, workers
):
    """The first job has a datum for each customer. To spare processes, the others have folders."""
    amounts = {f"c{number:04d}": 1000 + number for number in range(customers)}
    environment.add_usage(pipeline.put(amounts, directories=workers))
    first, second = pipeline.prepare(), pipeline.prepare()
    kill_after_stripe_acts(pipeline, list(amounts)[::15])
    environment.env["BILLONCE_RATE"] = "10"

    def list_paying_actors():
        return environment.execute_sql(
            "SELECT DISTINCT actor FROM billonce.audit_log WHERE to_state = 'paid'"
        )

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(pipeline.charge, first, "customers/*/*", workers)
        wait_until(lambda: len(environment.get_paid_amounts()) >= customers // 4 or running.done())
        with environment.spawn_run() as whole_run:
            wait_until(lambda: len(list_paying_actors()) > 1 or whole_run.poll() is not None)
            overlapping = pipeline.charge(second, workers=workers)
            assert json.loads(whole_run.communicate()[0])["status"] in ("complete", "incomplete")
    assert environment.get_paid_amounts() == amounts
    assert len(running.result().exits) == customers
    assert -9 in running.result().exits["c0000"]
    for job in (running.result(), overlapping):
        assert not job.failed, job.log
        assert [result["status"] for result in job.results.values()] == ["paid"] * customers
    if customers > 100:
        assert len(list_paying_actors()) == 3, "both jobs and the run must have had a part"

    environment.clock.advance(hours=25)
    confirms = len(environment.list_requests("intent.confirm"))
    prepared = pipeline.prepare()
    assert '"status": "complete"' in prepared.log
    assert pipeline.charge(prepared, workers=workers).results == overlapping.results
    assert len(environment.list_requests("intent.confirm")) == confirms
    assert environment.get_paid_amounts() == amounts
