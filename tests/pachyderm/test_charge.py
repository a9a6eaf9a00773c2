import json
import shutil

import pytest

from billonce_sandbox.stripe import Fault
from tests.environment import revert_cancel_in_vault


def run_after_confirms(environment, count, action):
    def on_request(request):
        if (
            request.operation == "intent.confirm"
            and len(environment.list_requests("intent.confirm")) == count
        ):
            action()

    environment.stripe.after_request = on_request


def test_each_outcome_has_a_result_and_none_is_retried(pipeline, environment):
    environment.stripe.add_customer("cus_declined", "insufficient_funds")
    environment.stripe.add_customer("cus_debit", "bank_debit")
    environment.stripe.add_customer("cus_nocard", None)
    environment.stripe.add_charge("cus_earlier", 700, description="Billing for 2026-11")
    pipeline.put(
        {"ok": 900, "declined": 800, "debit": 600, "nocard": 500, "earlier": 700, "tiny": 9}
    )
    pipeline.put_datum("october", "ok", 100, billing_period="2026-10")
    prepared = pipeline.prepare()
    for _ in range(2):
        job = pipeline.charge(prepared)
        assert {name: result["status"] for name, result in job.results.items()} == {
            "ok": "paid",
            "declined": "declined",
            "debit": "processing",
            "nocard": "failed",
            "earlier": "paid",
            "tiny": "carried",
            "october": "other_period",
        }
        assert all(exits == [0] for exits in job.exits.values())
    assert environment.get_paid_amounts() == {"ok": 900}
    assert len(environment.list_requests("intent.confirm")) == 3
    payment = environment.stripe.payments()[-1]
    assert job.results["ok"]["intent_id"] == payment.intent_id
    assert job.results["ok"]["charge_id"] == payment.id
    assert "vault_key_" not in job.log + json.dumps(job.results)

    environment.clock.advance(days=2)
    environment.stripe.set_behaviour(environment.read_record("declined").payment_method, "ok")
    assert pipeline.run().results["declined"]["status"] == "paid"


@pytest.mark.parametrize("glob", ["customers", "customers/*", "customers/*/*"])
def test_the_glob_changes_no_payment_and_no_path(pipeline, environment, glob):
    amounts = pipeline.put({f"c{number}": 100 + number for number in range(4)}, directories=2)
    pipeline.put_datum("part1/repeat", "c0", 100, tier="growth")
    job = pipeline.run(glob=glob)
    assert environment.get_paid_amounts() == amounts
    inputs = {file.relative_to(pipeline.repo) for file in pipeline.repo.glob("customers/*/*")}
    assert {file.relative_to(job.output) for file in job.output.rglob("*.json")} == inputs


def test_a_datum_cannot_change_what_is_charged(pipeline, environment):
    pipeline.put({"a": 1000, "b": 2000})
    prepared = pipeline.prepare()
    pipeline.put_datum("a", "a", 1100, stripe_customer_id="cus_other")
    pipeline.put_datum("new", "../new", 100, stripe_customer_id="cus_new")
    job = pipeline.charge(prepared)
    assert {(paid.customer, paid.amount) for paid in environment.stripe.payments()} == {
        ("cus_a", 1000),
        ("cus_b", 2000),
    }
    differs = job.results["a"]["datum_differs"]
    assert differs == {"stripe_customer_id": "cus_other", "amount_cents": 1100}
    assert job.results["b"]["datum_differs"] == {}
    assert (job.results["new"]["status"], job.exits["new"]) == ("not_planned", [3])


def test_a_held_customer_is_reported_and_the_others_are_paid(pipeline, environment):
    pipeline.put({"a": 1000, "b": 2000})
    pipeline.put_datum("a", "a", 1000, stripe_customer_id="")
    assert pipeline.run().errors == {"a": "holds"}
    assert environment.get_paid_amounts() == {"b": 2000}


def test_a_passing_fault_fails_the_try_and_the_next_pays(pipeline, environment):
    amounts = pipeline.put(1)
    environment.stripe.inject_fault(Fault("stored_500"))
    job = pipeline.run()
    assert job.exits == {"c0000": [1, 0]}
    assert environment.get_paid_amounts() == amounts


def test_an_expired_key_costs_one_request_and_the_next_job_bills(pipeline, environment):
    amounts = pipeline.put(5)
    prepared = pipeline.prepare()
    run_after_confirms(environment, 2, lambda: environment.clock.advance(hours=1))
    job = pipeline.charge(prepared, workers=1)
    assert job.errors == dict.fromkeys(list(amounts)[2:], "key_expired")
    assert list(job.exits.values()) == [[0], [0], [3], [3], [3]]
    assert (
        len(environment.execute_sql("SELECT 1 FROM billonce_vault.calls WHERE verdict = 'expired'"))
        == 1
    )
    assert not pipeline.run().errors
    assert environment.get_paid_amounts() == amounts
    assert '"status": "complete"' in pipeline.prepare().log


def test_workers_obey_a_pause(pipeline, environment):
    amounts = pipeline.put(3)
    prepared = pipeline.prepare()
    run_after_confirms(environment, 1, lambda: environment.run_command("pause", reason="checking"))
    assert set(pipeline.charge(prepared, workers=1).errors.values()) == {"paused"}
    assert len(environment.get_paid_amounts()) == 1
    environment.run_command("resume", reason="checked")
    pipeline.charge(prepared)
    assert environment.get_paid_amounts() == amounts


def test_an_incident_ends_the_job_even_if_it_is_then_resolved(pipeline, environment):
    pipeline.put(3)
    pipeline.env["BILLONCE_GATE_SECONDS"] = "0.001"
    prepared, alerts = pipeline.prepare(), []
    run_after_confirms(environment, 1, lambda: alerts.append(environment.montecarlo.open_alert()))
    assert set(pipeline.charge(prepared, workers=1).errors.values()) == {"incident"}
    environment.montecarlo.resolve_alert(alerts[0])
    assert set(pipeline.charge(prepared).errors.values()) == {"incident"}
    assert len(environment.get_paid_amounts()) == 1


def test_no_answer_from_the_gate_is_a_passing_fault(pipeline, environment):
    amounts = pipeline.put(1)
    pipeline.env["BILLONCE_GATE_SECONDS"] = "0.001"
    prepared = pipeline.prepare()
    environment.montecarlo.mute_table()
    assert pipeline.charge(prepared).exits == {"c0000": [1, 1, 1]}
    assert not environment.stripe.list_intents()
    environment.montecarlo.mute_table(muted=False)
    pipeline.charge(prepared)
    assert environment.get_paid_amounts() == amounts


def test_workers_share_one_answer_from_the_gate_and_one_rate(pipeline, environment):
    amounts = pipeline.put(6)
    pipeline.env["BILLONCE_GATE_SECONDS"] = "3600"
    prepared = pipeline.prepare()
    prepare_count = environment.montecarlo.requests.count("FindTable")
    pipeline.env["BILLONCE_RATE"] = "4"
    ((before,),) = environment.execute_sql("SELECT now()")
    pipeline.charge(prepared, workers=3)
    ((after,),) = environment.execute_sql("SELECT now()")
    assert environment.get_paid_amounts() == amounts
    assert environment.montecarlo.requests.count("FindTable") == prepare_count + 1
    assert (after - before).total_seconds() >= 5 / 4


def test_a_later_plan_that_needs_approval_stops_the_workers(pipeline, environment):
    amounts = pipeline.put({"a": 10_000, "b": 20_000})
    prepared = pipeline.prepare()
    environment.add_usage({name: cents // 100 for name, cents in amounts.items()})
    assert environment.run_billing().status == "needs_approval"
    assert pipeline.charge(prepared).errors == dict.fromkeys(amounts, "needs_approval")
    assert not environment.stripe.list_intents()


def test_a_restored_database_needs_a_new_job(pipeline, environment, postgres):
    amounts = pipeline.put(2)
    prepared = pipeline.prepare()
    name = environment.execute_sql("SELECT current_database()")[0][0]
    others = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s"
    environment.execute_sql(f"{others} AND pid <> pg_backend_pid()", name)
    backup = postgres.create_database(f"{name}_backup", name)
    pipeline.run()
    pipeline.env |= {"DATABASE_URL": backup, "BILLONCE_VAULT_DATABASE_URL": environment.url}
    assert pipeline.charge(prepared).errors == dict.fromkeys(amounts, "lock_lost")
    environment.clock.advance(hours=25)
    assert "ledger_halted" in pipeline.prepare().log
    environment.env |= {"DATABASE_URL": backup, "BILLONCE_VAULT_DATABASE_URL": environment.url}
    environment.run_command("resume", reason="Restored.")
    assert {result["status"] for result in pipeline.run().results.values()} == {"paid"}
    assert environment.get_paid_amounts() == amounts
    postgres.drop_database(f"{name}_backup")


def test_a_worker_has_no_use_for_a_stripe_key(pipeline, environment):
    pipeline.put(1)
    prepared = pipeline.prepare()
    del pipeline.env["BILLONCE_PROXY_URL"]
    pipeline.env |= environment.env
    assert "BILLONCE_PROXY_URL is not set" in pipeline.charge(prepared).log
    shutil.rmtree(prepared.output)
    assert "was not written by the prepare step" in pipeline.charge(prepared).log
    assert not environment.stripe.list_intents()


def test_an_incident_that_only_another_run_saw_ends_the_job(pipeline, environment):
    pipeline.put(2)
    job = pipeline.prepare()
    alert = environment.montecarlo.open_alert()
    pipeline.prepare()
    environment.montecarlo.resolve_alert(alert)
    results = pipeline.charge(job, workers=1).results
    assert environment.get_paid_amounts() == {}
    assert results["c0000"]["error"]["code"] == "incident"


def test_an_incident_that_another_months_run_saw_ends_the_job(pipeline, environment):
    environment.add_approved_usage(2, period="2026-10")
    pipeline.put(2)
    job = pipeline.prepare()
    alert = environment.montecarlo.open_alert()
    assert environment.run_billing("2026-10").cause == "incident"
    environment.montecarlo.resolve_alert(alert)
    assert set(pipeline.charge(job, workers=1).errors.values()) == {"incident"}
    assert not environment.stripe.payments()


def test_the_next_job_refuses_an_export_from_before_another_months_incident(pipeline, environment):
    environment.add_approved_usage(2, period="2026-10")
    pipeline.put(2)
    assert not pipeline.prepare().failed
    alerts = []
    for _ in range(2):
        alerts.append(environment.montecarlo.open_alert())
        assert environment.run_billing("2026-10").cause == "incident"
    for alert in alerts:
        environment.clock.advance(minutes=10)
        pipeline.put(2, exported_at=environment.clock().isoformat())
        environment.clock.advance(minutes=10)
        environment.montecarlo.resolve_alert(alert)
    again = pipeline.prepare()
    assert again.failed and "still holds the bad data" in again.log


def test_the_next_job_frees_what_a_restored_vault_held(pipeline, environment):
    method = environment.stripe.add_customer("cus_a", "insufficient_funds")
    pipeline.put({"a": 4900})
    pipeline.run(workers=1)
    with revert_cancel_in_vault(environment, 4900):
        pipeline.put({"a": 4800})
        pipeline.run(workers=1)
        pipeline.run(workers=1)
    environment.stripe.set_behaviour(method, "ok")
    environment.clock.advance(days=8)
    assert pipeline.run(workers=1).errors == {"a": "spend_cap"}
    pipeline.run(workers=1)
    assert environment.get_paid_amounts() == {"a": 4800}


def test_a_customer_whom_a_later_plan_dropped_is_an_error(pipeline, environment):
    pipeline.put(3)
    environment.add_usage(2)
    job = pipeline.prepare()
    environment.run_sweep()
    error = pipeline.charge(job, workers=1).results["c0002"]["error"]
    assert error["code"] == "holds"
    assert "no longer has a row" in error["message"]
    assert "c0002" not in environment.get_paid_amounts()


def test_a_refusal_of_everyone_ends_the_job_and_fails_nobody(pipeline, environment):
    environment.stripe.set_confirm_error("Your account cannot currently make live charges.")
    amounts = pipeline.put({f"c{number:02d}": 100 + number for number in range(12)})
    job = pipeline.run()
    assert {result["error"]["code"] for result in job.results.values()} == {"stripe_refused"}
    assert {result["status"] for result in job.results.values()} == {"prepared", "planned"}

    environment.stripe.set_confirm_error(None)
    environment.stripe.set_method("cus_c11", "detached")
    pipeline.run()
    assert pipeline.run().results["c11"]["status"] == "failed"
    assert environment.get_paid_amounts() == {
        name: cents for name, cents in amounts.items() if name != "c11"
    }


def test_a_file_for_each_line_is_one_payment(pipeline, environment):
    pipeline.env["BILLONCE_LINE_COLUMNS"] = "product"
    pipeline.put({"ann": 1800})
    for path, product in (("ann", "api"), ("again", "api"), ("seats", "seats")):
        pipeline.put_datum(path, "ann", 900, product=product)
    job = pipeline.run(workers=1)
    assert environment.get_paid_amounts() == {"ann": 1800}
    assert [(r["status"], r["datum_differs"]) for r in job.results.values()] == [("paid", {})] * 3
