"""Real processes that race, lose their lock, or are killed."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

WAIT_SECONDS = 120


def read_process_result(process):
    return json.loads(process.communicate(timeout=WAIT_SECONDS)[0])


def block_first_request(environment, hook, operation):
    """Block the first such request in the simulator, until `go_on` is set."""
    first, reached, go_on = threading.Lock(), threading.Event(), threading.Event()

    def block_request(request):
        if request.operation == operation and first.acquire(blocking=False):
            reached.set()
            go_on.wait(WAIT_SECONDS)

    setattr(environment.stripe, hook, block_request)
    return reached, go_on


def end_lock_session(environment):
    environment.execute_sql(
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_locks WHERE locktype = 'advisory'"
        " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    )


def run_once_free(environment):
    """Postgres frees a dead holder's lock a moment after its socket closes."""
    while (result := environment.run_billing()).status == "busy":
        pass
    return result


def test_of_two_processes_one_runs_and_the_other_makes_no_call(environment):
    owed = environment.add_approved_usage(10)
    reached, go_on = block_first_request(environment, "before_request", "intent.list")
    processes = [environment.spawn_run(), environment.spawn_run()]
    assert reached.wait(WAIT_SECONDS)
    with ThreadPoolExecutor() as pool:
        results = as_completed([pool.submit(read_process_result, process) for process in processes])
        assert next(results).result()["status"] == "busy"
        assert len(environment.stripe.requests) == 1
        go_on.set()
        assert next(results).result()["status"] == "complete"
    assert environment.get_paid_amounts() == owed


@pytest.mark.parametrize("operation", ["customer.retrieve", "intent.create", "intent.confirm"])
def test_a_process_that_lost_its_lock_and_lives_on_charges_nobody_twice(environment, operation):
    owed = environment.add_approved_usage(30)
    reached, go_on = block_first_request(environment, "before_request", operation)
    environment.env["BILLONCE_WORKERS"] = "1"
    zombie = environment.spawn_run()
    assert reached.wait(WAIT_SECONDS)
    end_lock_session(environment)

    def unblock_stale_process(request):
        if len(environment.list_requests("intent.confirm")) > 3:
            go_on.set()

    environment.stripe.after_request = unblock_stale_process
    assert environment.run_billing().status != "busy"
    go_on.set()
    read_process_result(zombie)
    assert environment.run_billing().totals.counts == {"paid": 30}
    assert environment.get_paid_amounts() == owed


@pytest.mark.parametrize("hook", ["before_request", "after_request"])
@pytest.mark.parametrize("operation", ["customer.retrieve", "intent.create", "intent.confirm"])
@pytest.mark.parametrize("hours_later", [0, 25])
def test_a_process_killed_at_any_step_leaves_one_recorded_payment(
    environment, hook, operation, hours_later
):
    owed = environment.add_approved_usage(2)
    environment.env["BILLONCE_WORKERS"] = "1"
    reached, go_on = block_first_request(environment, hook, operation)
    process = environment.spawn_run()
    assert reached.wait(WAIT_SECONDS)
    process.kill()
    process.communicate()
    go_on.set()

    environment.clock.advance(hours=hours_later)
    run_once_free(environment)
    assert environment.run_billing().totals.counts == {"paid": 2}
    assert environment.get_paid_amounts() == owed
    assert {environment.read_record(name).charge_id for name in owed} == {
        payment.id for payment in environment.stripe.payments()
    }
