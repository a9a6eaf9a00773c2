import json
from datetime import datetime, timedelta

import pytest

from billonce.model.period import Period


def read_job_file(prepared):
    return json.loads((prepared.output / "job.json").read_text())


def run_failing_prepare(pipeline, *arguments):
    """The exit status and the message of a step that must give the workers nothing."""
    prepared = pipeline.prepare(*arguments)
    assert prepared.failed and not list(prepared.output.iterdir())
    assert not pipeline.environment.stripe.list_intents()
    return prepared.exits["usage_data"][-1], prepared.log


def test_it_plans_the_period_and_leaves_one_key_capped_by_the_manifest(pipeline, environment):
    pipeline.put({"a": 1000, "b": 2000})
    prepared = pipeline.prepare()
    job = read_job_file(prepared)
    assert job["budgets"]["usd"]["limit_cents"] == 3300
    assert datetime.fromisoformat(job["expires_at"]) == environment.clock() + timedelta(hours=1)
    assert (
        len(environment.execute_sql("SELECT 1 FROM billonce_vault.keys WHERE revoked_at IS NULL"))
        == 1
    )
    assert [environment.read_record(name).state for name in "ab"] == ["planned", "planned"]
    assert not environment.stripe.list_intents()
    assert job["vault_key"] not in prepared.log


def test_the_key_lasts_three_times_the_expected_run(pipeline, environment):
    pipeline.put({f"c{number}": 100 for number in range(400)})
    expires_at = datetime.fromisoformat(
        read_job_file(pipeline.prepare("--workers", "1"))["expires_at"]
    )
    assert expires_at == environment.clock() + timedelta(seconds=3 * 400 * 4)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"expected_total_cents": 30}, "expects 2 customers and $0.30, but the usage has 2"),
        ({"customer_count": 3}, "expects 3 customers"),
        ({"expected_total_cents": {"eur": 3000}}, "but the usage has 2 customers and $30.00"),
        ({"billing_period": "2026-10"}, "the usage has 0 customers"),
        ({"billing_period": "2026-12"}, "2026-12 has not ended"),
        ({"expected_total_cents": 3000.5}, "manifest.json, expected_total_cents"),
        ({"customer_count": None}, "manifest.json, customer_count"),
    ],
)
def test_a_manifest_that_does_not_fit_changes_nothing(pipeline, environment, manifest, message):
    pipeline.put({"a": 1000, "b": 2000}, **manifest)
    status, log = run_failing_prepare(pipeline)
    assert status == 2 and message in log
    assert not environment.execute_sql(
        "SELECT 1 FROM billonce.periods UNION SELECT 1 FROM billonce_vault.budgets"
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "b.json is not a JSON object"),
        ('{"id": "b", "amount_cents": 20', "truncated"),
        ('{"id": "b"}\n{"id": "c"}', "not one whole JSON object"),
        ('{"id": "' + "b" * 70_000 + '"}', "larger than 65,536 bytes"),
        (
            '{"id": "b", "stripe_customer_id": "cus_b", "billing_period": "2026-11",'
            ' "amount_cents": 1999.99}',
            "b.json line 1, column amount_cents",
        ),
    ],
    ids=["empty", "cut", "two", "large", "fraction"],
)
def test_a_bad_datum_is_named(pipeline, content, message):
    pipeline.put({"a": 1000, "b": 2000})
    (pipeline.repo / "customers/b.json").write_text(content)
    status, log = run_failing_prepare(pipeline)
    assert status == 2 and message in log


def test_usage_from_before_an_incident_was_resolved_is_refused(pipeline, environment):
    pipeline.put(2, exported_at=environment.clock().isoformat())
    alert = environment.montecarlo.open_alert()
    status, log = run_failing_prepare(pipeline)
    assert status == 3 and '"cause": "incident"' in log
    environment.clock.advance(hours=1)
    environment.montecarlo.resolve_alert(alert)
    assert "still holds the bad data" in run_failing_prepare(pipeline)[1]
    pipeline.put(2)
    assert "`exported_at`" in run_failing_prepare(pipeline)[1]
    amounts = pipeline.put(2, exported_at=environment.clock().isoformat())
    pipeline.run()
    assert environment.get_paid_amounts() == amounts


def test_the_same_manifest_does_not_undo_an_operators_approval(pipeline, environment):
    pipeline.put(2)
    assert not pipeline.prepare().failed
    environment.approve_budget(0)
    assert '"cause": "needs_approval"' in run_failing_prepare(pipeline)[1]
    amounts = pipeline.put(3)
    pipeline.run()
    assert environment.get_paid_amounts() == amounts


def test_it_gives_up_on_a_period_that_another_run_keeps(pipeline, environment):
    pipeline.put(1)
    with environment.open_app() as app, app.ledger.try_lock(Period(2026, 11)):
        status, log = run_failing_prepare(pipeline, "--wait", "0")
    assert status == 3 and '"cause": "busy"' in log
