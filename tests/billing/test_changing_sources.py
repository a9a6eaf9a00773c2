"""Sources that re-key their customers, drop a month, or restate one that has moved on."""

import pytest

from billonce.model.errors import BadInput, Refused
from billonce.model.result import Cause
from tests.invoicing import list_differences

SEPTEMBER, OCTOBER = "2026-09", "2026-10"


def add_row(environment, customer_id, stripe_customer_id, cents):
    environment.execute_sql(
        "INSERT INTO usage_events_daily VALUES (%s, %s, '2026-11', %s)",
        *(customer_id, stripe_customer_id, cents),
    )


def test_usage_that_moves_to_a_new_id_is_held_though_the_old_id_stays(environment):
    environment.add_approved_usage({"old": 4900, "b": 90_000})
    environment.run_billing()
    environment.restate_usage("old", 0)
    add_row(environment, "new", "cus_old", 4900)
    assert environment.run_billing().cause is Cause.HOLDS
    assert environment.list_payment_amounts("cus_old") == [4900]
    assert environment.adjust_from_drift()["count"] == 0


def test_ids_that_shift_in_a_rebuild_charge_nobody_twice(environment):
    environment.add_approved_usage({"1": 90_000, "2": 4900})
    environment.run_billing()
    environment.execute_sql(
        "UPDATE usage_events_daily SET customer_id = '3' WHERE customer_id = '2'"
    )
    add_row(environment, "2", "cus_late", 4900)
    result = environment.run_billing()
    assert environment.list_payment_amounts("cus_2") == [4900]
    assert result.cause is Cause.HOLDS
    assert ("payer_changed", "2") in list_differences(environment)


def test_a_renamed_customer_is_billed_once_if_the_old_ones_debit_fails(environment):
    method = environment.stripe.add_customer("cus_old", "bank_debit_fails")
    environment.add_approved_usage({"old": 4900, "b": 90_000})
    environment.run_billing()
    environment.execute_sql(
        "UPDATE usage_events_daily SET customer_id = 'new' WHERE customer_id = 'old'"
    )
    environment.run_billing()
    with pytest.raises(Refused, match="must not count twice"):
        environment.run_action("void", customer_id="new", paid_elsewhere=True)
    environment.run_command("rename", old_id="old", new_id="new", reason="Same.")
    environment.stripe.set_behaviour(method, "ok")
    for _ in range(2):
        environment.clock.advance(days=8)
        environment.run_sweep()
    assert environment.get_paid_amounts() == {"old": 4900, "b": 90_000}


@pytest.fixture
def dropped_month(environment):
    """`a` is due a retry that will succeed, `held` is held, and the source has moved on."""
    method = environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.add_approved_usage({"a": 4900, "b": 90_000, "held": 100})
    environment.add_usage({"held": 200})
    environment.run_billing()
    environment.execute_sql("DELETE FROM usage_events_daily")
    environment.stripe.set_behaviour(method, "ok")
    environment.clock.advance(days=3)


def test_retries_go_on_after_the_source_drops_the_month(environment, dropped_month):
    environment.add_usage({"undated": 100}, None)
    assert "The last plan stands" in environment.run_sweep()[0].warnings[0]
    assert environment.list_payment_amounts("cus_a") == [4900]


def test_a_dropped_month_is_not_retried_past_an_outside_charge(environment, dropped_month):
    environment.stripe.add_charge("cus_a", 4900, description="Billing for 2026-11")
    assert environment.run_sweep()[0].cause is Cause.NO_USAGE
    assert environment.list_payment_amounts("cus_a") == [4900]


def test_a_bill_that_a_credit_cleared_is_no_late_usage(environment):
    usage = environment.add_approved_usage({"a": 4900, "b": 900_000}, SEPTEMBER)
    environment.run_billing(SEPTEMBER)
    environment.run_action("adjust", period=SEPTEMBER, customer_id="a", amount_cents=-4900)
    environment.add_usage(usage, OCTOBER)
    environment.run_billing(OCTOBER)
    environment.run_action("close", period=OCTOBER)
    assert environment.adjust_from_drift(OCTOBER)["count"] == 0


def test_a_carry_that_was_adjusted_is_not_billed_in_its_own_month_too(environment):
    environment.add_approved_usage({"a": 30, "b": 90_000}, SEPTEMBER)
    environment.run_billing(SEPTEMBER)
    environment.stripe.add_customer("cus_a", None)
    environment.add_usage({"a": 100, "b": 90_000}, OCTOBER)
    environment.run_billing(OCTOBER)
    environment.restate_usage("a", 5_000, SEPTEMBER)
    environment.adjust_from_drift(SEPTEMBER)
    # The hold gives September's carry back.
    environment.add_usage({"a": 200}, OCTOBER)
    environment.run_billing(OCTOBER)
    environment.stripe.set_method("cus_a")
    environment.run_billing(SEPTEMBER)
    environment.execute_sql("DELETE FROM usage_events_daily WHERE amount_cents = 200")
    environment.run_billing(OCTOBER)
    environment.add_usage({"b": 90_000})
    environment.run_billing()
    assert sum(environment.list_payment_amounts("cus_a")) == 5_100


def test_late_usage_that_is_given_another_id_is_adjusted_once(environment):
    environment.add_approved_usage({"b": 90_000})
    environment.run_billing()
    environment.run_action("close")
    environment.add_usage({"late": 2_000})
    assert environment.adjust_from_drift()["totals"] == {"usd": 2_000}
    environment.execute_sql(
        "UPDATE usage_events_daily SET customer_id = 'later' WHERE customer_id = 'late'"
    )
    assert environment.adjust_from_drift()["count"] == 0


def test_a_failed_bill_in_a_closed_month_can_be_debited_but_not_credited(environment):
    for name in ("up", "down"):
        environment.stripe.add_customer(f"cus_{name}", None)
    environment.add_approved_usage({"up": 1_000, "down": 1_000, "b": 4900})
    environment.run_billing()
    environment.run_action("close")
    environment.restate_usage("up", 3_000)
    environment.restate_usage("down", 400)
    result = environment.adjust_from_drift()
    assert (result["totals"], result["skipped_count"]) == ({"usd": 2_000}, 1)


def test_late_usage_that_another_script_charged_after_the_close_is_not_adjusted(environment):
    environment.add_approved_usage({"b": 90_000})
    environment.run_billing()
    environment.run_action("close")
    environment.stripe.add_charge("cus_late", 2_000, description="Usage billing for 2026-11")
    environment.add_usage({"late": 2_000})
    result = environment.adjust_from_drift()
    assert (result["count"], result["skipped_count"]) == (0, 1)


def test_two_ids_with_one_bill_are_warned_of(environment):
    add_row(environment, "00417", "cus_z", 1_000)
    add_row(environment, "417", "cus_z", 1_000)
    assert (
        environment.run_billing()
        .warnings[0]
        .startswith("2 customers have a Stripe customer that another")
    )


HEADER = "customer_id,stripe_customer_id,billing_period,amount_cents"


def test_a_change_of_the_usage_setting_is_followed_with_a_warning(environment, tmp_path):
    export = tmp_path / "usage.csv"
    export.write_text(f"{HEADER}\na,cus_a,2026-11,90\nh,cus_h,2026-11,1.5")
    environment.add_approved_usage({"a": 90})
    environment.env["BILLONCE_USAGE"] = str(export)
    environment.run_billing()
    del environment.env["BILLONCE_USAGE"]
    assert f"The source was {export}" in environment.run_billing().warnings[-1]


def test_a_month_cut_east_of_utc_keeps_its_name(environment, tmp_path):
    export = tmp_path / "usage.csv"
    rows = ["a,cus_a,2026-11-01 00:00:00.000 +0100,5000", "a,cus_a,2026-12-01T00:00+01:00,3100"]
    export.write_text("\n".join([HEADER, *rows]))
    environment.env["BILLONCE_USAGE"] = str(export)
    environment.approve_budget(5_000)
    environment.run_billing()
    assert environment.get_paid_amounts() == {"a": 5_000}


def test_a_currency_column_under_another_name_is_not_taken_for_dollars(environment):
    environment.add_approved_usage({"a": 100_000}, currency="jpy")
    environment.execute_sql("ALTER TABLE usage_events_daily RENAME currency TO currency_code")
    with pytest.raises(BadInput, match="currency=currency_code"):
        environment.run_billing()
