import pytest

from billonce.model.errors import Refused
from tests.environment import PERIOD
from tests.explain.seed_data import add_legacy_charge, dump_ledger


def get_suggested_commands(environment, **arguments):
    return {
        item["kind"]: item["commands"]
        for item in environment.run_command("status", **arguments)["waiting"]
    }


def test_a_period_has_the_result_of_its_run_and_changes_nothing(environment):
    environment.add_approved_usage(2)
    result = environment.run_billing().as_dict()
    before = dump_ledger(environment)
    environment.env = {"DATABASE_URL": environment.url}

    status = environment.run_command("status", period=PERIOD)

    assert {name: status[name] for name in result} == result
    assert status["waiting"] == status["waiting_records"] == []
    assert [each["period"] for each in environment.run_command("status")["periods"]] == [PERIOD]
    assert dump_ledger(environment) == before


def test_each_thing_that_stops_a_month_is_listed_in_its_turn(environment):
    environment.add_usage(2)
    assert list(get_suggested_commands(environment)) == ["unopened"]

    alert = environment.montecarlo.open_alert()
    environment.run_billing()
    assert get_suggested_commands(environment)["alert"] == [
        f"billonce waive {alert} --until DATE --reason TEXT"
    ]

    environment.montecarlo.resolve_alert(alert)
    environment.run_billing()
    assert (
        f"billonce approve --period {PERIOD}"
        in get_suggested_commands(environment)["needs_approval"]
    )

    environment.approve_budget(9800)
    environment.run_command("pause", reason="Checking")
    assert get_suggested_commands(environment) == {"paused": ["billonce resume --reason TEXT"]}

    environment.run_command("resume", reason="Checked")
    environment.run_billing()
    assert get_suggested_commands(environment) == {}

    environment.restate_usage("c0000", 5000)
    environment.run_billing()
    environment.run_command("reconcile", period=PERIOD)
    assert list(get_suggested_commands(environment)) == ["drift", "unexplained"]


def test_a_pause_that_is_over_is_said_to_be(billed):
    billed.run_command("pause", reason="Checking")
    billed.run_billing()
    billed.run_command("resume", reason="Checked")

    status = billed.run_command("status", period=PERIOD)

    assert "has since been lifted" in status["reason"]
    assert "billonce run" in status["next_step"]
    assert [item["what"] for item in status["waiting"]] == [status["reason"]]
    billed.run_billing()
    assert get_suggested_commands(billed) == {}


def test_accepted_drift_waits_no_more_until_it_changes(billed):
    billed.restate_usage("ann", 4000)
    billed.run_billing()
    billed.run_command("reconcile", period=PERIOD)
    billed.run_command("accept", period=PERIOD, kind="drift", reason="Refunded")
    assert get_suggested_commands(billed) == {}

    billed.restate_usage("ann", 6000)
    billed.run_billing()
    assert "drift" in get_suggested_commands(billed)


def test_unbilled_months_are_counted_from_the_first_that_collected(environment):
    def list_unopened_periods():
        items = environment.run_command("status")["waiting"]
        return [item["period"] for item in items if item["kind"] == "unopened"]

    environment.env.pop("BILLONCE_FIRST_PERIOD", None)
    environment.run_billing("2025-11")
    assert list_unopened_periods() == [PERIOD]
    environment.run_command("close", period="2025-11", write_off=True, reason="A typo")
    assert list_unopened_periods() == [PERIOD]

    environment.add_approved_usage(1, "2026-09")
    environment.run_billing("2026-09")
    assert list_unopened_periods() == ["2026-10", PERIOD]


def test_a_hold_is_offered_only_what_can_work(environment):
    environment.add_approved_usage({"fine": 90000, "earlier": 4900, "unsure": 4900})
    environment.add_usage({"unsure": 5900})
    environment.add_usage({"foreign": 100}, currency="xyz")
    charge = add_legacy_charge(environment, "earlier", 4000)
    environment.run_billing()

    records = environment.run_command("status", period=PERIOD)["waiting_records"]

    offered = {record["customer_id"]: "\n".join(record["commands"]) for record in records}
    assert f"--unrelated-charge {charge}" in offered["earlier"]
    assert "release --period 2026-11 --customer unsure --amount CENTS" in offered["unsure"]
    assert "release" not in offered["foreign"]


def test_a_decided_hold_waits_for_a_run(environment):
    environment.add_approved_usage({"fine": 90000, "unsure": 4900})
    environment.add_usage({"unsure": 5900})
    environment.run_billing()
    assert list(get_suggested_commands(environment)) == ["held"]
    environment.run_command(
        "release", period=PERIOD, customer_id="unsure", amount_cents=4900, reason="Yes"
    )
    assert get_suggested_commands(environment) == {"decided": [f"billonce run --period {PERIOD}"]}


def test_failed_records_are_paged_and_wait_no_more_once_closed(environment):
    owed = environment.add_approved_usage(101)
    for customer_id in owed:
        environment.stripe.add_customer(f"cus_{customer_id}", None)
    environment.run_billing()
    pages = [environment.run_command("status", period=PERIOD, page=page) for page in (1, 2)]
    assert [page["next_page"] for page in pages] == [2, None]
    assert [row["customer_id"] for page in pages for row in page["waiting_records"]] == list(owed)

    environment.run_command("close", period=PERIOD, reason="Month end")
    closed = environment.run_command("status", period=PERIOD)
    assert closed["waiting"] == closed["waiting_records"] == []


def test_a_customers_story(environment):
    environment.add_approved_usage({"ann": 30, "bob": 5000}, "2026-10")
    environment.run_billing("2026-10")
    method = environment.stripe.add_customer("cus_ann", "insufficient_funds")
    environment.add_approved_usage({"ann": 4900})
    environment.run_billing()
    environment.stripe.set_behaviour(method, "ok")
    environment.clock.advance(days=3)
    environment.run_sweep()

    story = environment.run_command("status", customer="ann")

    payment = environment.stripe.payments()[-1]
    assert [(r["state"], r["amount_cents"]) for r in story["records"]] == [
        ("carried", 30),
        ("paid", payment.amount),
    ]
    assert story["records"][1]["stripe_url"].endswith(f"/test/payments/{payment.intent_id}")
    assert [event["to_state"] for event in story["events"]] == [
        "carried", "prepared", "confirming", "declined", "confirming", "paid",
    ]  # fmt: skip
    assert story["events"][-1]["charge_id"] == payment.id
    assert [row["amount_cents"] for row in story["source_rows"]] == [4900]
    assert [(row["kind"], row["to_period"]) for row in story["adjustments"]] == [("carry", PERIOD)]


def test_a_story_is_told_without_the_source_or_without_a_record(billed):
    billed.add_usage({"late": 600})
    assert billed.run_command("status", customer="late")["source_rows"][0]["amount_cents"] == 600
    billed.execute_sql("DROP TABLE usage_events_daily")
    story = billed.run_command("status", customer="ann")
    assert story["records"][0]["state"] == "paid"
    assert "usage_events_daily" in story["source_error"]


def test_refusals(billed):
    with pytest.raises(Refused, match="no record in any period"):
        billed.run_command("status", customer="nobody")
    with pytest.raises(Refused, match="has not been opened"):
        billed.run_command("status", period="2026-10")
