"""How records follow their source."""

import psycopg2
import pytest

from billonce.model.errors import BadInput
from billonce.model.result import Cause


def test_an_unpaid_record_follows_its_source_on_a_new_intent(environment):
    method = environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    environment.stripe.set_behaviour(method, "ok")
    environment.restate_usage("a", 3900)
    environment.run_billing()
    assert [intent.status for intent in environment.stripe.list_intents()] == [
        "canceled",
        "succeeded",
    ]
    assert environment.get_paid_amounts() == {"a": 3900}


def test_a_paid_record_is_frozen_and_the_difference_is_drift(environment):
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    environment.restate_usage("a", 5100)
    assert "adjust --from-drift" in environment.run_billing().warnings[0]
    assert (environment.get_paid_amounts(), environment.read_record("a").drift_cents) == (
        {"a": 4900},
        200,
    )


def test_a_late_row_is_billed_by_the_next_run(environment):
    owed = environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    owed |= environment.add_usage({"late": 400})
    environment.run_billing()
    assert environment.get_paid_amounts() == owed


@pytest.mark.parametrize(
    ("row", "hold"),
    [
        (("x", "cus_x", "2026-11", None, "usd"), "bad_row"),
        (("x", None, "2026-11", 100, "usd"), "bad_row"),
        (("x", "cus_x", "2026-11", 100, "xyz"), "unknown_currency"),
        (("x", "cus_x", "2026-11", 10**8, "usd"), "invalid_amount"),
        (("x", "cus_x", "2026-11", 6050, "isk"), "invalid_amount"),
    ],
)
def test_a_bad_row_is_held_while_the_others_are_billed(environment, row, hold):
    owed = environment.add_approved_usage(2)
    environment.execute_sql("INSERT INTO usage_events_daily VALUES (%s, %s, %s, %s, %s)", *row)
    assert environment.run_billing().cause is Cause.HOLDS
    assert (environment.read_record("x").reason, environment.get_paid_amounts()) == (hold, owed)


def test_equal_daily_rows_are_held_and_not_taken_for_a_fan_out(environment):
    environment.add_approved_usage({"b": 4900})
    environment.add_usage({"a": 100}, "2026-11-01")
    environment.add_usage({"a": 100}, "2026-11-02")
    environment.run_billing()
    assert environment.read_record("a").reason == "conflicting_rows"


def test_a_jump_is_held_only_above_the_floor(environment):
    environment.add_approved_usage({"big": 3_000, "small": 100, "steady": 900_000}, "2026-10")
    environment.run_billing("2026-10")
    environment.add_usage({"big": 15_000, "small": 5_000, "steady": 900_000})
    environment.run_billing()
    assert environment.read_record("big").reason == "jump"
    assert set(environment.get_paid_amounts()) == {"small", "steady"}


def test_each_currency_needs_its_own_budget(environment):
    environment.add_approved_usage({"a": 4900})
    environment.add_usage({"b": 500}, currency="jpy")
    assert "¥500" in environment.run_billing().reason
    environment.approve_budget(500, currency="jpy")
    assert environment.run_billing().totals.summarize_by_currency() == {
        "jpy": {"planned": 500, "paid": 500},
        "usd": {"planned": 4900, "paid": 4900},
    }


def test_an_empty_source_halts_and_zeroes_nothing(environment):
    environment.add_usage(2)
    environment.run_billing()
    environment.execute_sql("DELETE FROM usage_events_daily")
    result = environment.run_billing()
    assert (result.cause, result.totals.counts) == (Cause.NO_USAGE, {"planned": 2})


def test_a_missing_table_is_bad_input_and_the_sweep_comes_back(environment):
    owed = environment.add_approved_usage(2)
    environment.execute_sql("ALTER TABLE usage_events_daily RENAME TO elsewhere")
    with pytest.raises(BadInput, match="usage_events_daily"):
        environment.run_billing()
    environment.execute_sql("ALTER TABLE elsewhere RENAME TO usage_events_daily")
    environment.run_sweep()
    assert environment.get_paid_amounts() == owed


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE billonce.billing_records SET state = 'prepared' WHERE state = 'paid'",
        "UPDATE billonce.billing_records SET usage_cents = 1 WHERE state = 'paid'",
        "UPDATE billonce.billing_records SET intent_id = 'pi_other' WHERE state = 'declined'",
        "UPDATE billonce.billing_records SET state = 'void', intent_id = NULL"
        " WHERE state = 'declined'",
        "DELETE FROM billonce.billing_records",
        "DELETE FROM billonce.audit_log",
    ],
)
def test_the_database_refuses_an_illegal_move(environment, statement):
    environment.stripe.add_customer("cus_b", "insufficient_funds")
    environment.add_approved_usage({"a": 4900, "b": 4900})
    environment.run_billing()
    with pytest.raises(psycopg2.errors.CheckViolation):
        environment.execute_sql(statement)
